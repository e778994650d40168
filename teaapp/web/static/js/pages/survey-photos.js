// Adding photos to a visit, and grouping consecutive ones into leaves.

import { getElement, getText } from "../dom.js";
import { getPreference, setPreference } from "../preferences.js";
import { appendOutcome, processItems } from "../progress.js";
import { fetchData, sendChange } from "../request.js";
import { getRoute } from "../router.js";
import { createUpload, sendWithUpload } from "../uploads.js";
import { getVisitPath, refreshSurveyPage } from "./survey-route.js";

const PARTIAL_LEAF_PREFERENCE = "survey.partialLeaf";

export function getPhotosPerLeaf() {
  const value = getRoute().photos_per_leaf ?? "";
  return /^[2-6]$/.test(value) ? Number(value) : 1;
}

/**
 * Return the id of the leaf that this browser last photographed singly with these settings.
 * @param {string | undefined} visitId
 * @param {number} photosPerLeaf
 * @returns {string | undefined}
 */
export function getPartialLeafId(visitId, photosPerLeaf) {
  const leaf = JSON.parse(getPreference(PARTIAL_LEAF_PREFERENCE) ?? "null");
  return leaf && leaf.visitId === visitId && leaf.photosPerLeaf === photosPerLeaf ? leaf.id : undefined;
}

function generateLeafId() {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

/**
 * Return the leaf for a single photo: the partial one, until the server holds all of its photos.
 * Only the id is stored here, so a refused photo or a reload cannot put the count out of step.
 * @param {string | undefined} visitId
 * @param {number} photosPerLeaf
 * @param {AbortSignal} signal
 */
async function resolveLeafId(visitId, photosPerLeaf, signal) {
  const partialId = getPartialLeafId(visitId, photosPerLeaf);
  if (partialId) {
    const leaf = await fetchData(getVisitPath("photo-count", visitId), { query: { leaf_id: partialId }, signal });
    if (leaf.photo_count < photosPerLeaf) return partialId;
  }
  const id = generateLeafId();
  setPreference(PARTIAL_LEAF_PREFERENCE, JSON.stringify({ visitId, photosPerLeaf, id }));
  return id;
}

/**
 * Add `sources` to a visit in the order of their names, and show the result.
 * @param {(File | {name: string, path: string})[]} sources
 */
export async function addSurveyPhotos(sources) {
  const visitId = getRoute().visit;
  // Each of the server's sample photos shows a leaf of its own.
  const photosPerLeaf = sources[0] instanceof File ? getPhotosPerLeaf() : 1;
  const isSingle = sources.length === 1;
  const query = { photo_count: sources.length, photos_per_leaf: isSingle ? 1 : photosPerLeaf };
  const uploads = sources.map(createUpload);
  uploads.sort((first, second) => first.name.localeCompare(second.name, "en", { numeric: true }));
  const leafIdPrefix = generateLeafId();
  let duplicateCount = 0;

  /** @type {(upload: import("../uploads.js").Upload, index: number, signal: AbortSignal) => Promise<void>} */
  const addPhoto = async (upload, index, signal) => {
    /** @type {string | null} */
    let leafId = null;
    if (!isSingle || photosPerLeaf === 1) setPreference(PARTIAL_LEAF_PREFERENCE, "null");
    if (photosPerLeaf > 1) {
      leafId = isSingle
        ? await resolveLeafId(visitId, photosPerLeaf, signal)
        : `${leafIdPrefix}-${Math.floor(index / photosPerLeaf)}`;
    }
    const path = getVisitPath("photos", visitId);
    const photo = await sendWithUpload(
      upload,
      (fields) => sendChange("POST", path, { body: { ...fields, leaf_id: leafId } }),
      signal,
    );
    if (!photo.is_new) duplicateCount++;
  };

  // A single photo joins the queue at once: an earlier one must not be overtaken during an outage.
  if (!isSingle) await fetchData(getVisitPath("capacity-check", visitId), { query });
  await processItems(uploads, addPhoto);
  if (duplicateCount) {
    appendOutcome([getText("duplicates", duplicateCount, getElement("#leaf"))], { isProblem: false });
  }
  await refreshSurveyPage();
}
