// Typed element lookup, and small DOM utilities that every page uses.

/**
 * Return the first match of `selector`, which must exist and be of `type`.
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {new () => T} [type]
 * @param {ParentNode} [parent]
 * @returns {T}
 */
export function getElement(selector, type, parent = document) {
  const element = findElement(selector, type, parent);
  if (!element) throw new Error(`No ${type?.name ?? "element"} matches ${selector}`);
  return element;
}

/**
 * Return the first match of `selector` that is of `type`, or null.
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {new () => T} [type]
 * @param {ParentNode} [parent]
 * @returns {T | null}
 */
export function findElement(selector, type, parent = document) {
  return findElements(selector, type, parent)[0] ?? null;
}

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {new () => T} [type]
 * @param {ParentNode} [parent]
 * @returns {T[]}
 */
export function findElements(selector, type, parent = document) {
  const elements = [...parent.querySelectorAll(selector)];
  return /** @type {T[]} */ (elements.filter((element) => element instanceof (type ?? HTMLElement)));
}

/**
 * Return the translated sentence in a `data-` attribute, with `value` in place of its "#".
 * @param {string} name A key of the dataset of `element`, by default the body.
 * @param {string | number} [value]
 * @param {HTMLElement} [element]
 */
export function getText(name, value = "", element = document.body) {
  return (element.dataset[name] ?? "").replace("#", () => String(value));
}

/**
 * Return a form's text fields by name. An unticked checkbox is absent.
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export function getFormValues(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}

/**
 * Return the chosen files and clear `input`, so that the same file can be chosen again.
 * @param {HTMLInputElement} input
 */
export function takeFiles(input) {
  const files = [...(input.files ?? [])];
  input.value = "";
  return files;
}

/** Fill each empty `<time>` in the reader's time zone and language. */
export function formatTimes() {
  for (const time of findElements("time:empty", HTMLTimeElement)) {
    time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, {
      dateStyle: "medium",
      timeStyle: "short",
    });
  }
}

/**
 * Replace the content of `container`, and keep its open `<details data-keep>` and the focus.
 * @param {HTMLElement} container
 * @param {string} html Rendered by the server, which escapes users' text.
 * @param {string} [fallbackSelector] Gets the focus if the focused control has no counterpart.
 */
export function replaceHtml(container, html, fallbackSelector = "[data-focus-fallback]") {
  const focused = document.activeElement;
  const openIds = findElements("[data-keep][open]", HTMLElement, container).map(({ id }) => id);
  container.innerHTML = html;
  for (const id of openIds) document.getElementById(id)?.setAttribute("open", "");
  formatTimes();
  if (!focused || focused.isConnected) return;
  const selector = focused
    .getAttributeNames()
    .filter((name) => name === "id" || name.startsWith("data-"))
    .map((name) => `[${name}="${CSS.escape(focused.getAttribute(name) ?? "")}"]`)
    .join("");
  const counterpart = selector ? findElement(selector, HTMLElement, container) : null;
  (counterpart ?? findElement(fallbackSelector, HTMLElement, container))?.focus({ preventScroll: true });
}

const TOAST_MS = 4000;
const ERROR_TOAST_MS = 10000;
let toastTimer = 0;

/** @param {string} text */
export function showToast(text, { isError = false } = {}) {
  const toast = getElement("#toast");
  toast.textContent = text;
  toast.className = isError ? "error" : "";
  toast.hidePopover();
  toast.showPopover(); // puts it above any open dialog
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.hidePopover(), isError ? ERROR_TOAST_MS : TOAST_MS);
}
