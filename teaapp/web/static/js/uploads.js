// Requests about a photo that the browser holds, and that the server may not have yet.

import { RequestError, fetchData, uploadFile } from "./request.js";
import { getShell } from "./shell.js";

const STATUS_GONE = 410;

/**
 * @typedef {object} Upload
 * @property {string} name
 * @property {File} [file] Absent if the server made it, as it does a crop.
 * @property {string} [path] On the server.
 */

/**
 * @param {File | {name: string, path: string}} source
 * @returns {Upload}
 */
export function createUpload(source) {
  return source instanceof File ? { name: source.name, file: source } : { ...source };
}

/**
 * Call `send` with the photo's `path` and `name`, after uploading it if the server lacks it.
 * @template Result
 * @param {Upload} upload
 * @param {(fields: {path: string, name: string}) => Promise<Result>} send
 * @param {AbortSignal} [signal]
 * @returns {Promise<Result>}
 */
export async function sendWithUpload(upload, send, signal) {
  const { name, file } = upload;
  try {
    if (upload.path || !file) return await send({ path: upload.path ?? "", name });
  } catch (error) {
    if (!(file && error instanceof RequestError && error.status === STATUS_GONE)) throw error;
  }
  if (file.size === 0 || file.size > getShell().max_photo_bytes) {
    await fetchData("uploads/size-check", { query: { name, size: file.size }, signal });
  }
  upload.path = await uploadNamedFile(file, name, signal);
  return send({ path: upload.path, name });
}

/**
 * Upload `file`, and lead any refusal with `name`.
 * @param {File} file
 * @param {string} name
 * @param {AbortSignal} [signal]
 */
export async function uploadNamedFile(file, name, signal) {
  try {
    return await uploadFile(file, signal);
  } catch (error) {
    throw error instanceof RequestError ? new RequestError(`${name}: ${error.message}`, error.status) : error;
  }
}
