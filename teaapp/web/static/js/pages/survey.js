// The Survey page. Its address holds `visit`, the filter `diagnosis`, `limit`, `photos_per_leaf`,
// and `leaf` while a leaf's dialog is open.

import { findElement, findElements, getElement, getFormValues, getText } from "../dom.js";
import { registerHandlers } from "../events.js";
import { drawFigures } from "../plots.js";
import { appendOutcome, processItems, startDownload } from "../progress.js";
import { fetchData, sendChange } from "../request.js";
import { getRoute, navigate, registerPage, replaceRoute, showView } from "../router.js";
import { closeStaleLeafDialog, openLeafSequence, restoreLeafDialog } from "./survey-leaf.js";
import { addSurveyPhotos, getPartialLeafId, getPhotosPerLeaf } from "./survey-photos.js";
import { getVisitPath, refreshSurveyPage } from "./survey-route.js";

/** @type {number[]} The first photo of each leaf that matches the filter, whether shown or not. */
let matchingSourceIds = [];

/**
 * @param {import("../router.js").Route} route
 * @param {AbortSignal} signal
 */
async function renderSurveyPage(route, signal) {
  const isOtherVisit = findElement("#visit")?.dataset.visitId !== route.visit;
  showLoading(isOtherVisit);
  closeStaleLeafDialog();
  const query = {
    visit: route.visit,
    diagnosis: route.diagnosis,
    limit: /^[1-9]\d{0,3}$/.test(route.limit ?? "") ? route.limit : undefined,
    partial_leaf_id: getPartialLeafId(route.visit, getPhotosPerLeaf()),
  };
  const page = await fetchData("survey", { query, signal });
  const selectedIds = isOtherVisit ? [] : getSelectedSourceIds();
  await showView(page.html, signal);
  matchingSourceIds = page.source_ids;
  if (page.visit_id === null) return;
  replaceRoute({ visit: page.visit_id });
  showPhotosPerLeaf(page.partial_leaf_photo_count);
  restoreSelection(selectedIds);
  drawFigures(page.figures);
  await restoreLeafDialog(matchingSourceIds);
}

/**
 * Show a placeholder, or disable another visit's controls: their writes would go to the new id.
 * @param {boolean} isOtherVisit
 */
function showLoading(isOtherVisit) {
  const view = getElement("#view");
  if (!view.hasChildNodes()) view.append(getElement("#survey-loading", HTMLTemplateElement).content.cloneNode(true));
  if (!isOtherVisit || !findElement("#visit")) return;
  getElement("#outcome").replaceChildren();
  findElement("#edit-visit", HTMLDialogElement)?.close();
  for (const section of findElements("#view > section")) section.inert = true;
}

/** @param {number} partialPhotoCount The stored photos of the leaf that is being photographed. */
function showPhotosPerLeaf(partialPhotoCount) {
  const photosPerLeaf = getPhotosPerLeaf();
  getElement("#photos-per-leaf", HTMLSelectElement).value = String(photosPerLeaf);
  const notice = getElement("#partial-leaf");
  notice.hidden = !partialPhotoCount || partialPhotoCount >= photosPerLeaf;
  notice.textContent = getText("text", `${partialPhotoCount} / ${photosPerLeaf}`, notice);
}

function getSelectedSourceIds() {
  return findElements("#leaf-grid :checked", HTMLInputElement).map(({ value }) => Number(value));
}

/** @param {number[]} sourceIds */
function restoreSelection(sourceIds) {
  for (const checkbox of findElements("#leaf-grid input", HTMLInputElement)) {
    checkbox.checked = sourceIds.includes(Number(checkbox.value));
  }
  updateMergeButton();
}

function updateMergeButton() {
  const button = findElement("#merge-leaves");
  if (button) button.hidden = getSelectedSourceIds().length < 2;
}

/** @param {string | number | null} visitId Null opens the newest visit. */
function openVisit(visitId, { replace = false } = {}) {
  return navigate({ visit: visitId, diagnosis: null, limit: null, leaf: null }, { replace });
}

function openNewVisitDialog() {
  const today = new Date().toLocaleDateString("sv"); // that locale writes 2026-05-04
  getElement("#new-visit [name=day]", HTMLInputElement).value ||= today;
  getElement("#new-visit", HTMLDialogElement).showModal();
}

/**
 * @param {HTMLFormElement} form
 * @param {"POST" | "PUT"} method
 * @param {string} path
 */
async function saveVisit(form, method, path) {
  const { plot, day, sampling, scale, bounds, notes } = getFormValues(form);
  const details = { plot, day, sampling, scale: scale || bounds, notes };
  const { visit_id: visitId } = await sendChange(method, path, { body: { details } });
  form.closest("dialog")?.close();
  if (getRoute().page === "survey") await openVisit(visitId);
}

async function deleteVisit() {
  const { visit } = getRoute();
  await sendChange("DELETE", getVisitPath());
  await (getRoute().visit === visit ? openVisit(null, { replace: true }) : refreshSurveyPage());
}

/** @param {(File | {name: string, path: string})[]} files The sample photos are on the server already. */
async function addFiles(files) {
  if (!getRoute().visit) await refreshSurveyPage(); // the first render may still be pending
  if (getRoute().visit) await addSurveyPhotos(files);
  else if (findElement("#new-visit")) openNewVisitDialog();
}

/** @param {HTMLElement} button */
async function reanalyzeVisit({ dataset }) {
  const path = getVisitPath("reanalyses");
  const photoCount = Number(dataset.count);
  const chunks = Array.from({ length: Math.ceil(photoCount / Number(dataset.chunkSize)) });
  let failedCount = 0;
  let isRefused = false;
  const reanalyzeChunk = async () => {
    if (isRefused) return; // the remaining chunks would be refused alike
    const { problems } = await sendChange("POST", path, { body: { offset: failedCount } }).catch((error) => {
      isRefused = true;
      throw error;
    });
    failedCount += problems.length;
    appendOutcome(problems);
  };
  await processItems(chunks, reanalyzeChunk, { concurrency: 1, displayedTotal: photoCount });
  await refreshSurveyPage();
}

async function mergeLeaves() {
  await sendChange("POST", getVisitPath("merges"), { body: { source_ids: getSelectedSourceIds() } });
  restoreSelection([]);
  await refreshSurveyPage();
}

async function checkPendingLeaves() {
  if (getElement("#filter-pending").ariaPressed !== "true") await navigate({ diagnosis: null, limit: null });
  if (getRoute().page === "survey" && matchingSourceIds.length) {
    await openLeafSequence(matchingSourceIds, matchingSourceIds[0]);
  }
}

registerPage("survey", { render: renderSurveyPage, addFiles, rememberedParameters: ["visit", "photos_per_leaf"] });

registerHandlers({
  actions: {
    checkPendingLeaves,
    deleteVisit,
    downloadVisitReport: ({ dataset: { suffix } }) =>
      sendChange("POST", getVisitPath("reports"), { body: { suffix } }).then(startDownload),
    filterLeaves: ({ dataset }) => navigate({ diagnosis: dataset.diagnosis ?? null, limit: null }),
    mergeLeaves,
    openLeaf: ({ dataset }) => openLeafSequence(matchingSourceIds, Number(dataset.sourceId)),
    openNewVisitDialog,
    reanalyzeVisit,
    showMoreLeaves: () => navigate({ limit: 2 * findElements("#leaf-grid li").length }, { replace: true }),
  },
  changes: {
    selectLeaf: updateMergeButton,
    selectPhotosPerLeaf: ({ value }) => navigate({ photos_per_leaf: value === "1" ? null : value }, { replace: true }),
    selectSeverityScale: ({ form, value }) => {
      getElement(".scale-bounds", HTMLElement, form ?? document).hidden = Boolean(value);
    },
    selectVisit: ({ value }) => openVisit(value),
  },
  forms: {
    createVisit: (form) => saveVisit(form, "POST", "visits"),
    updateVisit: (form) => saveVisit(form, "PUT", getVisitPath()),
  },
});
