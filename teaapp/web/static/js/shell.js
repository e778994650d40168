// The header and the other controls that every page shares.

import { retryNow } from "./connection.js";
import { getElement, takeFiles } from "./dom.js";
import { registerHandlers, reportError } from "./events.js";
import { getPreference, setPreference } from "./preferences.js";
import { getCurrentPage, navigate, renderRoute, routerEvents } from "./router.js";

/**
 * @typedef {object} Shell The response of `api/shell`.
 * @property {string} task
 * @property {number} max_photo_bytes
 * @property {number} max_upload_bytes
 */

/** @type {Shell} */
let shell;

export function getShell() {
  return shell;
}

export function getLabeller() {
  return getElement("#labeller", HTMLInputElement).value.trim();
}

/**
 * Hand `files` to the current page, if it takes any.
 * @param {File[]} files
 */
export async function addFilesToPage(files) {
  try {
    if (files.length) await getCurrentPage()?.addFiles?.(files);
  } catch (error) {
    reportError(error);
  }
}

/**
 * @param {Event} event
 * @param {DataTransfer | null} transfer
 */
function handleFileTransfer(event, transfer) {
  if (!transfer?.files.length) return;
  event.preventDefault();
  addFilesToPage([...transfer.files]);
}

routerEvents.addEventListener("shell", (event) => {
  shell = /** @type {CustomEvent<Shell>} */ (event).detail;
  const labellerField = getElement("#labeller", HTMLInputElement);
  labellerField.value ||= getPreference("labeller") ?? "";
  labellerField.addEventListener("input", () => setPreference("labeller", labellerField.value));
});

registerHandlers({
  actions: {
    openPage: ({ dataset }) => navigate({ page: dataset.page }),
    reloadPage: () => renderRoute(),
    retryNow,
    setLanguage: ({ dataset: { language = "en" } }) => {
      setPreference("language", (document.documentElement.lang = language));
      return renderRoute();
    },
    openDialog: ({ dataset }) => getElement(`#${dataset.dialog}`, HTMLDialogElement).showModal(),
    closeDialog: (control) => control.closest("dialog")?.close(),
    chooseFiles: ({ dataset }) => getElement(dataset.input ?? "#files").click(),
    signOut: async () => {
      if (await fetch("logout", { method: "POST" }).catch(() => null)) location.reload();
    },
  },
  changes: {
    task: ({ value }) => navigate({ task: value }),
    files: (input) => addFilesToPage(takeFiles(input)),
  },
});

document.addEventListener("paste", (event) => handleFileTransfer(event, event.clipboardData));
document.addEventListener("drop", (event) => handleFileTransfer(event, event.dataTransfer));
document.addEventListener("dragover", (event) => event.preventDefault());
// An image dragged within the page would be dropped as a new photo.
document.addEventListener("dragstart", (event) => event.preventDefault());
