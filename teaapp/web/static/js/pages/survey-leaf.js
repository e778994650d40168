// The dialog of one leaf of a visit. The address names its photo as `leaf`.

import { findElement, getElement, replaceHtml } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { pickLeaf } from "../leaf-picker.js";
import { RequestError, createSignalFactory, fetchData, sendChange } from "../request.js";
import { getRoute, replaceRoute, routerEvents } from "../router.js";
import { getLabeller } from "../shell.js";
import { getVisitPath, refreshSurveyPage } from "./survey-route.js";

const createLeafSignal = createSignalFactory();
/** @type {number[]} What "Next leaf" goes through. It is fixed while the dialog is open. */
let sequence = [];
/** The shown leaf's index in `sequence`, or -1. */
let sequenceIndex = -1;
/** The photo that was requested last, which may still be loading. */
let requestedSourceId = 0;
/** @type {Promise<unknown>} Changes are sent in order, so that a retry overtakes no later one. */
let changeQueue = Promise.resolve();

function getDialog() {
  return getElement("#leaf", HTMLDialogElement);
}

/**
 * Open the leaf that the photo `sourceId` shows.
 * @param {number[]} sourceIds The first photo of each leaf that "Next leaf" goes through.
 * @param {number} sourceId
 */
export function openLeafSequence(sourceIds, sourceId) {
  sequence = [...sourceIds];
  return showLeaf(sourceId);
}

/** Close the dialog if the address no longer names its leaf, as after Back. */
export function closeStaleLeafDialog() {
  if (getDialog().dataset.path !== getVisitPath(`leaves/${getRoute().leaf}`)) getDialog().close();
}

/**
 * Open the leaf that the address names, if any, as after a reload.
 * @param {number[]} sourceIds As for `openLeafSequence`.
 */
export async function restoreLeafDialog(sourceIds) {
  const { leaf } = getRoute();
  if (!leaf || getDialog().open) return;
  try {
    await openLeafSequence(sourceIds, Number(leaf));
  } catch (error) {
    if (error instanceof RequestError) replaceRoute({ leaf: null });
    reportError(error);
  }
}

/**
 * The address changes only with the dialog's content, so a write acts on the leaf that is shown.
 * @param {number} sourceId
 */
async function showLeaf(sourceId) {
  const path = getVisitPath(`leaves/${sourceId}`);
  requestedSourceId = sourceId;
  const leaf = await fetchData(path, { signal: createLeafSignal() });
  if (path !== getVisitPath(`leaves/${sourceId}`)) return; // another visit was opened meanwhile
  const dialog = getDialog();
  const isHeatmapShown = dialog.open && Boolean(findElement("#show-leaf-heatmap:checked"));
  replaceHtml(dialog, leaf.html, "#close-leaf");
  findElement("#show-leaf-heatmap")?.toggleAttribute("checked", isHeatmapShown);
  dialog.dataset.path = path;
  replaceRoute({ leaf: sourceId });
  const index = sequence.findIndex((id) => leaf.source_ids.includes(id));
  if (index >= 0 || !dialog.open) sequenceIndex = index; // a split-off photo keeps its leaf's index
  showSequencePosition();
  if (!dialog.open) dialog.showModal();
}

function showSequencePosition() {
  if (sequenceIndex >= 0) getElement("#leaf-position").textContent = `${sequenceIndex + 1} / ${sequence.length}`;
  const button = getElement("#next-leaf");
  if (sequenceIndex + 1 === sequence.length) button.textContent = button.dataset.last ?? "";
}

async function openNextLeaf() {
  const sourceId = sequence.at(sequenceIndex + 1);
  if (sourceId === undefined) return getDialog().close();
  try {
    await showLeaf(sourceId);
  } catch (error) {
    // Someone else may have removed that leaf. The next tap goes on to the one after it.
    if (error instanceof RequestError && error.status < 500) sequence = sequence.filter((id) => id !== sourceId);
    throw error;
  }
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
function enqueueChange(method, path, body) {
  const send = () => sendChange(method, path, { body });
  const response = changeQueue.then(send, send);
  changeQueue = response;
  return response;
}

/**
 * Call `change` with the API path of the leaf in the address, and then show what is stored.
 * @param {(path: string) => Promise<unknown>} change
 */
async function changeLeaf(change) {
  const sourceId = Number(getRoute().leaf);
  try {
    await change(getVisitPath(`leaves/${sourceId}`));
  } finally {
    if (!getDialog().open) await refreshSurveyPage();
    else if (requestedSourceId === sourceId) await showLeaf(sourceId);
  }
}

/** @param {string} path */
async function cropPhoto(path) {
  const selection = await pickLeaf(await fetchData(`${path}/candidates`));
  if (!selection) return;
  const { question } = await enqueueChange("PUT", `${path}/crop`, { selection });
  if (question && confirm(question)) await enqueueChange("PUT", `${path}/crop`, { selection, discard: true });
}

/** @param {string} path */
async function removeLeaf(path) {
  await enqueueChange("DELETE", path);
  if (getDialog().dataset.path === path) getDialog().close();
}

function handleDialogClose() {
  if (getDialog().open) return; // the event is asynchronous, and another leaf has been opened
  createLeafSignal();
  if (getRoute().page !== "survey") return;
  replaceRoute({ leaf: null });
  refreshSurveyPage();
}

routerEvents.addEventListener("shell", () => getDialog().addEventListener("close", handleDialogClose));
routerEvents.addEventListener("page", createLeafSignal);

registerHandlers({
  actions: {
    cropSurveyPhoto: () => changeLeaf(cropPhoto),
    diagnoseLeaf: ({ dataset: { label = null } }) =>
      changeLeaf((path) => enqueueChange("PUT", `${path}/diagnosis`, { label, labeller: getLabeller() })),
    openNextLeaf,
    removeLeaf: () => changeLeaf(removeLeaf),
    showLeafPhoto: ({ dataset }) => showLeaf(Number(dataset.sourceId)),
    splitLeaf: () => changeLeaf((path) => enqueueChange("POST", `${path}/splits`)),
  },
  changes: {
    gradeLeaf: ({ value }) => changeLeaf((path) => enqueueChange("PUT", `${path}/grade`, { grade: Number(value) || null })),
  },
});
