// The Photos page. The address holds the filters, or a confusion matrix's cell, and `page_index`.

import { findElement, findElements, getElement, getText, showToast } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { importFiles } from "../import-files.js";
import { followOperation } from "../progress.js";
import { RequestError, fetchData, sendChange } from "../request.js";
import { getRoute, navigate, registerPage, renderRoute, replaceRoute, routerEvents, showView } from "../router.js";
import { getLabeller } from "../shell.js";
import { waitForEditorWrites } from "./label-session.js";

/** @import {Route, RouteChanges} from "../router.js" */

const FILTER_PARAMETERS = ["state", "label", "group", "labeller", "agrees_with_model", "since", "until", "order", "trashed"];
const QUERY_PARAMETERS = [...FILTER_PARAMETERS, "version", "truth", "answer"];
const CLEARED_QUERY = Object.fromEntries([...QUERY_PARAMETERS, "page_index"].map((name) => [name, null]));
const STATUS_INVALID_QUERY = 422;

/** @type {Set<number>} On any page of the current filters. */
const selectedIds = new Set();
/** The task and filters that `selectedIds` and `undoChange` belong to. */
let selectionScope = "";
/** @type {number | null} The tile at which a Shift-click's range starts. */
let anchorIndex = null;
/** @type {(() => Promise<unknown>) | null} Reverses the last bulk change. */
let undoChange = null;
let areFiltersOpen = !matchMedia("(width <= 760px)").matches;

/**
 * @param {Route} route
 * @param {AbortSignal} signal
 */
async function renderPhotosPage(route, signal) {
  await waitForEditorWrites();
  const grid = await fetchGrid(route, signal);
  areFiltersOpen = findElement("#filters", HTMLDetailsElement)?.open ?? areFiltersOpen;
  const focusedId = document.activeElement?.id;
  const bulkLabel = findElement("#grid-label", HTMLSelectElement)?.value ?? "";
  await showView(grid.html, signal);
  replaceRoute({ label: grid.label, page_index: grid.page_index || null });
  findElement("#filters")?.toggleAttribute("open", areFiltersOpen);
  if (focusedId?.startsWith("filter-")) findElement(`#${focusedId}`)?.focus({ preventScroll: true });

  const scope = JSON.stringify(getRoute(), ["task", ...QUERY_PARAMETERS]);
  const bulkLabelField = findElement("#grid-label", HTMLSelectElement);
  if (scope !== selectionScope) {
    selectionScope = scope;
    selectedIds.clear();
    undoChange = null;
  } else if (bulkLabelField && selectedIds.size) {
    bulkLabelField.value = bulkLabel;
  }
  anchorIndex = null;
  getElement("#grid-undo").hidden = !undoChange;
  renderSelection();
}

/**
 * An invalid filter is reported and dropped: it is remembered, so it would block the page for good.
 * @param {Route} route
 * @param {AbortSignal} signal
 * @returns {Promise<{html: string, page_index: number, label: string | null}>}
 */
async function fetchGrid(route, signal) {
  const query = Object.fromEntries(Object.keys(CLEARED_QUERY).map((name) => [name, route[name]]));
  try {
    return await fetchData("photos", { query, signal });
  } catch (error) {
    if (!(error instanceof RequestError && error.status === STATUS_INVALID_QUERY)) throw error;
    reportError(error);
    replaceRoute(CLEARED_QUERY);
    return fetchData("photos", { signal });
  }
}

/** Render the grid again, unless the user has left it while a request was pending. */
async function refreshGrid() {
  if (getRoute().page === "photos") await renderRoute();
}

/** @param {HTMLInputElement} field */
async function changeFilter(field) {
  const isDate = field.type === "date";
  if (isDate && field.value && !/^[12]\d{3}-/.test(field.value)) return; // the year is half typed
  /** @type {RouteChanges} */
  const changes = isDate ? { [field.name]: field.value || null } : JSON.parse(field.value);
  // The router drops a parameter that is false, but this filter has three states.
  if (changes.agrees_with_model === false) changes.agrees_with_model = "false";
  await navigate({ ...changes, page_index: null });
}

/** @param {number} pageIndex */
async function turnPage(pageIndex) {
  await navigate({ page_index: Math.max(0, Math.trunc(pageIndex)) || null });
  findElement(".grid-toolbar")?.scrollIntoView({ block: "nearest" });
  findElement(".tiles li")?.scrollIntoView({ block: "nearest" });
}

function listTiles() {
  return findElements(".tiles [data-photo]");
}

/** @param {HTMLElement} tile */
function getPhotoId(tile) {
  return Number(tile.dataset.photo);
}

/** @param {HTMLElement} tile */
function isSelected(tile) {
  return selectedIds.has(getPhotoId(tile));
}

function renderSelection() {
  for (const tile of listTiles()) tile.ariaPressed = String(isSelected(tile));
  const counter = getElement("#selection b");
  counter.textContent = getText("text", selectedIds.size, counter);
  getElement("#selection").hidden = !selectedIds.size;
}

/**
 * @param {HTMLElement[]} tiles
 * @param {boolean} selected
 */
function setSelected(tiles, selected) {
  for (const photoId of tiles.map(getPhotoId)) {
    if (selected) selectedIds.add(photoId);
    else selectedIds.delete(photoId);
  }
  renderSelection();
}

/**
 * @param {HTMLElement} tile
 * @param {MouseEvent} event
 */
function toggleTile(tile, event) {
  const tiles = listTiles();
  const index = tiles.indexOf(tile);
  const bounds = [index, event.shiftKey ? (anchorIndex ?? index) : index];
  setSelected(tiles.slice(Math.min(...bounds), Math.max(...bounds) + 1), !isSelected(tile));
  anchorIndex = index;
}

/**
 * Open the editor at this photo, followed by the rest of the page.
 * @param {HTMLElement} button
 */
function openTileInEditor(button) {
  const tiles = listTiles();
  const index = tiles.findIndex((tile) => tile === button.previousElementSibling);
  return navigate({ page: "label", queue: "chosen", photos: tiles.slice(index).map(getPhotoId).join("-") });
}

/**
 * Apply a change to the selected photos, then deselect them and offer Undo.
 * @param {(photoIds: number[], query: {task?: string}) => Promise<() => Promise<unknown>>} applyChange
 *   Resolves to the function that reverses the change.
 */
async function changeSelection(applyChange) {
  const photoIds = [...selectedIds];
  const scope = selectionScope;
  if (!photoIds.length) return;
  const reverseChange = await applyChange(photoIds, { task: getRoute().task });
  if (scope === selectionScope) {
    for (const photoId of photoIds) selectedIds.delete(photoId);
    undoChange = reverseChange;
  }
  await refreshGrid();
}

function labelSelection() {
  const field = getElement("#grid-label", HTMLSelectElement);
  if (!field.reportValidity()) return;
  const label = JSON.parse(field.value);
  const toolbar = getElement(".grid-toolbar");
  return changeSelection(async (photoIds, query) => {
    const body = { photo_ids: photoIds, label, unusable: !label, labeller: getLabeller() };
    const { label_ids, disputed_count } = await sendChange("POST", "labels", { query, body });
    const disputeText = disputed_count ? ` ${getText("disputed", disputed_count, toolbar)}` : "";
    showToast(getText("labelled", photoIds.length, toolbar) + disputeText);
    return () => sendChange("POST", "labels/undo", { query, body: { label_ids } });
  });
}

/** @param {HTMLElement} button */
function setSelectionTrashed(button) {
  const trashed = button.dataset.trashed === "true";
  return changeSelection(async (photoIds, query) => {
    await sendChange("PATCH", "photos", { query, body: { photo_ids: photoIds, trashed } });
    return () => sendChange("PATCH", "photos", { query, body: { photo_ids: photoIds, trashed: !trashed } });
  });
}

async function undoBulkChange() {
  const reverseChange = undoChange;
  await reverseChange?.();
  if (undoChange === reverseChange) undoChange = null;
  await refreshGrid();
}

async function emptyTrash() {
  if (await followOperation(sendChange("DELETE", "trash"))) {
    selectedIds.clear();
    undoChange = null;
  }
  await refreshGrid();
}

/** @param {File[]} files */
async function addFiles(files) {
  await importFiles(files, { unlabelled: true });
  await refreshGrid();
}

registerPage("photos", { render: renderPhotosPage, addFiles, rememberedParameters: FILTER_PARAMETERS });
registerHandlers({
  actions: {
    showAllPhotos: () => navigate(CLEARED_QUERY),
    turnGridPage: ({ dataset }) => turnPage(Number(dataset.pageIndex)),
    toggleTile,
    selectAllTiles: () => setSelected(listTiles(), !listTiles().every(isSelected)),
    clearTileSelection: () => {
      selectedIds.clear();
      renderSelection();
    },
    openTileInEditor,
    labelSelection,
    setSelectionTrashed,
    undoBulkChange,
    emptyTrash,
  },
  changes: {
    photoFilter: changeFilter,
    gridPageNumber: ({ value }) => turnPage(Number(value) - 1),
  },
});
routerEvents.addEventListener("page", () => (undoChange = null));
