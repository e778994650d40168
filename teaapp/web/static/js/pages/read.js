// The Read page: adding photos, and the selected photo's answer and label.

import { findElement, getElement, getText, replaceHtml, showToast } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { pickLeaf } from "../leaf-picker.js";
import { RequestError, createSignalFactory, fetchData, sendChange } from "../request.js";
import { getRoute, registerPage, routerEvents } from "../router.js";
import { getLabeller } from "../shell.js";
import { pollStatus, trainingEvents } from "../training.js";
import { createUpload, sendWithUpload } from "../uploads.js";
import { showHeatmap } from "./read-heatmap.js";
import { getMaskConfig, showMasks, showStepImage } from "./read-masks.js";
import "./read-samples.js";
import { addTile, isTilePending, listPhotos, loadTile, markSelectedTile, removeTile, showTile } from "./read-strip.js";

/** @typedef {import("../uploads.js").Upload} Upload */

const createAnalysisSignal = createSignalFactory();
const createDiagnosisSignal = createSignalFactory();
const createRefreshSignal = createSignalFactory();
/** @type {{photo: Upload, modelVersion: string | null} | null} What is on screen, and is labelled. */
let shown = null;
/** @type {Upload | null} The selected photo, whose analysis may not have arrived yet. */
let selectedPhoto = null;
/** @type {Promise<unknown>} Photos are read one at a time, so that the first answer comes at once. */
let intakeQueue = Promise.resolve();
/** @type {{photo: Upload, identity: string, promise: Promise<void>} | null} The last unsaved label. */
let pendingLabel = null;
let savedLabelCount = 0;

/**
 * Add a tile for each source, and select the first that can be read.
 * @param {(File | {name: string, path: string})[]} sources
 */
function addPhotos(sources) {
  getElement("#problems").replaceChildren();
  let hasSelection = false;
  for (const photo of sources.map(createUpload)) {
    addTile(photo, () => isTilePending(photo) || selectPhoto(photo).catch(reportError));
    const readPhoto = async () => {
      try {
        if (!hasSelection) await selectPhoto(photo);
        if (isTilePending(photo)) await loadTile(photo);
        hasSelection = true;
      } catch (error) {
        removeTile(photo);
        if (!(error instanceof RequestError)) throw error;
        getElement("#problems").append(Object.assign(document.createElement("li"), { textContent: error.message }));
      }
    };
    intakeQueue = intakeQueue.then(readPhoto, readPhoto);
  }
}

/**
 * Fetch and show the analysis of `photo`, unless a later call supersedes this one. Meanwhile any
 * other photo on screen is inert, so that it cannot be labelled by mistake.
 * @param {Upload} photo
 * @returns {Promise<void>}
 */
async function selectPhoto(photo) {
  const signal = createAnalysisSignal();
  const maskConfig = getMaskConfig();
  const initialLabelCount = savedLabelCount;
  selectedPhoto = photo;
  getElement("#analysis").inert = photo !== shown?.photo;
  let analysis;
  try {
    analysis = await sendWithUpload(photo, (fields) =>
      fetchData("read/analysis", { body: { ...fields, mask_config: maskConfig }, signal }),
    );
  } catch (error) {
    if (signal.aborted) return;
    selectedPhoto = shown?.photo ?? null;
    getElement("#analysis").inert = false;
    throw error;
  }
  if (savedLabelCount !== initialLabelCount) return selectPhoto(photo); // its history may be stale
  if (photo !== shown?.photo) findElement("#analysis #diagnosis")?.replaceChildren();
  shown = { photo, modelVersion: analysis.model_version };
  getElement("#answer").innerHTML = analysis.answer;
  showStepImage("original", analysis.image);
  showHeatmap(photo, analysis.heatmap, analysis.heatmap_options);
  showMasks(photo, analysis.masks, maskConfig);
  Object.assign(getElement("#analysis"), { hidden: false, inert: false });
  showLabels(photo, analysis);
  markSelectedTile(photo);
}

/**
 * Show everything that depends on the labels of `photo`.
 * @param {Upload} photo
 * @param {{tile: string, labels: string}} html
 */
function showLabels(photo, { tile, labels }) {
  showTile(photo, tile);
  if (photo !== shown?.photo) return;
  replaceHtml(getElement("#labels"), labels);
  loadDiagnosis(photo).catch(reportError);
}

/** @param {Upload} photo */
async function loadDiagnosis(photo) {
  const signal = createDiagnosisSignal();
  const card = findElement("#analysis #diagnosis");
  if (!card) return;
  const { html } = await sendWithUpload(photo, (body) => fetchData("read/diagnosis", { body, signal }));
  card.innerHTML = html;
}

/** Read every photo again, as after a change of model, task or language. */
async function refreshPhotos() {
  const signal = createRefreshSignal();
  // A photo that is still being uploaded is read once it has arrived.
  if (selectedPhoto?.path) await selectPhoto(selectedPhoto).catch(reportError);
  for (const photo of listPhotos()) {
    if (signal.aborted) return;
    if (photo !== selectedPhoto && !isTilePending(photo)) await loadTile(photo).catch(reportError);
  }
}

/**
 * Save the button's label, after any earlier one. A repeat of a label that is unsaved joins it.
 * @param {HTMLElement} button Without `data-label`, it removes the labeller's label.
 */
function labelReadPhoto({ dataset: { label } }) {
  if (!shown) return;
  const { photo, modelVersion } = shown;
  const task = document.body.dataset.taskName;
  const fields = { label: label ?? null, labeller: getLabeller(), model_version: modelVersion };
  const identity = JSON.stringify([task, fields.label, fields.labeller]);
  if (pendingLabel?.photo === photo && pendingLabel.identity === identity) return pendingLabel.promise;

  const saveLabel = async () => {
    const html = await sendWithUpload(photo, (upload) =>
      sendChange("POST", "read/labels", { query: { task }, body: { ...upload, ...fields } }),
    );
    savedLabelCount++;
    if (task !== document.body.dataset.taskName) return;
    showLabels(photo, html);
    pollStatus();
  };
  /** @type {Promise<void>} */
  const promise = (pendingLabel?.promise ?? Promise.resolve()).then(saveLabel, saveLabel).finally(() => {
    if (pendingLabel?.promise === promise) pendingLabel = null;
  });
  pendingLabel = { photo, identity, promise };
  return promise;
}

async function cropReadPhoto() {
  if (!shown) return;
  const { photo } = shown;
  const selection = await pickLeaf(await sendWithUpload(photo, (body) => fetchData("read/leaf-candidates", { body })));
  if (!selection) return;
  addPhotos([await sendWithUpload(photo, (fields) => sendChange("POST", "read/crops", { body: { ...fields, selection } }))]);
  scrollTo(0, 0); // on a phone the answer is above the button
}

routerEvents.addEventListener("shell", () => {
  shown = null;
  if (selectedPhoto?.path) createAnalysisSignal(); // its response would be for the previous task or language
});

trainingEvents.addEventListener("model", () => {
  if (getRoute().page !== "read" || !listPhotos().length) return;
  refreshPhotos();
  showToast(getText("newModel", "", getElement("#analysis")));
});

registerHandlers({ actions: { labelReadPhoto, cropReadPhoto } });
registerPage("read", { render: () => void refreshPhotos(), addFiles: addPhotos });
