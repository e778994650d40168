// Preferences that hold a JSON object of bounded size. Every tab of the browser shares them.

import { getPreference, setPreference } from "./preferences.js";

const MAX_ENTRIES = 500;

/**
 * @param {string} name
 * @returns {Record<string, any>}
 */
export function getPreferenceRecord(name) {
  return JSON.parse(getPreference(name) ?? "{}");
}

/**
 * Merge `changes` into the record. An undefined value removes its key.
 * @param {string} name
 * @param {Record<string, unknown>} changes
 */
export function updatePreferenceRecord(name, changes) {
  const entries = Object.entries({ ...getPreferenceRecord(name), ...changes });
  setPreference(name, JSON.stringify(Object.fromEntries(entries.slice(-MAX_ENTRIES))));
}
