// The Data page: imports, exports, backups, tasks, classes and users.

import { findElement, findElements, getElement, getFormValues, getText, showToast, takeFiles } from "../dom.js";
import { registerHandlers } from "../events.js";
import { importFiles } from "../import-files.js";
import { appendOutcome, followOperation } from "../progress.js";
import { fetchData, sendChange } from "../request.js";
import { getRoute, navigate, registerPage, renderRoute, showView } from "../router.js";
import { pollStatus, showFragments } from "../training.js";

/**
 * @param {import("../router.js").Route} _route
 * @param {AbortSignal} signal
 */
async function renderDataPage(_route, signal) {
  await showView((await fetchData("data", { signal })).html, signal);
  showFragments();
}

/** Render the page again, unless the user has left it. */
async function refreshDataPage() {
  if (getRoute().page === "data") await renderRoute();
}

/** @param {File[]} files */
async function importWithFormOptions(files) {
  const form = findElement("#import", HTMLFormElement);
  const { group = "", add_classes, unlabelled } = form ? getFormValues(form) : {};
  await importFiles(files, { group, add_classes: Boolean(add_classes), unlabelled: Boolean(unlabelled) });
  await refreshDataPage();
}

/**
 * Send a change of the classes, close any dialog that `control` is in, and show the result.
 * @param {HTMLElement} control
 * @param {"POST" | "PUT"} method
 * @param {string} path
 * @param {object} body
 */
async function changeClasses(control, method, path, body) {
  await sendChange(method, path, { body });
  control.closest("dialog")?.close();
  pollStatus();
  await refreshDataPage();
}

/** @param {HTMLElement} button */
function openClassDialog(button) {
  const { dialog: dialogId, name = "" } = button.dataset;
  const dialog = getElement(`#${dialogId}`, HTMLDialogElement);
  getElement("form", HTMLFormElement, dialog).reset();
  getElement(".error", HTMLElement, dialog).replaceChildren();
  getElement("h2", HTMLElement, dialog).textContent = button.closest("li")?.querySelector("b")?.textContent ?? name;
  getElement('[name="name"]', HTMLInputElement, dialog).value = name;
  for (const option of findElements("option", HTMLOptionElement, dialog)) {
    option.hidden = ["", name].includes(option.value);
  }
  dialog.showModal();
}

/** @param {HTMLFormElement} form */
async function createTask(form) {
  const { name, classes, ordered } = getFormValues(form);
  const { task } = await sendChange("POST", "tasks", { body: { name, classes, ordered: Boolean(ordered) } });
  await navigate({ task, page: "read" });
}

/** @param {HTMLFormElement} form */
async function renameTask(form) {
  const { task } = await sendChange("PATCH", "tasks", { body: getFormValues(form) });
  form.closest("dialog")?.close();
  await navigate({ task }, { replace: true });
}

/** @param {HTMLFormElement} form */
async function deleteTask(form) {
  form.closest("dialog")?.close();
  const { task } = getRoute();
  if (!(await followOperation(sendChange("DELETE", "tasks")))) return;
  const lines = findElements("#outcome p").map((line) => line.textContent);
  const remaining = findElements("#task option", HTMLOptionElement).find(({ value }) => value !== task);
  if (getRoute().task === task) await navigate({ task: remaining?.value }, { replace: true });
  else await renderRoute({ reloadShell: true });
  appendOutcome(lines, { isProblem: false }); // the new shell has an empty outcome
}

/** @param {HTMLFormElement} form */
async function saveUser(form) {
  const body = getFormValues(form);
  const confirmation = getText("passwordSaved", body.name, getElement("#users"));
  await sendChange("PUT", "users", { body });
  showToast(confirmation);
  await refreshDataPage();
}

/** @param {HTMLInputElement} field */
async function setUserRole({ dataset: { name }, value: role }) {
  const confirmation = getText("roleSaved", name, getElement("#users"));
  try {
    await sendChange("PUT", "users", { body: { name, role } });
    showToast(confirmation);
  } finally {
    await refreshDataPage(); // after a refusal, this shows the stored role again
  }
}

registerPage("data", { render: renderDataPage, addFiles: importWithFormOptions });

registerHandlers({
  actions: {
    downloadBackup: () => followOperation(sendChange("POST", "backups")),
    moveClass: (button) => {
      const { name, position } = button.dataset;
      return changeClasses(button, "PUT", "classes/position", { name, position: Number(position) });
    },
    openAgreementQueue: ({ dataset }) => navigate({ page: "label", queue: dataset.queue }),
    openClassDialog,
    removeUser: ({ dataset }) => sendChange("DELETE", "users", { query: { name: dataset.name } }).then(refreshDataPage),
    restoreClass: (button) => changeClasses(button, "POST", "classes/restorations", { name: button.dataset.name }),
    retireClass: (button) => changeClasses(button, "POST", "classes/retirements", { name: button.dataset.name }),
  },
  changes: {
    importSelection: (input) => importWithFormOptions(takeFiles(input)),
    setUserRole,
  },
  forms: {
    addClass: (form) => changeClasses(form, "POST", "classes", getFormValues(form)),
    createTask,
    deleteTask,
    exportPhotos: (form) => {
      const { format, keep_location } = getFormValues(form);
      return followOperation(sendChange("POST", "exports", { body: { format, keep_location: Boolean(keep_location) } }));
    },
    mergeClass: (form) => changeClasses(form, "POST", "classes/merges", getFormValues(form)),
    renameClass: (form) => changeClasses(form, "PUT", "classes/name", getFormValues(form)),
    renameTask,
    saveUser,
  },
});
