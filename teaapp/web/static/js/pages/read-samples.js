// Photos for someone who has none: simulated shoots, a simulated batch, and real sample leaves.

import { getElement } from "../dom.js";
import { registerHandlers } from "../events.js";
import { appendOutcome, showProgress } from "../progress.js";
import { RequestError, fetchData, sendChange } from "../request.js";
import { navigate } from "../router.js";
import { addFilesToPage } from "../shell.js";

/** @param {HTMLElement} button */
async function addExamplePhoto({ dataset: { example = "" } }) {
  const { image } = await fetchData(`examples/${encodeURIComponent(example)}`);
  addFilesToPage([new File([await (await fetch(image)).blob()], example)]);
}

/** Read the sample leaves as the survey task. The Survey page has its own button for a visit. */
async function addSamplePhotos() {
  await navigate({ task: document.body.dataset.surveyTask, page: "read" });
  const address = location.search;
  let samples;
  showProgress(0);
  try {
    samples = await sendChange("POST", "samples");
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    return appendOutcome([error.message]);
  } finally {
    showProgress(null);
  }
  // Another page, opened during the download, would store them as the user's own photos.
  if (location.search !== address) return;
  await addFilesToPage(samples.photos);
  document.getElementById("credit")?.remove();
  getElement("#outcome").insertAdjacentHTML("afterbegin", samples.html);
}

registerHandlers({
  actions: {
    addExamplePhoto,
    addSamplePhotos,
    openSimulatedBatchFromRead: () =>
      navigate({ task: document.body.dataset.simulatedTask, page: "batch", batch: "simulated" }),
  },
});
