// A batch's log: its steps and stage marks, corrections to them, and the labels that marks propose.

import { findElement, findElements, getElement, getFormValues } from "../dom.js";
import { registerHandlers } from "../events.js";
import { updatePreferenceRecord } from "../preference-records.js";
import { getLabeller } from "../shell.js";
import { pollStatus } from "../training.js";
import { changeBatch } from "./batch-view.js";

const DOUBLE_TAP_MS = 700;

let lastStepTapAt = -Infinity;

/**
 * On a fast network, a second tap would land on the next step's button.
 * @param {HTMLElement} button Its `value` is the step's index.
 */
async function logBatchStep(button) {
  if (performance.now() - lastStepTapAt < DOUBLE_TAP_MS) return;
  lastStepTapAt = performance.now();
  await changeBatch("PUT", `steps/${button.getAttribute("value")}`, { labeller: getLabeller() });
}

/** @param {HTMLElement} button Its `value` is the id of the stage's mark, if there is one. */
async function toggleStageMark(button) {
  const eventId = button.getAttribute("value");
  if (eventId) return changeBatch("DELETE", `events/${eventId}`);
  await changeBatch("POST", "marks", { stage: button.dataset.stage, labeller: getLabeller() });
  findElement("#proposals")?.scrollIntoView({ block: "nearest" });
}

/** @param {HTMLFormElement} form */
function insertBatchEvent(form) {
  const { kind, time } = getFormValues(form);
  const { stage } = getElement("option:checked", HTMLElement, form).dataset;
  return changeBatch("POST", "events", { kind, stage, occurred_at: time, labeller: getLabeller() });
}

/** @param {HTMLFormElement} form */
async function confirmLabelProposals(form) {
  await changeBatch("POST", "labels", {
    confirmed: groupPhotoIdsByLabel(findElements("input:checked", HTMLInputElement, form)),
    declined: groupPhotoIdsByLabel(findElements("input:not(:checked)", HTMLInputElement, form)),
    labeller: getLabeller(),
  });
  pollStatus();
}

/** @param {HTMLInputElement[]} checkboxes */
function groupPhotoIdsByLabel(checkboxes) {
  /** @type {Record<string, number[]>} */
  const photoIds = Object.create(null); // a class may be called "constructor"
  for (const { dataset, value } of checkboxes) (photoIds[dataset.label ?? ""] ??= []).push(Number(value));
  return photoIds;
}

registerHandlers({
  actions: {
    logBatchStep,
    toggleStageMark,
    deleteBatchEvent: ({ dataset }) => changeBatch("DELETE", `events/${dataset.event}`),
    restoreBatchEvent: ({ dataset }) => changeBatch("POST", `events/${dataset.event}/restore`),
  },
  changes: {
    toggleLabelProposal: ({ value, checked }) => updatePreferenceRecord("unticked", { [value]: !checked }),
  },
  forms: {
    insertBatchEvent,
    confirmLabelProposals,
    moveBatchEvent: (form) =>
      changeBatch("PATCH", `events/${form.dataset.event}`, { occurred_at: getFormValues(form).time }),
  },
});
