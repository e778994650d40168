// The Batch page: choosing a batch, its photos, watch mode, and its end.

import "./batch-details.js";
import "./batch-log.js";
import { playTestTone } from "../alarm-sound.js";
import { getAlarmsEnabled, pollAlarms, setAlarmsEnabled } from "../alarms.js";
import { uploadBatchPhoto } from "../batch-photos.js";
import { findElement, getFormValues } from "../dom.js";
import { registerHandlers } from "../events.js";
import { appendOutcome, processItems, startDownload } from "../progress.js";
import { sendChange } from "../request.js";
import { getRoute, navigate, registerPage } from "../router.js";
import { startWatch } from "../watch.js";
import {
  changeBatch,
  findBatchId,
  getBatchId,
  openBatch,
  refreshBatch,
  renderAlarmsToggle,
  renderBatch,
} from "./batch-view.js";

/** @param {File[]} files */
async function addFiles(files) {
  const batchId = findBatchId();
  if (batchId === null) return findElement("#new-batch", HTMLDialogElement)?.showModal();
  await processItems(files, async (file, _index, signal) =>
    appendOutcome(await uploadBatchPhoto(batchId, file, signal), { isProblem: false }),
  );
  await refreshBatch();
}

/** @param {HTMLFormElement} form */
async function submitWatchForm(form) {
  const { minutes, directory } = getFormValues(form);
  await startWatch(getBatchId(), Number(minutes), directory.trim());
  form.closest("dialog")?.close();
  await refreshBatch();
}

/** @param {HTMLElement} button */
async function resumeWatch({ dataset }) {
  await startWatch(getBatchId(), Number(dataset.minutes));
  await refreshBatch();
}

function toggleBatchAlarms() {
  const isEnabled = !getAlarmsEnabled(getBatchId());
  setAlarmsEnabled(getBatchId(), isEnabled);
  renderAlarmsToggle();
  if (isEnabled) playTestTone();
}

/** @param {HTMLElement} button */
async function downloadBatchReport({ dataset }) {
  const body = { format: dataset.format, earlier: getRoute().earlier };
  startDownload(await sendChange("POST", `batches/${getBatchId()}/reports`, { body }));
}

async function deleteBatch() {
  const batchId = getBatchId();
  await sendChange("DELETE", `batches/${batchId}`);
  pollAlarms();
  if (findBatchId() === batchId) await openBatch(null, { replace: true });
}

registerPage("batch", { render: renderBatch, addFiles, rememberedParameters: ["batch"] });

registerHandlers({
  actions: {
    openBatch: ({ dataset }) => openBatch(dataset.batch ?? null),
    endBatch: () => changeBatch("PUT", "end"),
    reopenBatch: () => changeBatch("DELETE", "end"),
    deleteBatch,
    downloadBatchReport,
    labelBatchPhoto: ({ dataset }) => navigate({ page: "label", queue: "chosen", photos: dataset.photo }),
    removeBatchPhoto: ({ dataset }) => changeBatch("DELETE", `photos/${dataset.photo}`),
    showMoreBatchPhotos: ({ dataset }) => navigate({ limit: dataset.limit }, { replace: true }),
    resumeWatch,
    stopWatch: () => changeBatch("DELETE", "watch"),
    toggleBatchAlarms,
  },
  changes: {
    selectBatch: ({ value }) => openBatch(value),
    selectEarlierBatch: ({ value }) => navigate({ earlier: value }, { replace: true }),
  },
  forms: { startWatch: submitWatchForm },
});
