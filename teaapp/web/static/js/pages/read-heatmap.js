// The heat map over the selected photo: its class, method and opacity.

import { findElement, findElements, getElement } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { createSignalFactory, fetchData } from "../request.js";
import { routerEvents } from "../router.js";
import { sendWithUpload } from "../uploads.js";
import { openZoom } from "../zoom.js";

/**
 * @typedef {import("../uploads.js").Upload} Upload
 * @typedef {{image: string, note: string}} Heatmap The server's `RenderedHeatmap`.
 */

const createHeatmapSignal = createSignalFactory();
/** @type {Upload | null} */
let shownPhoto = null;

/**
 * Show the default heat map of `photo`, and then the one by the method that was selected before.
 * @param {Upload} photo
 * @param {Heatmap | null} heatmap Null for a rejected photo, or a task without a model.
 * @param {string} optionsHtml
 */
export function showHeatmap(photo, heatmap, optionsHtml) {
  createHeatmapSignal();
  shownPhoto = photo;
  const methodIndex = findElement("#heatmap-method", HTMLSelectElement)?.selectedIndex ?? 0;
  getElement("#heatmap-options").innerHTML = optionsHtml;
  getElement("#heatmap-controls").hidden = !heatmap;
  renderHeatmap(heatmap);
  const methodField = findElement("#heatmap-method", HTMLSelectElement);
  if (methodField && methodIndex > 0 && methodIndex < methodField.length) {
    methodField.selectedIndex = methodIndex;
    loadHeatmap().catch(reportError);
  }
}

/** @param {Heatmap | null} heatmap */
function renderHeatmap(heatmap) {
  const image = getElement("#heatmap", HTMLImageElement);
  image.hidden = !heatmap;
  if (heatmap) image.src = heatmap.image;
  else image.removeAttribute("src");
  getElement("#heatmap-note").textContent = heatmap?.note ?? "";
  getElement("#photo-viewer").ariaBusy = null;
}

async function loadHeatmap() {
  if (!shownPhoto) return;
  const signal = createHeatmapSignal();
  const label = getElement("#heatmap-class", HTMLSelectElement).value;
  const method = getElement("#heatmap-method", HTMLSelectElement).value;
  getElement("#photo-viewer").ariaBusy = "true";
  try {
    const heatmap = await sendWithUpload(shownPhoto, (fields) =>
      fetchData("read/heatmap", { body: { ...fields, label, method }, signal }),
    );
    renderHeatmap(heatmap);
  } catch (error) {
    if (!signal.aborted) renderHeatmap(null);
    throw error;
  }
}

routerEvents.addEventListener("shell", () => {
  createHeatmapSignal();
  const slider = getElement("#opacity", HTMLInputElement);
  // On the shell's root, so that the zoom dialog's copy of the layer follows it too.
  const applyOpacity = () => getElement(".tea").style.setProperty("--opacity", slider.value);
  slider.addEventListener("input", applyOpacity);
  applyOpacity();
});

registerHandlers({
  actions: {
    zoomReadPhoto: (button) => openZoom(shownPhoto?.name ?? "", findElements("img", HTMLImageElement, button)),
  },
  changes: { heatmapOption: loadHeatmap },
});
