// Rendering the batch that the address names, and keeping it current.
//
// Parameters: `batch` (an id or "simulated"), `earlier` (an id or "none") and `limit` (of photos).

import { addBatchObserver, getAlarmsEnabled, pollAlarms, setAlarmsEnabled } from "../alarms.js";
import { findElement, findElements, getElement } from "../dom.js";
import { drawFigures } from "../plots.js";
import { getPreferenceRecord } from "../preference-records.js";
import { RequestError, fetchData, sendChange } from "../request.js";
import { getRoute, navigate, renderRoute, replaceRoute, routerEvents, showView } from "../router.js";
import { renderWatchState } from "../watch.js";

const MAX_VIEW_AGE_MS = 60000;
const COUNTDOWN_TICK_MS = 500;
const INVALID_ROUTE_STATUSES = [404, 422];

/** @type {{batch: string | undefined, isRunning: boolean, digest: string, renderedAt: number} | null} */
let view = null;

/** Return the id in the address, or null if it names no stored batch. */
export function findBatchId() {
  const { page, batch = "" } = getRoute();
  return page === "batch" && /^\d+$/.test(batch) ? Number(batch) : null;
}

/** Return the id in the address, for a control that only a stored batch has. */
export function getBatchId() {
  const batchId = findBatchId();
  if (batchId === null) throw new Error(`The address ${location.search} names no stored batch`);
  return batchId;
}

/** @param {string | number | null} batch Null for the newest running batch. */
export function openBatch(batch, { replace = false } = {}) {
  return navigate({ page: "batch", batch, earlier: null, limit: null }, { replace });
}

/**
 * Send a change to the batch in the address, and render the result.
 * @param {"POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} path Under `api/batches/<id>/`.
 * @param {object} [body]
 */
export async function changeBatch(method, path, body) {
  await sendChange(method, `batches/${getBatchId()}/${path}`, { body });
  await refreshBatch();
}

/** Poll the alarms after a change, and render the Batch page if it is still open. */
export async function refreshBatch() {
  pollAlarms();
  if (getRoute().page === "batch") await renderRoute();
}

/**
 * @param {import("../router.js").Route} route
 * @param {AbortSignal} signal
 */
export async function renderBatch({ batch, earlier, limit }, signal) {
  if (!view || view.batch !== batch) showPlaceholder("#batch-loading");
  const path = batch ? `batches/${encodeURIComponent(batch)}` : "batches";
  let page;
  try {
    page = await fetchData(path, { query: { earlier, photo_limit: limit }, signal });
  } catch (error) {
    if (!(error instanceof RequestError && INVALID_ROUTE_STATUSES.includes(error.status))) throw error;
    getElement("#view").replaceChildren();
    return showPlaceholder("#batch-missing");
  }
  const renderedAt = Date.now();
  await showView(page.html, signal);
  if (page.batch_id !== null) replaceRoute({ batch: page.batch_id });
  view = { batch: getRoute().batch, isRunning: page.is_running, digest: page.digest, renderedAt };
  if (page.is_running && getAlarmsEnabled(page.batch_id) === undefined) setAlarmsEnabled(page.batch_id, true);
  const untickedPhotos = getPreferenceRecord("unticked");
  for (const checkbox of findElements("#proposals input", HTMLInputElement)) {
    checkbox.checked = !untickedPhotos[checkbox.value];
  }
  renderAlarmsToggle();
  renderWatchState();
  renderCountdown();
  drawFigures(page.figures); // not awaited: the controls must not wait for Plotly to load
}

export function renderAlarmsToggle() {
  const button = findElement("#alarms-toggle");
  if (button) button.ariaPressed = String(Boolean(getAlarmsEnabled(getBatchId())));
}

/**
 * Remove the previous batch's controls at once, since they would act on the id in the address.
 * @param {string} templateSelector
 */
function showPlaceholder(templateSelector) {
  view = null;
  for (const dialog of findElements("#view dialog[open]", HTMLDialogElement)) dialog.close();
  const { content } = getElement(templateSelector, HTMLTemplateElement);
  (findElement("#batch-content") ?? getElement("#view")).replaceChildren(content.cloneNode(true));
}

function renderCountdown() {
  const countdown = findElement("#countdown");
  if (!countdown || !view) return;
  const remainingSeconds = Math.ceil(Number(countdown.dataset.seconds) - (Date.now() - view.renderedAt) / 1000);
  const total = Math.abs(remainingSeconds);
  const [minutes, seconds] = [Math.floor(total / 60) % 60, total % 60].map((part) => String(part).padStart(2, "0"));
  countdown.textContent = `${remainingSeconds < 0 ? "+" : ""}${Math.floor(total / 3600)}:${minutes}:${seconds}`;
  countdown.classList.toggle("overdue", remainingSeconds < 0);
}

function isViewInUse() {
  return Boolean(
    findElement("body[aria-busy], #view [aria-busy], #view dialog[open]") ??
      document.activeElement?.matches("#view .log-entry :is(input, select)"),
  );
}

// Another device, a watched camera or the passing of time may have changed the batch.
addBatchObserver({
  getBatchId: () => (view?.isRunning ? findBatchId() : null),
  handlePoll: (batch) => {
    if (!view || isViewInUse()) return;
    const ageMs = Date.now() - view.renderedAt; // negative once the clock has been set back
    if (batch?.digest !== view.digest || ageMs < 0 || ageMs > MAX_VIEW_AGE_MS) renderRoute();
  },
});
routerEvents.addEventListener("page", () => (view = null));
setInterval(renderCountdown, COUNTDOWN_TICK_MS);
