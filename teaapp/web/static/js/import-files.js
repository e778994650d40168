// Uploading a selection of files, and importing them into the page's task.

import { getText } from "./dom.js";
import { appendOutcome, followOperation, processItems } from "./progress.js";
import { RequestError, sendChange } from "./request.js";
import { getLabeller, getShell } from "./shell.js";
import { pollStatus } from "./training.js";
import { uploadNamedFile } from "./uploads.js";

const UPLOAD_FRACTION = 0.5; // of the progress bar; the import fills the rest
const STATUS_TOO_LARGE = 413;

/**
 * Upload and import `files`, and show the progress and the outcome.
 * @param {File[]} files
 * @param {{group?: string, add_classes?: boolean, unlabelled?: boolean}} options
 * @returns {Promise<boolean>} Whether the import ran and succeeded.
 */
export async function importFiles(files, options) {
  const query = { task: document.body.dataset.taskName }; // the user may switch tasks meanwhile
  const importer = getLabeller();
  /** @type {Map<string, string>} From each relative path to the path of its upload. */
  const uploadPaths = new Map();
  /** @type {string[]} */
  const problems = [];

  /** @type {(file: File, index: number, signal: AbortSignal) => Promise<void>} */
  const uploadItem = async (file, _index, signal) => {
    let name = file.webkitRelativePath || file.name;
    try {
      if (file.size > getShell().max_upload_bytes) {
        throw new RequestError(`${name}: ${getText("tooLarge")}`, STATUS_TOO_LARGE);
      }
      const path = await uploadNamedFile(file, name, signal);
      while (uploadPaths.has(name)) name = name.replace(/(\.\w+)?$/, "_$1"); // phones reuse names
      uploadPaths.set(name, path);
    } catch (error) {
      if (error instanceof RequestError) problems.push(error.message);
      throw error;
    }
  };

  const isUploaded = files.length > 0 && (await processItems(files, uploadItem, { endFraction: UPLOAD_FRACTION }));
  if (!isUploaded || !uploadPaths.size) return false;
  const body = { files: Object.fromEntries(uploadPaths), options: { ...options, importer } };
  const request = sendChange("POST", "imports", { query, body });
  const isImported = await followOperation(request, { startFraction: UPLOAD_FRACTION });
  appendOutcome(problems); // the operation's outcome has replaced them
  pollStatus();
  return isImported;
}
