// The dialog that magnifies a photo, with any layers on it.

import { getElement } from "./dom.js";

/**
 * @param {string} title
 * @param {HTMLImageElement[]} images The photo, then its layers.
 */
export function openZoom(title, images) {
  const dialog = getElement("#zoom", HTMLDialogElement);
  const copies = images.map((image) => /** @type {HTMLImageElement} */ (image.cloneNode()));
  for (const copy of copies) copy.removeAttribute("id");
  getElement("b", HTMLElement, dialog).textContent = title;
  getElement(".frame", HTMLElement, dialog).replaceChildren(...copies);
  dialog.style.setProperty("--aspect", String(images[0].naturalWidth / images[0].naturalHeight));
  const slider = getElement("input", HTMLInputElement, dialog);
  slider.value = "1";
  slider.oninput = () => setZoomFactor(slider.value);
  dialog.showModal();
  setZoomFactor(slider.value);
}

/** @param {string} factor The center of the viewport stays where it is. */
function setZoomFactor(factor) {
  const viewport = getElement("#zoom .scroller");
  const centerX = (viewport.scrollLeft + viewport.clientWidth / 2) / viewport.scrollWidth;
  const centerY = (viewport.scrollTop + viewport.clientHeight / 2) / viewport.scrollHeight;
  getElement("#zoom").style.setProperty("--zoom", factor);
  viewport.scrollTo(
    centerX * viewport.scrollWidth - viewport.clientWidth / 2,
    centerY * viewport.scrollHeight - viewport.clientHeight / 2,
  );
}
