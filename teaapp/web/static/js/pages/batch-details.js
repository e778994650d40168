// The dialogs that start a batch and edit it.

import { findElement, findElements, getFormValues } from "../dom.js";
import { registerHandlers } from "../events.js";
import { sendChange } from "../request.js";
import { getRoute } from "../router.js";
import { getBatchId, openBatch, refreshBatch } from "./batch-view.js";

const MIN_ROUND_COUNT = 2;

/** @param {HTMLFormElement} form */
async function createBatch(form) {
  const details = readDetails(form);
  const utcOffsetMinutes = -new Date(details.started_at ?? Date.now()).getTimezoneOffset();
  const { task } = getRoute();
  const response = await sendChange("POST", "batches", { body: { ...details, utc_offset_minutes: utcOffsetMinutes } });
  form.closest("dialog")?.close();
  if (getRoute().task === task) await openBatch(response.batch_id);
}

/** @param {HTMLFormElement} form */
async function updateBatch(form) {
  const body = { ...readDetails(form), ended_at: readChangedTime(form, "end") };
  await sendChange("PUT", `batches/${getBatchId()}`, { body });
  form.closest("dialog")?.close();
  await refreshBatch();
}

/** @param {HTMLFormElement} form */
function readDetails(form) {
  const { batchName, cultivar, notes } = getFormValues(form);
  const rounds = listRounds(form).map((round) =>
    findElements("input", HTMLInputElement, round).map((input) => input.valueAsNumber),
  );
  const schedule = rounds.length ? rounds : null;
  return { name: batchName, cultivar, notes, schedule, started_at: readChangedTime(form, "start") };
}

/**
 * Return null for an unchanged time: the field has no seconds, so sending it would round the time.
 * @param {HTMLFormElement} form
 * @param {string} name
 */
function readChangedTime(form, name) {
  const input = findElement(`[name="${name}"]`, HTMLInputElement, form);
  return input?.value && input.value !== input.defaultValue ? input.value : null;
}

/** @param {HTMLElement} element The form, or a control in it. */
function listRounds(element) {
  return findElements("[data-round]", HTMLElement, element.closest("form") ?? element);
}

registerHandlers({
  actions: {
    addShakeRound: (button) => {
      const lastRound = listRounds(button).at(-1);
      lastRound?.after(lastRound.cloneNode(true));
    },
    removeShakeRound: (button) => {
      if (listRounds(button).length > MIN_ROUND_COUNT) button.closest("[data-round]")?.remove();
    },
  },
  forms: { createBatch, updateBatch },
});
