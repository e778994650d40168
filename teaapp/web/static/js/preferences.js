// Settings that this browser remembers. A page inside another site's frame may be denied storage.

/** @type {Map<string, string>} */
const fallbackStorage = new Map();

/** @param {string} name */
export function getPreference(name) {
  try {
    return localStorage.getItem(`teaapp.${name}`);
  } catch {
    return fallbackStorage.get(name) ?? null;
  }
}

/**
 * @param {string} name
 * @param {string} value
 */
export function setPreference(name, value) {
  try {
    localStorage.setItem(`teaapp.${name}`, value);
  } catch {
    fallbackStorage.set(name, value);
  }
}
