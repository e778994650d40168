// The state of the editor: the prefetched photos of one queue, and the steps that can be undone. A
// step shows the next photo at once, and is saved in the background, in order.

import { reportError } from "../events.js";
import { RequestError, fetchData, sendChange } from "../request.js";
import { getLabeller } from "../shell.js";

const PREFETCH_COUNT = 4;
const MAX_PASSED_COUNT = 500;
const MAX_UNDO_COUNT = 50;

/**
 * @typedef {object} CardData The server's `Card`.
 * @property {number} photo_id
 * @property {string} image
 * @property {string} details_html
 * @property {boolean} is_missing
 * @property {boolean} settles_dispute
 * @property {string} name
 * @property {string | null} label
 * @property {string | null} suggestion
 * @property {string | null} model_version
 * @property {string | null} suggestion_title
 *
 * @typedef {CardData & {imageElement: HTMLImageElement, detailsElement: HTMLElement, draftNote: string}} Card
 * @typedef {{label: string | null, title: string}} ClassChoice A null `label` means "not usable".
 *
 * @typedef {object} Step
 * @property {Card} card
 * @property {ClassChoice | null} choice Null for a skip.
 * @property {string} note
 * @property {{label_ids?: number[], note_ids: number[], disputed_count?: number}} [response] Once saved.
 *
 * @typedef {{kind: "saved", step: Step} | {kind: "saveFailed" | "undoFailed", message: string}} SaveResult
 * @typedef {{task: string | undefined, queue: string, blind: boolean, chosenIds: number[]}} SessionOptions
 */

/** Shared by all sessions: a write outlives the page that made it. */
let writeQueue = Promise.resolve();

/** Resolve once every step so far is saved or refused. */
export function waitForEditorWrites() {
  return writeQueue;
}

/**
 * Decode the photo now, so that showing it later takes one frame.
 * @param {CardData} data
 * @returns {Promise<Card>}
 */
async function createCard(data) {
  const imageElement = Object.assign(new Image(), { src: data.image, alt: "" });
  const detailsElement = Object.assign(document.createElement("div"), { innerHTML: data.details_html });
  await imageElement.decode().catch(() => {}); // a damaged photo has no image, and says so
  return { ...data, imageElement, detailsElement, draftNote: "" };
}

export class EditorSession {
  /** @type {Card[]} The first one is shown. */
  #cards = [];
  /** @type {Step[]} */
  #history = [];
  /** @type {number[]} The photo of each queued write, which the server must not offer meanwhile. */
  #unsavedIds = [];
  /** @type {number[]} Photos that the user has passed, but that are still in the server's queue. */
  #passedIds = [];
  /** @type {number | null} The number of photos after `#cards`; null before the first response. */
  #unfetchedCount = null;
  #isFetching = false;
  /** Whether the next response replaces `#cards`. */
  #isStale = false;
  /** Incremented by each change that makes the response in flight unusable. */
  #revision = 0;
  #fetchError = "";
  /** @type {SaveResult | null} */
  #lastResult = null;
  #options;
  #signal;
  #notifyChange;

  /**
   * @param {SessionOptions} options
   * @param {AbortSignal} signal Ends the session, but not its queued writes.
   * @param {() => void} onChange Called after each change of `getState()`, until the session ends.
   */
  constructor(options, signal, onChange) {
    this.#options = options;
    this.#signal = signal;
    this.#notifyChange = () => signal.aborted || onChange();
  }

  getState() {
    return {
      card: /** @type {Card | undefined} */ (this.#cards[0]),
      remainingCount: this.#unfetchedCount === null ? null : this.#unfetchedCount + this.#cards.length,
      remainingChosenIds: this.#options.chosenIds.filter((id) => !this.#passedIds.includes(id)),
      unsavedCount: this.#unsavedIds.length,
      canUndo: this.#history.length > 0,
      hasSkipped: this.#passedIds.length > 0,
      fetchError: this.#fetchError,
      lastResult: this.#lastResult,
    };
  }

  /** Fetch cards until `PREFETCH_COUNT` are ready or the queue ends. */
  async prefetchCards() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    try {
      while (this.#isStale || this.#cards.length < PREFETCH_COUNT) {
        const isCurrent = await this.#fetchCards();
        if (isCurrent && !this.#unfetchedCount) break;
      }
    } catch (error) {
      if (!(error instanceof RequestError)) return reportError(error);
      this.#fetchError = error.message;
      this.#notifyChange();
    } finally {
      this.#isFetching = false;
    }
  }

  /** Fetch the queue from its start. The current photo stays until the response arrives. */
  refreshCards() {
    this.#isStale = true;
    this.#revision++;
    return this.prefetchCards();
  }

  /**
   * Label or skip the current photo. If the server refuses, the photo comes back.
   * @param {ClassChoice | null} choice Null to skip.
   * @param {string} note
   */
  submitStep(choice, note) {
    const card = this.#cards.shift();
    if (!card) return;
    /** @type {Step} */
    const step = { card, choice, note };
    const labeller = getLabeller();
    this.#history = [...this.#history, step].slice(-MAX_UNDO_COUNT);
    if (!choice || this.#options.queue === "chosen") {
      this.#passedIds = [...this.#passedIds, card.photo_id].slice(-MAX_PASSED_COUNT);
    }
    this.#lastResult = null;
    if (this.#isStale) this.#revision++;
    if (choice || note) this.#enqueueWrite(card, () => this.#saveStep(step, labeller));
    this.#notifyChange();
    this.prefetchCards();
  }

  /** Undo the last step. Its photo comes back at once, so that the next key applies to it. */
  undoStep() {
    const step = this.#history.at(-1);
    if (!step) return;
    this.#restoreCard(step);
    this.#lastResult = null;
    if (step.choice || step.note) this.#enqueueWrite(step.card, () => this.#revertStep(step));
    this.#notifyChange();
  }

  /** Request the next cards, and return whether the response was still current. */
  async #fetchCards() {
    const { task, queue, blind, chosenIds } = this.#options;
    const revision = this.#revision;
    const heldIds = this.#isStale ? [] : this.#cards.map((card) => card.photo_id);
    const body = {
      queue,
      blind,
      labeller: getLabeller(),
      chosen_ids: chosenIds,
      excluded_ids: [...this.#unsavedIds, ...this.#passedIds, ...heldIds],
      count: heldIds.length ? 2 : 1,
    };
    /** @type {{cards: CardData[], remaining_count: number}} */
    const response = await fetchData("label/cards", { query: { task }, body, signal: this.#signal });
    const cards = await Promise.all(response.cards.map(createCard));
    if (revision !== this.#revision) return false;
    /** @type {(list: Card[], card: Card) => boolean} */
    const hasPhoto = (list, { photo_id }) => list.some((card) => card.photo_id === photo_id);
    if (this.#isStale) this.#cards = this.#cards.filter((card) => hasPhoto(cards, card));
    this.#cards.push(...cards.filter((card) => !hasPhoto(this.#cards, card)));
    this.#unfetchedCount = response.remaining_count;
    this.#isStale = false;
    this.#fetchError = "";
    this.#notifyChange();
    return true;
  }

  /**
   * @param {Card} card
   * @param {() => Promise<void>} write
   */
  #enqueueWrite(card, write) {
    this.#unsavedIds.push(card.photo_id);
    writeQueue = writeQueue.then(write).finally(() => {
      this.#unsavedIds.shift();
      this.#notifyChange();
    });
  }

  /**
   * @param {Step} step
   * @param {string} labeller
   */
  async #saveStep(step, labeller) {
    const { task, queue, blind } = this.#options;
    const { card, choice, note } = step;
    const { photo_id, model_version, settles_dispute } = card;
    const fields = choice
      ? { photo_ids: [photo_id], label: choice.label, unusable: !choice.label, queue, blind, model_version, settles_dispute }
      : { photo_id };
    const body = { ...fields, note, labeller };
    try {
      step.response = await sendChange("POST", choice ? "labels" : "notes", { query: { task }, body });
      if (this.#history.includes(step)) this.#lastResult = { kind: "saved", step };
    } catch (error) {
      if (this.#history.includes(step)) this.#restoreCard(step);
      this.#reportFailure("saveFailed", error);
    }
  }

  /** @param {Step} step */
  async #revertStep(step) {
    if (!step.response) return; // the server refused to save it
    const { label_ids, note_ids } = step.response;
    try {
      await sendChange("POST", "labels/undo", { query: { task: this.#options.task }, body: { label_ids, note_ids } });
    } catch (error) {
      this.#history.push(step); // so that Undo can be tried again
      this.#reportFailure("undoFailed", error);
    }
  }

  /**
   * Drop `step` from the history, and show its photo with its note as a draft.
   * @param {Step} step
   */
  #restoreCard(step) {
    const { card, note } = step;
    card.draftNote = note;
    this.#history = this.#history.filter((other) => other !== step);
    this.#cards = [card, ...this.#cards.filter(({ photo_id }) => photo_id !== card.photo_id)];
    this.#passedIds = this.#passedIds.filter((id) => id !== card.photo_id);
    if (this.#isStale) this.#revision++;
  }

  /**
   * Show `error` as a toast too: the user may have left the editor.
   * @param {"saveFailed" | "undoFailed"} kind
   * @param {unknown} error
   */
  #reportFailure(kind, error) {
    reportError(error);
    if (error instanceof RequestError) this.#lastResult = { kind, message: error.message };
  }
}
