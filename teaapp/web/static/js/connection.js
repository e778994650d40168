// The banner that says that the server cannot be reached, and when to try again.

import { getElement, getText } from "./dom.js";

const RETRY_DELAYS_MS = [300, 1000, 2000, 4000];

/** @type {Map<() => void, boolean>} Each waiting request's resolver, and whether it is a write. */
const waitingRequests = new Map();
let isOffline = false;

/**
 * Show the banner, and resolve when a request that has failed `failureCount` times is due again.
 * @param {number} failureCount
 * @param {boolean} isWrite
 * @returns {Promise<void>}
 */
export function waitForRetry(failureCount, isWrite) {
  return new Promise((resolve) => {
    const retry = () => {
      waitingRequests.delete(retry);
      resolve();
    };
    waitingRequests.set(retry, isWrite);
    setTimeout(retry, RETRY_DELAYS_MS[Math.min(failureCount, RETRY_DELAYS_MS.length) - 1]);
    if (isWrite || !isOffline) {
      getElement("#offline span").textContent = getText(isWrite ? "offlineUnsaved" : "offline");
    }
    isOffline = true;
    getElement("#offline").showPopover();
  });
}

export function retryNow() {
  for (const retry of [...waitingRequests.keys()]) retry();
}

/** Hide the banner, and resend every waiting request. */
export function reportOnline() {
  if (!isOffline) return;
  isOffline = false;
  getElement("#offline").hidePopover();
  retryNow();
}

addEventListener("online", retryNow);
