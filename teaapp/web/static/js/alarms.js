// Polling the running batches' alarms, and sounding them on every page. An alarm that has been
// received sounds at its time even if the server is down by then.

import { enableSound, isSoundEnabled, playAlarmTone, playTestTone } from "./alarm-sound.js";
import { findElement, getElement, getText } from "./dom.js";
import { registerHandlers } from "./events.js";
import { getPreferenceRecord, updatePreferenceRecord } from "./preference-records.js";
import { RequestError, createSignalFactory, fetchData } from "./request.js";
import { getRoute, routerEvents } from "./router.js";
import { addWakeLockCondition, isWakeLockRefused } from "./wake-lock.js";

const POLL_MS = 10000;
const TICK_MS = 500;
const CONNECTION_TIMEOUT_MS = 60000;
const SNOOZE_MS = 600000;
const DISMISSED = 1e15; // a snooze time that never ends
const MAX_POLLED_BATCHES = 20;
const CONNECTION_LOST = "lost";
const REPEATING_KINDS = ["silence", "overdone", "error", CONNECTION_LOST];

/**
 * @typedef {{key: string, kind: string, text: string}} AlarmText
 * @typedef {AlarmText & {dueAt: number}} Alarm
 * @typedef {object} BatchAlarms One running batch in the response of `api/alarms`.
 * @property {(AlarmText & {due_in_seconds: number})[]} alarms
 * @property {string} digest
 * @property {boolean} expects_camera
 * @typedef {object} BatchObserver
 * @property {() => number | null} getBatchId The batch to poll, even if its alarms are off.
 * @property {(batch: BatchAlarms | undefined) => unknown} handlePoll Undefined if it has ended.
 */

/** @type {Record<string, boolean>} By batch id: whether its alarms are on in this tab. */
const subscriptions = getPreferenceRecord("following");
/** @type {Record<string, number>} By alarm key. */
const snoozedUntil = {};
/** @type {BatchObserver[]} */
const observers = [];
const createPollSignal = createSignalFactory();
/** @type {Alarm[]} */
let alarms = [];
let pollTimer = 0;

/** @param {BatchObserver} observer */
export function addBatchObserver(observer) {
  observers.push(observer);
}

/**
 * Return whether the batch's alarms are on, or undefined if that has never been set.
 * @param {number} batchId
 * @returns {boolean | undefined}
 */
export function getAlarmsEnabled(batchId) {
  return subscriptions[batchId];
}

/**
 * @param {number} batchId
 * @param {boolean} isEnabled
 */
export function setAlarmsEnabled(batchId, isEnabled) {
  subscriptions[batchId] = isEnabled;
  updatePreferenceRecord("following", { [batchId]: isEnabled });
  if (!hasSubscriptions()) alarms = [];
  pollAlarms();
}

/** Poll now, and then at intervals. Call it after any change to a batch. */
export async function pollAlarms() {
  // The next poll is scheduled first, since this one's retries last as long as an outage.
  clearTimeout(pollTimer);
  pollTimer = setTimeout(pollAlarms, POLL_MS);
  const signal = createPollSignal();
  const observedIds = observers.map((observer) => observer.getBatchId());
  const uniqueIds = new Set([...getSubscribedIds(), ...observedIds.filter((id) => id !== null)]);
  const batchIds = [...uniqueIds].slice(-MAX_POLLED_BATCHES);
  const batches = batchIds.length ? await fetchAlarms(batchIds, signal) : null;
  if (!batches) return;
  alarms = getSubscribedIds()
    .flatMap((id) => batches[id]?.alarms ?? [])
    .map((alarm) => ({ ...alarm, dueAt: Date.now() + 1000 * alarm.due_in_seconds }));
  for (const endedId of batchIds.filter((id) => !batches[id])) {
    delete subscriptions[endedId];
    updatePreferenceRecord("following", { [endedId]: undefined });
  }
  for (const [index, observer] of observers.entries()) {
    const batchId = observedIds[index];
    if (batchId !== null && batchId === observer.getBatchId()) observer.handlePoll(batches[batchId]);
  }
}

/**
 * Return the alarms by batch id, or null on failure. An alarm for the lost connection is scheduled
 * first, and only a successful poll removes it: without polls, other alarms would be missed.
 * @param {number[]} batchIds
 * @param {AbortSignal} signal
 * @returns {Promise<Record<string, BatchAlarms | undefined> | null>}
 */
async function fetchAlarms(batchIds, signal) {
  let connectionAlarm = alarms.find(({ kind }) => kind === CONNECTION_LOST);
  if (!connectionAlarm && hasSubscriptions()) {
    const dueAt = Date.now() + CONNECTION_TIMEOUT_MS;
    connectionAlarm = { key: CONNECTION_LOST, kind: CONNECTION_LOST, text: "", dueAt };
    alarms.push(connectionAlarm);
  }
  try {
    return (await fetchData("alarms", { query: { batch: batchIds }, signal })).batches;
  } catch (error) {
    if (signal.aborted) return null;
    if (!(error instanceof RequestError)) throw error;
    if (connectionAlarm) connectionAlarm.text = error.message;
    return null;
  }
}

function getSubscribedIds() {
  return Object.keys(subscriptions)
    .filter((id) => subscriptions[id])
    .map(Number);
}

function hasSubscriptions() {
  return getSubscribedIds().length > 0;
}

function listDueAlarms() {
  const dueAlarms = alarms.filter(({ dueAt }) => dueAt <= Date.now());
  const otherTabs = dueAlarms.length ? getPreferenceRecord("quiet") : {};
  return dueAlarms.filter(({ key }) => !isSnoozed(snoozedUntil[key]) && !isSnoozed(otherTabs[key]));
}

/**
 * A snooze that ends more than `SNOOZE_MS` from now began before the clock was set back.
 * @param {number} until
 */
function isSnoozed(until) {
  return until === DISMISSED || (until > Date.now() && until <= Date.now() + SNOOZE_MS);
}

/** @param {Alarm[]} dueAlarms */
function snoozeAlarms(dueAlarms) {
  for (const { key, kind } of dueAlarms) {
    snoozedUntil[key] = REPEATING_KINDS.includes(kind) ? Date.now() + SNOOZE_MS : DISMISSED;
    updatePreferenceRecord("quiet", { [key]: snoozedUntil[key] });
  }
}

function renderAlarms() {
  const dialog = findElement("#alarm", HTMLDialogElement);
  if (!dialog) return;
  getElement("#sound-notice").hidden = !hasSubscriptions() || isSoundEnabled();
  getElement("#wake-lock-notice").hidden = !hasSubscriptions() || !isWakeLockRefused();
  if (!dialog.open && dialog.onclose) return; // dismissed, and its "close" event is still queued
  const dueAlarms = listDueAlarms();
  if (!dueAlarms.length) {
    dialog.onclose = null;
    return dialog.close();
  }
  dialog.onclose = () => {
    dialog.onclose = null;
    snoozeAlarms(dueAlarms);
  };
  const text = dueAlarms.map((alarm) => alarm.text || getText("connectionLost", "", dialog)).join("\n\n");
  const output = getElement("#alarm-text");
  if (output.textContent !== text) output.textContent = text; // a screen reader repeats each change
  if (!dialog.open) dialog.showModal();
  playAlarmTone();
}

for (const eventName of ["click", "keydown"]) {
  document.addEventListener(eventName, () => {
    if (hasSubscriptions() || getRoute().page === "batch") enableSound();
  });
}
registerHandlers({ actions: { enableAlarmSound: playTestTone } });
addWakeLockCondition(hasSubscriptions);
routerEvents.addEventListener("shell", pollAlarms);
setInterval(renderAlarms, TICK_MS);
