// Sending a photo to a batch, for the Batch page and for watch mode.

import { isCapturedFrame } from "./camera.js";
import { sendChange } from "./request.js";
import { createUpload, sendWithUpload } from "./uploads.js";

/**
 * Add `file` to the batch, and return the server's remarks on it.
 * @param {number} batchId
 * @param {File} file
 * @param {AbortSignal} [signal]
 * @returns {Promise<string[]>}
 */
export async function uploadBatchPhoto(batchId, file, signal) {
  const { messages } = await sendWithUpload(
    createUpload(file),
    (fields) => sendChange("POST", `batches/${batchId}/photos`, { body: { ...fields, ...getTimeFields(file) } }),
    signal,
  );
  return messages;
}

/**
 * A frame from the live camera is timed by the server's clock, since the browser's may differ.
 * @param {File} file
 */
function getTimeFields(file) {
  if (isCapturedFrame(file)) return { age_seconds: Math.max(0, Date.now() - file.lastModified) / 1000 };
  return { modified_at: Math.max(0, file.lastModified) / 1000 };
}
