// Choosing one leaf of several: by a tap, by a frame, or from the keyboard by its number.

import { getElement, getText } from "./dom.js";

const MIN_FRAME_FRACTION = 0.04;
const FALLBACK_POINTS = [0.2, 0.5, 0.8].flatMap((y) => [0.2, 0.5, 0.8].map((x) => [x, y]));

/**
 * @typedef {number[]} Point x and y, as fractions of the photo's width and height.
 * @typedef {{corner: Point, opposite: Point | null}} CropSelection
 */

/** @param {Point} point */
function formatPosition([x, y]) {
  return { left: `${100 * x}%`, top: `${100 * y}%` };
}

/**
 * Show the photo, and resolve to the user's selection, or to null if the dialog is closed.
 * @param {{image: string, points: Point[]}} candidates The server's `LeafCandidates`.
 * @returns {Promise<CropSelection | null>}
 */
export function pickLeaf(candidates) {
  const dialog = getElement("#pick", HTMLDialogElement);
  const image = getElement(".field img", HTMLImageElement, dialog);
  const frame = getElement(".field i", HTMLElement, dialog);
  /** @type {CropSelection | null} */
  let selection = null;
  /** @type {Point | null} */
  let dragStart = null;

  /** @type {(corner: Point, opposite: Point | null) => void} */
  const select = (corner, opposite) => {
    selection = { corner, opposite };
    dialog.close();
  };
  /** @param {PointerEvent} event */
  const getPoint = ({ clientX, clientY }) => {
    const box = image.getBoundingClientRect();
    const fractions = [(clientX - box.x) / box.width, (clientY - box.y) / box.height];
    return fractions.map((fraction) => Math.min(1, Math.max(0, fraction)));
  };

  const buttons = (candidates.points.length ? candidates.points : FALLBACK_POINTS).map((point, index) => {
    const ariaLabel = getText("leaf", index + 1, getElement(".field", HTMLElement, dialog));
    const button = Object.assign(document.createElement("button"), { textContent: index + 1, ariaLabel });
    Object.assign(button.style, formatPosition(point));
    button.onclick = () => select(point, null);
    return button;
  });
  getElement(".field span", HTMLElement, dialog).replaceChildren(...buttons);

  image.onpointerdown = (event) => {
    dragStart = getPoint(event);
    image.setPointerCapture(event.pointerId);
  };
  image.onpointermove = (event) => {
    frame.hidden = !dragStart;
    if (!dragStart) return;
    const [[x, y], [startX, startY]] = [getPoint(event), dragStart];
    const size = { width: `${100 * Math.abs(x - startX)}%`, height: `${100 * Math.abs(y - startY)}%` };
    Object.assign(frame.style, formatPosition([Math.min(x, startX), Math.min(y, startY)]), size);
  };
  image.onpointerup = (event) => {
    const [start, end] = [dragStart, getPoint(event)];
    if (start) select(start, end.every((value, axis) => Math.abs(value - start[axis]) > MIN_FRAME_FRACTION) ? end : null);
  };
  image.src = candidates.image;
  frame.hidden = true;
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(selection), { once: true }));
}
