// Every request to the server. One that gets no response is retried until it does; a write carries
// an idempotency key, so the server applies it once.

import { reportOnline, waitForRetry } from "./connection.js";
import { getText } from "./dom.js";

const TIMEOUT_MS = 60000;
const GATEWAY_STATUSES = [502, 503, 504];

/** The server refused the request. `message` is a sentence in the reader's language. */
export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status; 0 if the request could not be sent.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @typedef {Record<string, string | number | boolean | null | undefined | (string | number)[]>} Query
 * @typedef {object} RequestOptions
 * @property {Query} [query] `task` defaults to the page's task.
 * @property {unknown} [body] Sent as JSON.
 * @property {AbortSignal} [signal] Stops the retries of a read, and rejects with an AbortError.
 */

/** @type {Map<string, Promise<any>>} */
const pendingWrites = new Map();

/**
 * Read from `api/<path>`: by GET, or by POST if the arguments need a `body`.
 * @param {string} path
 * @param {RequestOptions} [options]
 * @returns {Promise<any>}
 */
export function fetchData(path, { query, body, signal } = {}) {
  return sendWithRetries(body === undefined ? "GET" : "POST", buildUrl(path, query), body, null, signal);
}

/**
 * Change something through `api/<path>`. A write that equals a pending one joins it.
 * @param {"POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} path
 * @param {Omit<RequestOptions, "signal">} [options]
 * @returns {Promise<any>}
 */
export function sendChange(method, path, { query, body } = {}) {
  const url = buildUrl(path, query);
  const identity = JSON.stringify([method, url, body]);
  let response = pendingWrites.get(identity);
  if (!response) {
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    response = sendWithRetries(method, url, body, key).finally(() => pendingWrites.delete(identity));
    pendingWrites.set(identity, response);
  }
  return response;
}

/**
 * Upload `file`, and return its path on the server.
 * @param {File} file
 * @param {AbortSignal} [signal]
 * @returns {Promise<string>}
 */
export async function uploadFile(file, signal) {
  const body = new FormData();
  body.append("files", file);
  const [path] = await sendWithRetries("POST", "gradio_api/upload", body, null, signal);
  return path;
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
function buildUrl(path, query = {}) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries({ task: document.body.dataset.taskName, ...query })) {
    for (const item of [value ?? []].flat()) parameters.append(name, String(item));
  }
  return `api/${path}?${parameters}`;
}

/**
 * @param {string} method
 * @param {string} url
 * @param {unknown} body
 * @param {string | null} idempotencyKey
 * @param {AbortSignal} [signal]
 */
async function sendWithRetries(method, url, body, idempotencyKey, signal) {
  const startedAt = performance.now();
  for (let failureCount = 1; ; failureCount++) {
    const headers = new Headers({ "Accept-Language": document.documentElement.lang });
    if (idempotencyKey) {
      headers.set("Idempotency-Key", idempotencyKey);
      headers.set("Request-Age", ((performance.now() - startedAt) / 1000).toFixed(1));
    }
    const response = await sendOnce(method, url, headers, body, signal);
    signal?.throwIfAborted();
    if (response) {
      reportOnline();
      if (response.status < 400) return response.data;
      throw new RequestError(response.data?.error ?? getText("serverError", response.status), response.status);
    }
    if (body instanceof FormData) await checkReadable(body.get("files"));
    await waitForRetry(failureCount, Boolean(idempotencyKey));
    signal?.throwIfAborted();
  }
}

/**
 * Return the status and JSON of the response, or null if none came from the app.
 * @param {string} method
 * @param {string} url
 * @param {Headers} headers
 * @param {unknown} body
 * @param {AbortSignal} [signal]
 */
async function sendOnce(method, url, headers, body, signal) {
  const isUpload = body instanceof FormData; // which may take any time on a slow network
  if (!isUpload && body !== undefined) headers.set("Content-Type", "application/json");
  const signals = [signal, isUpload ? undefined : AbortSignal.timeout(TIMEOUT_MS)];
  try {
    const response = await fetch(url, {
      method,
      headers,
      body: isUpload ? body : JSON.stringify(body),
      signal: AbortSignal.any(signals.filter((item) => item !== undefined)),
    });
    const isJson = response.status !== 204 && response.headers.get("Content-Type")?.startsWith("application/json");
    if (!isJson && GATEWAY_STATUSES.includes(response.status)) return null;
    return { status: response.status, data: isJson ? await response.json() : null };
  } catch {
    return null;
  }
}

/**
 * `fetch` reports a file that was moved or deleted as it does a network failure.
 * @param {FormDataEntryValue | null} file
 */
async function checkReadable(file) {
  try {
    await /** @type {File} */ (file).slice(0, 1).arrayBuffer();
  } catch {
    throw new RequestError(getText("fileUnreadable"), 0);
  }
}

/**
 * Return a function that aborts the signal that it returned last, and returns a new one. Passing
 * that to `fetchData` keeps a slow response from overwriting a newer one.
 */
export function createSignalFactory() {
  let controller = new AbortController();
  return () => {
    controller.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

addEventListener("beforeunload", (event) => {
  if (pendingWrites.size) event.preventDefault();
});
