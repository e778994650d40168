// The Models page. Its route's `version` is the one shown, and `other` the one compared with it.

import { findElement, getElement } from "../dom.js";
import { registerHandlers, reportError } from "../events.js";
import { drawFigures } from "../plots.js";
import { followOperation } from "../progress.js";
import { createSignalFactory, fetchData, sendChange } from "../request.js";
import { getRoute, navigate, registerPage, renderRoute, showView } from "../router.js";
import { pollStatus, showFragments, trainingEvents } from "../training.js";

/**
 * @typedef {object} ModelsPage The response of `api/models`.
 * @property {string} html
 * @property {Record<string, import("../plots.js").Figure>} figures
 * @property {string | null} version
 * @property {string[]} classes Of the confusion matrix's rows and columns.
 */

const createLossSignal = createSignalFactory();
/** @type {string | null} */
let shownVersion = null;

/**
 * @param {import("../router.js").Route} route
 * @param {AbortSignal} signal
 */
async function renderModelsPage({ version, other }, signal) {
  /** @type {ModelsPage} */
  const page = await fetchData("models", { query: { version, other }, signal });
  const typedRepository = findElement("#repository", HTMLInputElement)?.value ?? "";
  await showView(page.html, signal);
  shownVersion = page.version;
  getElement("#repository", HTMLInputElement).value = typedRepository;
  showFragments();
  drawPlots(page, signal).catch(reportError); // the rest is usable while Plotly loads
}

/**
 * @param {ModelsPage} page
 * @param {AbortSignal} signal
 */
async function drawPlots({ figures, version, classes }, signal) {
  await drawFigures(figures);
  signal.throwIfAborted();
  /** @param {{points: {x: number, y: number}[]}} event */
  const openCell = ({ points: [{ x, y }] }) => navigate({ page: "photos", version, truth: classes[y], answer: classes[x] });
  /** @type {any} Plotly adds `on` to the element. */
  const confusionPlot = findElement("#confusion");
  confusionPlot?.on("plotly_click", openCell);
  await drawLossCurve();
}

async function drawLossCurve() {
  const { figure } = await fetchData("fine-tune/loss-curve", { signal: createLossSignal() });
  const plot = findElement("#loss");
  if (!plot) return;
  plot.hidden = !figure;
  if (figure) await drawFigures({ loss: figure });
}

function isModelsPageOpen() {
  return getRoute().page === "models";
}

async function showActiveVersion() {
  await pollStatus();
  if (isModelsPageOpen()) await navigate({ version: null, other: null }, { replace: true });
}

/** @param {HTMLElement} button Without `data-version`, it shows the active version. */
async function showVersion({ dataset: { version } }) {
  await navigate({ version, other: null });
  findElement(".version")?.scrollIntoView({ block: "nearest" });
}

/** @param {HTMLElement} button */
async function compareVersion({ dataset: { version } }) {
  await navigate({ version: shownVersion, other: version === getRoute().other ? null : version });
  findElement("#comparison")?.scrollIntoView({ block: "nearest" });
}

/** @param {HTMLElement} button */
async function activateVersion({ dataset: { version } }) {
  await sendChange("PUT", "models/active", { body: { version } });
  await showActiveVersion();
}

/** @param {HTMLElement} button */
function exportVersion({ dataset: { version } }) {
  return followOperation(sendChange("POST", "models/exports", { body: { version } }));
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLButtonElement | null} submitter
 */
async function transferModel(form, submitter) {
  const repository = getElement("#repository", HTMLInputElement).value;
  if (submitter?.value === "push") {
    const body = { repository, version: shownVersion, public: new FormData(form).has("public") };
    await followOperation(sendChange("POST", "models/hub-pushes", { body }));
  } else if (await followOperation(sendChange("POST", "models/hub-pulls", { body: { repository } }))) {
    await showActiveVersion();
  }
}

async function startFineTune() {
  const architecture = getElement("#architecture", HTMLSelectElement).value;
  await sendChange("POST", "fine-tune", { body: { architecture } });
  await pollStatus();
}

async function cancelFineTune() {
  await sendChange("DELETE", "fine-tune");
  await pollStatus();
}

for (const type of ["model", "idle"]) trainingEvents.addEventListener(type, () => isModelsPageOpen() && renderRoute());
trainingEvents.addEventListener("progress", () => isModelsPageOpen() && drawLossCurve().catch(reportError));

registerHandlers({
  actions: { showVersion, compareVersion, activateVersion, exportVersion, startFineTune, cancelFineTune },
  forms: { transferModel },
});
registerPage("models", { render: renderModelsPage });
