// Keeping the screen on: a browser whose screen is off sounds no alarm and takes no photo.

import { hasActiveJobs } from "./progress.js";

const CHECK_MS = 500;

/** @type {(() => boolean)[]} */
const conditions = [hasActiveJobs];
/** @type {WakeLockSentinel | null} */
let lock = null;
let isRequestPending = false;
let isRefused = false;

/**
 * Keep the screen on whenever `condition` is true.
 * @param {() => boolean} condition
 */
export function addWakeLockCondition(condition) {
  conditions.push(condition);
}

export function isWakeLockRefused() {
  return isRefused;
}

/** The browser releases the lock whenever the page is hidden, so it is requested repeatedly. */
async function updateWakeLock() {
  const isHeld = lock?.released === false;
  if (!conditions.some((condition) => condition())) {
    if (isHeld) await lock?.release();
  } else if (!isHeld && !isRequestPending && !document.hidden) {
    isRequestPending = true;
    lock = (await navigator.wakeLock?.request("screen").catch(() => null)) ?? null;
    isRequestPending = false;
    isRefused = !lock;
  }
}

setInterval(updateWakeLock, CHECK_MS);
