// Watch mode: this tab's camera takes a photo for a batch at intervals, whichever page is shown.

import { playTestTone } from "./alarm-sound.js";
import { addBatchObserver, pollAlarms, setAlarmsEnabled } from "./alarms.js";
import { uploadBatchPhoto } from "./batch-photos.js";
import { captureFrame, closeCamera, getCameraRefusedText, openCamera } from "./camera.js";
import { findElement, getElement } from "./dom.js";
import { registerHandlers } from "./events.js";
import { RequestError, sendChange } from "./request.js";
import { routerEvents } from "./router.js";
import { addWakeLockCondition } from "./wake-lock.js";

const EXPOSURE_DELAY_MS = 1500; // for the camera's automatic exposure to settle
const STATE_CHECK_MS = 1000;
const MAX_QUEUED_FRAMES = 100;
const RETRYABLE_STATUSES = [401, 503]; // signed out, or the database is down
const STORAGE_KEY = "teaapp.watch"; // in sessionStorage: it outlasts a reload, in this tab alone

/** @typedef {{batchId: number, intervalMs: number}} WatchConfig */

/** @type {WatchConfig | null} */
let config = loadConfig();
/** @type {MediaStream | null} */
let stream = null;
/** @type {{file: File, batchId: number}[]} */
const queuedFrames = [];
let isOpeningCamera = false;
let isUploading = false;
let captureTimer = 0;

/**
 * Turn on watch mode, with this tab's camera unless `directory` names one on the server.
 * @param {number} batchId
 * @param {number} intervalMinutes
 */
export async function startWatch(batchId, intervalMinutes, directory = "") {
  const newStream = directory ? null : await openCamera();
  if (!directory && !newStream) throw new RequestError(getCameraRefusedText(), 0);
  try {
    const body = { interval_minutes: intervalMinutes, directory };
    await sendChange("PUT", `batches/${batchId}/watch`, { body });
  } catch (error) {
    closeCamera(newStream);
    throw error;
  }
  if (newStream) {
    setConfig({ batchId, intervalMs: 60000 * intervalMinutes });
    setStream(newStream);
  }
  playTestTone();
  setAlarmsEnabled(batchId, true);
}

/** Show whether the camera really runs: in the shell, and on the Batch page if that is open. */
export function renderWatchState() {
  const preview = findElement("#watch-preview");
  if (!preview) return;
  const isLive = isCameraLive();
  preview.hidden = !isLive;
  getElement("#watch-interrupted").hidden = isLive || !captureTimer;
  const video = getVideo();
  if (video.srcObject !== stream) video.srcObject = stream;
  if (isLive) playVideo();
  const panel = findElement("#camera-watch");
  if (!panel) return;
  const isOn = isLive && config?.batchId === Number(panel.dataset.batch);
  getElement("#camera-on").hidden = !isOn;
  getElement("#camera-off").hidden = isOn;
}

/** @returns {WatchConfig | null} */
function loadConfig() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null");
  } catch {
    return null;
  }
}

/** @param {WatchConfig | null} newConfig */
function setConfig(newConfig) {
  config = newConfig;
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(config));
  } catch {
    // Storage is denied, so the camera will not resume by itself after a reload.
  }
}

/**
 * Replace the stream, and schedule the next capture. Without a stream, that reopens the camera.
 * @param {MediaStream | null} newStream
 */
function setStream(newStream) {
  closeCamera(stream);
  stream = newStream;
  clearTimeout(captureTimer);
  captureTimer = config ? setTimeout(captureNextFrame, stream ? EXPOSURE_DELAY_MS : config.intervalMs) : 0;
  renderWatchState();
}

/** A camera that another app has taken leaves its last frame in the video, which is no new photo. */
function isCameraLive() {
  return stream?.getVideoTracks().some((track) => track.readyState === "live" && !track.muted) ?? false;
}

async function reopenCamera() {
  const previousConfig = config;
  isOpeningCamera = true;
  const newStream = await openCamera();
  isOpeningCamera = false;
  if (config && config === previousConfig) setStream(newStream);
  else closeCamera(newStream);
}

async function reconnectWatchCamera() {
  await reopenCamera();
  if (config && !stream) throw new RequestError(getCameraRefusedText(), 0);
}

function getVideo() {
  return getElement("#watch-preview video", HTMLVideoElement);
}

/** A browser pauses an autoplaying video that is scrolled out of view, so it is played by script. */
async function playVideo() {
  const video = getVideo();
  if (video.paused) await video.play().catch(() => {});
  return video;
}

async function captureNextFrame() {
  if (!config) return;
  const { batchId, intervalMs } = config;
  captureTimer = setTimeout(captureNextFrame, intervalMs);
  const file = isCameraLive() ? await captureFrame(await playVideo()) : null;
  if (file) queuedFrames.push({ file, batchId });
  else reopenCamera();
  if (queuedFrames.length > MAX_QUEUED_FRAMES) queuedFrames.shift();
  uploadQueuedFrames();
}

/** Frames stay queued while the server cannot take them, and keep their capture times. */
async function uploadQueuedFrames() {
  if (isUploading) return;
  isUploading = true;
  try {
    for (let frame = queuedFrames.shift(); frame; frame = queuedFrames.shift()) {
      try {
        showUploadResult((await uploadBatchPhoto(frame.batchId, frame.file)).join(" "));
      } catch (error) {
        if (!(error instanceof RequestError)) throw error;
        showUploadResult(error.message);
        if (!RETRYABLE_STATUSES.includes(error.status)) continue;
        queuedFrames.unshift(frame);
        break;
      }
    }
  } finally {
    isUploading = false;
  }
  pollAlarms();
}

/** @param {string} text */
function showUploadResult(text) {
  getElement("#watch-preview p").textContent = text;
}

addBatchObserver({
  getBatchId: () => config?.batchId ?? null,
  handlePoll: (batch) => {
    if (!batch?.expects_camera) {
      setConfig(null);
      setStream(null);
    } else if (!captureTimer && !isOpeningCamera) {
      reopenCamera(); // the first poll after a reload
    }
  },
});
registerHandlers({ actions: { reconnectWatchCamera } });
addWakeLockCondition(() => config !== null);
routerEvents.addEventListener("shell", renderWatchState);
setInterval(renderWatchState, STATE_CHECK_MS); // a track fires no event for some ways of stopping
addEventListener("beforeunload", (event) => {
  if (stream || isUploading || queuedFrames.length) event.preventDefault();
});
