// The photos that were added to the Read page, and their strip of tiles.

import { getElement } from "../dom.js";
import { fetchData } from "../request.js";
import { routerEvents } from "../router.js";
import { sendWithUpload } from "../uploads.js";

/** @typedef {import("../uploads.js").Upload} Upload */

/** @type {Map<Upload, HTMLButtonElement>} In the order in which they were added. */
const tiles = new Map();

export function listPhotos() {
  return [...tiles.keys()];
}

/**
 * Add a tile that is pending until `showTile` fills it.
 * @param {Upload} photo
 * @param {() => void} onSelect
 */
export function addTile(photo, onSelect) {
  const tile = Object.assign(document.createElement("button"), { textContent: photo.name, className: "pending" });
  tile.addEventListener("click", onSelect);
  tiles.set(photo, tile);
  getElement("#strip").append(tile);
}

/** @param {Upload} photo */
export function removeTile(photo) {
  tiles.get(photo)?.remove();
  tiles.delete(photo);
}

/** @param {Upload} photo */
export function isTilePending(photo) {
  return tiles.get(photo)?.matches(".pending") ?? false;
}

/**
 * @param {Upload} photo
 * @param {string} html
 */
export function showTile(photo, html) {
  const tile = tiles.get(photo);
  if (tile) Object.assign(tile, { innerHTML: html, className: "", title: photo.name });
}

/**
 * Fetch and show the tile of a photo that is not the selected one.
 * @param {Upload} photo
 * @returns {Promise<void>}
 */
export async function loadTile(photo) {
  const { taskName } = document.body.dataset;
  const { tile } = await sendWithUpload(photo, (body) => fetchData("read/tile", { body }));
  if (taskName !== document.body.dataset.taskName) return loadTile(photo);
  showTile(photo, tile);
}

/** @param {Upload} selectedPhoto */
export function markSelectedTile(selectedPhoto) {
  for (const [photo, tile] of tiles) tile.ariaCurrent = String(photo === selectedPhoto);
  const tile = tiles.get(selectedPhoto);
  const strip = getElement("#strip");
  if (!tile) return;
  // Only the strip scrolls: `scrollIntoView` would move the page too.
  const minScrollLeft = tile.offsetLeft + tile.offsetWidth - strip.clientWidth;
  strip.scrollLeft = Math.min(tile.offsetLeft, Math.max(strip.scrollLeft, minScrollLeft));
}

routerEvents.addEventListener("shell", () => getElement("#strip").replaceChildren(...tiles.values()));
