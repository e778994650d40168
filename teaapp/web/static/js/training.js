// Polling the worker's progress, and telling the pages when a new model is in use.

import { findElements, replaceHtml } from "./dom.js";
import { RequestError, createSignalFactory, fetchData } from "./request.js";
import { routerEvents } from "./router.js";

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 3000;

/**
 * @typedef {object} Status The response of `api/status`.
 * @property {string | null} model_version
 * @property {boolean} is_busy
 * @property {boolean} is_fine_tuning
 * @property {Record<string, string>} fragments HTML for the elements with that `data-fragment`.
 */

/** Dispatches "model" for a new model, "idle" when the runs end, and "progress" in a fine-tune. */
export const trainingEvents = new EventTarget();
const createPollSignal = createSignalFactory();
/** @type {WeakMap<HTMLElement, string>} */
const shownFragments = new WeakMap();
/** @type {Status | null} */
let lastStatus = null;
let pollTimer = 0;

/** Poll now, and then at intervals. Call it after anything that may have queued a run. */
export async function pollStatus() {
  clearTimeout(pollTimer);
  const signal = createPollSignal();
  try {
    handleStatus(await fetchData("status", { signal }));
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof RequestError)) throw error;
  }
  pollTimer = setTimeout(pollStatus, lastStatus?.is_busy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

/** Fill each `data-fragment` element from the last status. Call it after rendering a new one. */
export function showFragments() {
  for (const container of findElements("[data-fragment]")) {
    const html = lastStatus?.fragments[container.dataset.fragment ?? ""] ?? "";
    if (shownFragments.get(container) !== html) replaceHtml(container, html);
    shownFragments.set(container, html);
  }
}

/** @param {Status} status */
function handleStatus(status) {
  const previous = lastStatus;
  lastStatus = status;
  showFragments();
  if (!previous) return;
  if (status.model_version !== previous.model_version) trainingEvents.dispatchEvent(new Event("model"));
  else if (previous.is_busy && !status.is_busy) trainingEvents.dispatchEvent(new Event("idle"));
  else if (status.is_fine_tuning) trainingEvents.dispatchEvent(new Event("progress"));
}

routerEvents.addEventListener("shell", () => (lastStatus = null));
routerEvents.addEventListener("page", pollStatus);
