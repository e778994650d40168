// The address holds what is shown: `?task=stage&page=batch&batch=3`. Pages change it through
// `navigate`, and render from it, so that reload, Back and a shared link all work alike.

import { findElement, findElements, getElement, replaceHtml } from "./dom.js";
import { reportError } from "./events.js";
import { getPreference, setPreference } from "./preferences.js";
import { RequestError, createSignalFactory, fetchData } from "./request.js";

/**
 * @typedef {Record<string, string | undefined>} Route `task`, `page`, and the page's own parameters.
 * @typedef {Record<string, string | number | boolean | null | undefined>} RouteChanges
 * @typedef {object} Page
 * @property {(route: Route, signal: AbortSignal) => unknown} render
 * @property {(files: File[]) => unknown} [addFiles] Takes dropped, pasted and captured files.
 * @property {string[]} [rememberedParameters] Restored when the page's tab is opened again.
 */

const DEFAULT_PAGE = "read";
/** @type {Record<string, Page>} */
const pages = {};
const createRenderSignal = createSignalFactory();
/** What the shell and the view were last rendered for. */
const rendered = { shell: "", page: "" };

/** Dispatches "shell" after the header and Read are rendered anew, and "page" before each page. */
export const routerEvents = new EventTarget();

/**
 * @param {string} name
 * @param {Page} page
 */
export function registerPage(name, page) {
  pages[name] = page;
}

/** @returns {Route} */
export function getRoute() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

/** @returns {Page | undefined} */
export function getCurrentPage() {
  return pages[rendered.page];
}

/**
 * Change the address without rendering. Null or false removes a parameter.
 * @param {RouteChanges} changes
 */
export function replaceRoute(changes) {
  history.replaceState(null, "", formatRoute({ ...getRoute(), ...changes }));
  const route = getRoute();
  const names = pages[route.page ?? ""]?.rememberedParameters;
  if (names) setPreference(getRouteKey(route), JSON.stringify(route, names));
}

/**
 * Go to the current route with `changes`. A new `task` or `page` drops the old page's parameters.
 * @param {RouteChanges} changes
 */
export function navigate(changes, { replace = false } = {}) {
  const route = getRoute();
  const task = String(changes.task ?? route.task);
  const page = String(changes.page ?? route.page);
  const isSamePage = task === route.task && page === route.page;
  const remembered = JSON.parse(getPreference(getRouteKey({ task, page })) ?? "{}");
  const address = formatRoute({ task, page, ...(isSamePage ? route : remembered), ...changes });
  history[replace || address === location.search ? "replaceState" : "pushState"](null, "", address);
  return renderRoute();
}

/** Render the current route again, as after a change on the server. */
export async function renderRoute({ reloadShell = false } = {}) {
  const signal = createRenderSignal();
  document.body.ariaBusy = "true";
  try {
    await renderShell(reloadShell, signal);
    await renderPage(signal);
  } catch (error) {
    if (!(error instanceof RequestError)) return reportError(error);
    showPageError(error.message);
  } finally {
    if (!signal.aborted) document.body.ariaBusy = null;
  }
}

/**
 * Fill the view with `html`, once no dialog in it is open: someone may be typing there.
 * @param {string} html
 * @param {AbortSignal} signal
 */
export async function showView(html, signal) {
  const dialog = findElement("#view dialog[open]");
  if (dialog) await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  signal.throwIfAborted();
  replaceHtml(getElement("#view"), html);
}

/** @param {Route} route */
function getRouteKey({ task, page }) {
  return `route.${page}.${task}`;
}

/** @param {RouteChanges} route */
function formatRoute(route) {
  const entries = Object.entries(route).filter(([, value]) => (value ?? false) !== false);
  return `?${new URLSearchParams(entries.map(([name, value]) => [name, String(value)]))}`;
}

/**
 * @param {boolean} force
 * @param {AbortSignal} signal
 */
async function renderShell(force, signal) {
  const task = getRoute().task ?? getPreference("task");
  const language = document.documentElement.lang;
  if (force || rendered.shell !== JSON.stringify([task, language])) {
    const shell = await fetchData("shell", { query: { task }, signal });
    getElement("#teaapp").innerHTML = shell.html;
    Object.assign(document.body.dataset, getElement(".tea").dataset);
    Object.assign(rendered, { shell: JSON.stringify([shell.task, language]), page: "" });
    setPreference("task", shell.task);
    routerEvents.dispatchEvent(new CustomEvent("shell", { detail: shell }));
  }
  replaceRoute({ task: document.body.dataset.taskName });
}

/** @param {AbortSignal} signal */
async function renderPage(signal) {
  const tabs = findElements("#pages [data-page]");
  const page = tabs.find(({ dataset }) => dataset.page === getRoute().page)?.dataset.page ?? DEFAULT_PAGE;
  replaceRoute({ page });
  if (page !== rendered.page) {
    rendered.page = document.body.dataset.pageName = page;
    for (const tab of tabs) tab.ariaCurrent = tab.dataset.page === page ? "page" : null;
    for (const dialog of findElements("dialog[open]:not(#alarm)", HTMLDialogElement)) dialog.close();
    getElement("#view").replaceChildren();
    getElement("#outcome").replaceChildren();
    routerEvents.dispatchEvent(new Event("page"));
  }
  await pages[page].render(getRoute(), signal);
}

/** @param {string} message */
function showPageError(message) {
  const content = /** @type {DocumentFragment} */ (
    getElement("#page-error", HTMLTemplateElement).content.cloneNode(true)
  );
  getElement("p", HTMLElement, content).textContent = message;
  (findElement("#view") ?? getElement("#teaapp")).replaceChildren(content);
}

addEventListener("popstate", () => renderRoute());
