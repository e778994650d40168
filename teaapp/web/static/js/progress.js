// Long work: a queue of files in the browser, or an operation on the server. Both show progress,
// and list their problems.

import { getElement, getText } from "./dom.js";
import { registerHandlers, reportError } from "./events.js";
import { RequestError, fetchData } from "./request.js";

const CONCURRENCY = 3;
const POLL_MS = 150;
const FATAL_STATUSES = [401, 403, 429, 503, 507]; // the remaining items would fail alike

/** @type {Set<AbortController>} */
const activeJobs = new Set();
/** @type {Promise<unknown>} */
let jobQueue = Promise.resolve();

export function hasActiveJobs() {
  return activeJobs.size > 0;
}

/**
 * @param {number | null} fraction From 0 to 1, or null to hide the bar.
 * @param {string} [countText] With it, the work can be cancelled.
 */
export function showProgress(fraction, countText = "") {
  getElement("#progress-bar").hidden = fraction === null;
  getElement("#progress-bar span").textContent = countText;
  getElement("#progress-bar button").hidden = !countText;
  const bar = getElement("#progress-bar progress", HTMLProgressElement);
  if (fraction) bar.value = fraction;
  else bar.removeAttribute("value");
}

/** @param {string[]} lines */
export function appendOutcome(lines, { isProblem = true } = {}) {
  const className = isProblem ? "problem" : "";
  getElement("#outcome").append(
    ...lines.map((textContent) => Object.assign(document.createElement("p"), { textContent, className })),
  );
}

/**
 * Run `processItem` on each item, after any earlier job, and list each RequestError.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item, index: number, signal: AbortSignal) => Promise<unknown>} processItem
 * @param {{concurrency?: number, endFraction?: number, displayedTotal?: number}} [options]
 * @returns {Promise<boolean>} Whether it ran to its end.
 */
export function processItems(items, processItem, options = {}) {
  const { concurrency = CONCURRENCY, endFraction = 1, displayedTotal = items.length } = options;
  const job = new AbortController();
  const entries = items.entries();
  let doneCount = 0;
  const formatCount = () => `${Math.round((displayedTotal * doneCount) / items.length)} / ${displayedTotal}`;

  async function runWorker() {
    for (let next = entries.next(); !next.done && !job.signal.aborted; next = entries.next()) {
      try {
        await processItem(next.value[1], next.value[0], job.signal);
      } catch (error) {
        if (!(error instanceof RequestError)) return reportError(error);
        appendOutcome([error.message]);
        if (FATAL_STATUSES.includes(error.status)) return job.abort();
      }
      doneCount++;
      showProgress((endFraction * doneCount) / items.length, formatCount());
    }
  }

  async function runJob() {
    getElement("#outcome").replaceChildren();
    showProgress(0, formatCount());
    getElement("#progress-bar").scrollIntoView({ block: "nearest" });
    try {
      await Promise.all(Array.from({ length: concurrency }, runWorker));
    } finally {
      activeJobs.delete(job);
      showProgress(null);
    }
    if (doneCount < items.length) appendOutcome([getText("cancelled", formatCount())]);
    return doneCount === items.length;
  }

  activeJobs.add(job);
  const result = jobQueue.then(runJob, runJob);
  jobQueue = result;
  return result;
}

/**
 * Follow an operation on the server to its end, show its outcome, and download any file.
 * @param {Promise<{operation_id: string}>} request The request that starts it.
 * @returns {Promise<boolean>} Whether it succeeded.
 */
export async function followOperation(request, { startFraction = 0 } = {}) {
  getElement("#outcome").replaceChildren();
  showProgress(startFraction);
  getElement("#progress-bar").scrollIntoView({ block: "nearest" });
  try {
    const path = `operations/${(await request).operation_id}`;
    let operation = await fetchData(path);
    while (operation.status === "running") {
      showProgress(startFraction + (1 - startFraction) * operation.progress);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      operation = await fetchData(path);
    }
    getElement("#outcome").innerHTML = operation.html;
    if (operation.download) startDownload(operation.download);
    return operation.status === "succeeded";
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    appendOutcome([error.message]);
    return false;
  } finally {
    showProgress(null);
    getElement("#outcome").scrollIntoView({ block: "nearest" });
  }
}

/** @param {{url: string, name: string}} download */
export function startDownload({ url, name }) {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}

registerHandlers({ actions: { cancelJobs: () => activeJobs.forEach((job) => job.abort()) } });

addEventListener("beforeunload", (event) => {
  if (hasActiveJobs()) event.preventDefault();
});
