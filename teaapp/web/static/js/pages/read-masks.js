// The selected photo's mask steps, and the thresholds that produce them.

import { findElements, getElement, getText, showToast } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { RequestError, fetchData, sendChange } from "../request.js";
import { routerEvents } from "../router.js";
import { pollStatus } from "../training.js";
import { sendWithUpload } from "../uploads.js";
import { openZoom } from "../zoom.js";

/**
 * @typedef {import("../uploads.js").Upload} Upload
 * @typedef {Readonly<Record<string, string | number>>} MaskConfig Compared by identity.
 * @typedef {{images: Record<string, string>, measurements: string, figures: string}} Masks
 */

const STATUS_CONFLICT = 409;
const wideScreenQuery = matchMedia("(width > 760px)");

/** @type {MaskConfig} What the sliders show. */
let maskConfig = {};
/** @type {MaskConfig} The saved thresholds that were edited. The server merges the changes to them. */
let baseConfig = {};
let configTaskName = "";
/** @type {{photo: Upload, config: MaskConfig} | null} What the steps show. */
let shown = null;
let isRefreshing = false;

export function getMaskConfig() {
  return maskConfig;
}

/**
 * @param {Upload} photo
 * @param {Masks} masks
 * @param {MaskConfig} config The thresholds that `masks` were computed with.
 */
export function showMasks(photo, masks, config) {
  shown = { photo, config };
  for (const [step, source] of Object.entries(masks.images)) showStepImage(step, source);
  getElement("#measurements").innerHTML = masks.measurements;
  Object.assign(getElement("#answer #figures"), { innerHTML: masks.figures, hidden: !masks.figures });
  refreshMasks();
}

/**
 * @param {string} step
 * @param {string} source A data URI.
 */
export function showStepImage(step, source) {
  for (const image of findElements(`#analysis [data-step="${step}"]`, HTMLImageElement)) image.src = source;
}

/** Bring the steps up to date with the sliders. While one is dragged, one request runs at a time. */
async function refreshMasks() {
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (shown && shown.config !== maskConfig) {
      const previous = shown;
      const config = maskConfig;
      const masks = await sendWithUpload(previous.photo, (fields) =>
        fetchData("read/masks", { body: { ...fields, mask_config: config } }),
      );
      if (shown === previous) showMasks(previous.photo, masks, config);
    }
  } catch (error) {
    reportError(error);
  } finally {
    isRefreshing = false;
  }
}

/** @param {MaskConfig} config */
function setMaskConfig(config) {
  maskConfig = config;
  for (const label of findElements("#thresholds .sliders label")) {
    const slider = getElement("input", HTMLInputElement, label);
    slider.value = getElement("output", HTMLOutputElement, label).value = String(config[slider.name]);
  }
  for (const button of findElements("#thresholds [data-preset]")) {
    button.ariaPressed = String(button.dataset.preset === config.procedure);
  }
  refreshMasks();
}

async function saveThresholds() {
  const task = configTaskName;
  /** @param {MaskConfig} savedConfig */
  const showSavedConfig = (savedConfig) => {
    if (task !== configTaskName) return;
    baseConfig = savedConfig;
    setMaskConfig(savedConfig);
  };
  try {
    showSavedConfig(await sendChange("PUT", "thresholds", { body: { mask_config: maskConfig, base: baseConfig } }));
  } catch (error) {
    if (error instanceof RequestError && error.status === STATUS_CONFLICT) {
      showSavedConfig(await fetchData("thresholds", { query: { task } }));
    }
    throw error;
  }
  showToast(getText("saved", "", getElement("#thresholds")));
  pollStatus();
}

/** Edits outlast a change of language, but not of task. */
function initializeThresholds() {
  const panel = getElement("#thresholds", HTMLDetailsElement);
  const savedConfig = JSON.parse(panel.dataset.maskConfig ?? "{}");
  const { taskName = "" } = document.body.dataset;
  if (taskName !== configTaskName) {
    configTaskName = taskName;
    maskConfig = baseConfig = savedConfig;
  }
  shown = null;
  setMaskConfig(maskConfig);
  // Unsaved thresholds shape the masks and the figures, so they stay in view.
  panel.open = JSON.stringify(maskConfig) !== JSON.stringify(savedConfig);
  getElement("#mask-steps", HTMLDetailsElement).open = panel.open || wideScreenQuery.matches;
  panel.addEventListener("input", ({ target }) => {
    if (target instanceof HTMLInputElement) setMaskConfig({ ...maskConfig, [target.name]: target.valueAsNumber });
  });
}

routerEvents.addEventListener("shell", initializeThresholds);
wideScreenQuery.addEventListener("change", ({ matches }) => {
  for (const steps of findElements("#mask-steps", HTMLDetailsElement)) steps.open ||= matches;
});

registerHandlers({
  actions: {
    saveThresholds,
    applyMaskPreset: ({ dataset: { preset = "" } }) =>
      setMaskConfig(JSON.parse(getElement("#thresholds").dataset.presets ?? "{}")[preset]),
    zoomMaskStep: (button) => {
      const image = getElement("img", HTMLImageElement, button);
      openZoom(image.alt, [image]);
    },
  },
});
