// The Label page. The address holds `queue` and, for the "chosen" queue, the `photos` still to do.

import { findElement, findElements, formatTimes, getElement, getText } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { importFiles } from "../import-files.js";
import { getPreference, setPreference } from "../preferences.js";
import { fetchData, sendChange } from "../request.js";
import { getRoute, navigate, registerPage, renderRoute, replaceRoute, showView } from "../router.js";
import { getLabeller } from "../shell.js";
import { openZoom } from "../zoom.js";
import { EditorSession, waitForEditorWrites } from "./label-session.js";

/** @import {Card, SaveResult} from "./label-session.js" */

const DEFAULT_QUEUE = "useful";
const UNLABELLED_QUEUES = [DEFAULT_QUEUE, "oldest"];
const QUEUES = [...UNLABELLED_QUEUES, "second", "disputes", "check"];
const DOUBLE_TAP_MS = 500;
const NAME_DEBOUNCE_MS = 300;

/** @type {EditorSession | null} */
let session = null;
/** @type {Card | undefined} */
let displayedCard;
/** When another photo last took the displayed one's place, on the clock of `event.timeStamp`. */
let cardChangeTime = -Infinity;
let nameTimer = 0;

/**
 * @param {import("../router.js").Route} route
 * @param {AbortSignal} signal
 */
async function renderLabelPage(route, signal) {
  const isChosen = route.queue === "chosen" && route.photos !== undefined;
  const queue = isChosen ? "chosen" : (QUEUES.find((name) => name === route.queue) ?? DEFAULT_QUEUE);
  const chosenIds = isChosen ? (route.photos?.match(/\d+/g) ?? []).map(Number) : [];
  const blind = getPreference("blind") === "true";
  replaceRoute({ queue, photos: isChosen && route.photos });
  await waitForEditorWrites();
  const { html } = await fetchData("label", { query: { queue, blind }, signal });
  await showView(html, signal);
  session = new EditorSession({ task: route.task, queue, blind, chosenIds }, signal, renderEditor);
  signal.addEventListener("abort", closeSession);
  displayedCard = undefined;
  cardChangeTime = -Infinity;
  renderNamePrompt();
  renderCard(undefined);
  session.prefetchCards();
}

/** Disable the editor, which stays on the screen until the next view arrives. */
function closeSession() {
  session = null;
  for (const button of findElements("#editor button, #undo", HTMLButtonElement)) button.disabled = true;
}

function renderEditor() {
  if (!session) return;
  const state = session.getState();
  const isEmpty = state.remainingCount === 0;
  renderCount("#remaining-count", state.remainingCount);
  renderCount("#unsaved-count", state.unsavedCount || null);
  renderSaveResult(state.lastResult);
  getElement("#undo", HTMLButtonElement).disabled = !state.canUndo;
  getElement("#editor-error").hidden = !state.fetchError;
  getElement("#editor-error p").textContent = state.fetchError;
  getElement("#editor").hidden = isEmpty || (!state.card && Boolean(state.fetchError));
  getElement("#editor-empty").hidden = !isEmpty;
  findElement("#show-skipped")?.toggleAttribute("hidden", !state.hasSkipped);
  if (state.card === displayedCard) return;
  if (displayedCard || cardChangeTime > 0) cardChangeTime = performance.now();
  renderCard(state.card);
  if (getRoute().queue === "chosen") replaceRoute({ photos: state.remainingChosenIds.join("-") });
}

/**
 * @param {string} selector
 * @param {number | null} count Null empties the element.
 */
function renderCount(selector, count) {
  const element = getElement(selector);
  element.textContent = count === null ? "" : getText("text", count, element);
}

/** @param {Card | undefined} card */
function renderCard(card) {
  const noteField = getElement("#note", HTMLInputElement);
  displayedCard = card;
  getElement("#editor").dataset.photo = String(card?.photo_id ?? "");
  getElement("#editor-loading").hidden = Boolean(card);
  getElement("#editor-image").replaceChildren(card?.image ? card.imageElement : "");
  getElement("#photo-details").replaceChildren(card?.detailsElement ?? "");
  noteField.value = card?.draftNote ?? "";
  noteField.disabled = !card || card.is_missing;
  for (const button of findElements(".editor-controls button", HTMLButtonElement)) {
    button.disabled = !card || (card.is_missing && button.id !== "skip");
  }
  for (const button of findElements("#editor [data-label]")) {
    button.ariaPressed = String(button.dataset.label === card?.label);
    button.classList.toggle("suggested", button.dataset.label === card?.suggestion);
  }
  formatTimes();
}

/** @param {SaveResult | null} result */
function renderSaveResult(result) {
  const output = getElement("#save-status");
  const parts = [];
  let isWarning = false;
  if (result && result.kind !== "saved") {
    parts.push(getText(result.kind, result.message, output));
    isWarning = true;
  } else if (result?.step.choice) {
    const { card, choice, response } = result.step;
    isWarning = Boolean(response?.disputed_count);
    parts.push(getText("saved", choice.title, output));
    if (card.suggestion_title) parts.push(getText("suggestion", card.suggestion_title, output));
    if (isWarning) parts.push(getText("disputed", "", output));
  }
  output.textContent = parts.join(" · ");
  output.classList.toggle("warning", isWarning);
}

function renderNamePrompt() {
  findElement("#name-prompt")?.toggleAttribute("hidden", Boolean(getLabeller()));
}

/**
 * Return whether `event` is a tap that came too soon after the photo changed to be meant for it.
 * A click made by a key has a `detail` of 0, and always counts.
 * @param {MouseEvent} event
 */
function isRepeatedTap(event) {
  return event.detail > 0 && event.timeStamp - cardChangeTime < DOUBLE_TAP_MS;
}

function getDraftNote() {
  return getElement("#note", HTMLInputElement).value.trim();
}

/**
 * @param {HTMLElement} button
 * @param {MouseEvent} event
 */
function labelEditorPhoto(button, event) {
  if (isRepeatedTap(event)) return;
  const title = getElement("b", HTMLElement, button).textContent;
  session?.submitStep({ label: button.dataset.label ?? null, title }, getDraftNote());
}

async function zoomEditorPhoto() {
  const card = displayedCard;
  if (!card?.image) return;
  openZoom(card.label ? card.name : "", [card.imageElement]);
  const zoomedImage = getElement("#zoom img", HTMLImageElement);
  zoomedImage.src = (await fetchData(`photos/${card.photo_id}/image`)).image;
}

/** @param {HTMLElement} button */
async function deletePhotoNote(button) {
  await sendChange("DELETE", `notes/${button.dataset.noteId}`);
  button.closest(".photo-note")?.remove();
}

/** @param {File[]} files */
async function addFiles(files) {
  await importFiles(files, { unlabelled: true });
  const { page, queue = DEFAULT_QUEUE } = getRoute();
  if (page === "label") await navigate({ queue: UNLABELLED_QUEUES.includes(queue) ? queue : DEFAULT_QUEUE, photos: null });
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  if (!session || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof HTMLInputElement && event.target.type === "text") {
    if (!event.isComposing && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  // `code` names the physical key, so a digit works with any keyboard layout.
  const key = event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1] ?? event.key.toLowerCase();
  if (findElement("dialog[open]")) {
    if (key === "z") getElement("#zoom", HTMLDialogElement).close();
    return;
  }
  const button = findElements("#view [data-key]").find(({ dataset }) => dataset.key === key);
  if (button || key === "n") event.preventDefault();
  if (key === "n") getElement("#note").focus();
  button?.click();
}

/**
 * The "second" queue depends on the name. This handles `input`, not `change`: that fires between
 * the press and the release of the next click, which is lost if the page moves then.
 * @param {Event} event
 */
function handleNameInput({ target }) {
  if (!(target instanceof Element && target.id === "labeller") || getRoute().queue !== "second") return;
  renderNamePrompt();
  const editedSession = session;
  clearTimeout(nameTimer);
  nameTimer = setTimeout(() => editedSession?.refreshCards(), NAME_DEBOUNCE_MS);
}

registerPage("label", { render: renderLabelPage, addFiles, rememberedParameters: ["queue"] });
registerHandlers({
  actions: {
    labelEditorPhoto,
    skipEditorPhoto: (_button, event) => isRepeatedTap(event) || session?.submitStep(null, getDraftNote()),
    undoEditorStep: (_button, event) => isRepeatedTap(event) || session?.undoStep(),
    retryEditorCards: () => session?.prefetchCards(),
    // The Z key must close and reopen the dialog while the large image loads, so nothing waits.
    zoomEditorPhoto: () => void zoomEditorPhoto().catch(reportError),
    deletePhotoNote,
  },
  // Each field gives up the focus, or it would take the digit keys.
  changes: {
    editorQueue: (field) => {
      field.blur();
      return navigate({ queue: field.value, photos: null });
    },
    editorBlind: (field) => {
      field.blur();
      setPreference("blind", String(field.checked));
      return renderRoute();
    },
  },
});
document.addEventListener("keydown", handleKey);
document.addEventListener("input", handleNameInput);
