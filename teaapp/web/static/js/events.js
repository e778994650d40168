// Dispatching `data-action` clicks, `data-change` changes and `data-form` submissions.
//
// While a handler's promise is pending, its control is `aria-busy` and ignores further clicks. A
// RequestError that it throws is shown in the form's `.error`, or else as a toast.

import { findElement, showToast } from "./dom.js";
import { RequestError } from "./request.js";

/**
 * @typedef {(control: HTMLElement, event: MouseEvent) => unknown} ActionHandler
 * @typedef {(field: HTMLInputElement) => unknown} ChangeHandler The field may be a `<select>` too.
 * @typedef {(form: HTMLFormElement, submitter: HTMLButtonElement | null) => unknown} FormHandler
 */

/** @type {Record<string, ActionHandler>} */
const actionHandlers = {};
/** @type {Record<string, ChangeHandler>} */
const changeHandlers = {};
/** @type {Record<string, FormHandler>} */
const formHandlers = {};

/**
 * @param {{actions?: Record<string, ActionHandler>, changes?: Record<string, ChangeHandler>,
 *   forms?: Record<string, FormHandler>}} handlers By the value of the `data-` attribute.
 */
export function registerHandlers({ actions = {}, changes = {}, forms = {} }) {
  addHandlers(actionHandlers, actions);
  addHandlers(changeHandlers, changes);
  addHandlers(formHandlers, forms);
}

/**
 * @template Handler
 * @param {Record<string, Handler>} registry
 * @param {Record<string, Handler>} handlers
 */
function addHandlers(registry, handlers) {
  for (const [name, handler] of Object.entries(handlers)) {
    if (name in registry) throw new Error(`The handler ${name} is registered twice`);
    registry[name] = handler;
  }
}

/**
 * Show a RequestError, ignore an abort, and rethrow anything else.
 * @param {unknown} error
 * @param {HTMLElement | null} [output] Where to show it; by default a toast.
 */
export function reportError(error, output = null) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  if (!(error instanceof RequestError)) throw error;
  if (output?.isConnected) output.textContent = error.message;
  else showToast(error.message, { isError: true });
}

/**
 * @param {HTMLElement} control
 * @param {() => unknown} handler
 * @param {HTMLElement | null} [errorOutput]
 */
async function runHandler(control, handler, errorOutput = null) {
  control.ariaBusy = "true";
  errorOutput?.replaceChildren();
  try {
    await handler();
  } catch (error) {
    reportError(error, errorOutput);
  } finally {
    control.ariaBusy = null;
  }
}

// The second click of a double click may land on whatever has replaced the first one's target, or
// submit a form twice. Only a control marked `data-repeatable` takes it.
document.addEventListener(
  "click",
  (event) => {
    const control = event.target instanceof Element && event.target.closest("button, [data-action]");
    if (!control || (event.detail < 2 && !control.ariaBusy) || control.matches("[data-repeatable]")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

document.addEventListener("click", (event) => {
  const control = event.target instanceof Element && event.target.closest("[data-action]");
  if (!(control instanceof HTMLElement)) return;
  const { action = "", confirm: question } = control.dataset;
  if (!question || confirm(question)) runHandler(control, () => actionHandlers[action](control, event));
});

document.addEventListener("change", (event) => {
  const field = /** @type {HTMLInputElement} */ (event.target);
  const name = field.closest("[data-change]")?.getAttribute("data-change");
  if (name) runHandler(field, () => changeHandlers[name](field));
});

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const submitter = /** @type {HTMLButtonElement | null} */ (event.submitter);
  const name = form.dataset.form;
  event.preventDefault();
  if (!name || form.ariaBusy) return;
  runHandler(form, () => formHandlers[name](form, submitter), findElement(".error", HTMLElement, form));
});
