// The receipts that match a search, newest first. It follows the log's end, and goes further back when asked.

/** @import { Outcome, Page, Receipt } from "./types.ts" */
import { get } from "./api.js";

const PAGE = 200;
/** The gateway reads 4 MiB of its log for each. */
const MOST_REQUESTS = 16;

export class Feed {
  /** @type {Map<string, Outcome>} By the id of its decision. */
  outcomes = new Map();
  /** @type {string | null} Where a search further back would go on from, if the log has more. */
  older = null;
  /** @type {{ receipts: Receipt[], newest: string }[]} */
  #pages = [];
  #newest = "";
  #kept;
  #limit;
  /** @type {Record<string, string>} */
  #query;
  /** @type {Promise<void> | null} */
  #searching = null;

  /** @param {Record<string, string>} query @param {number} [limit] How many receipts are enough. */
  constructor(query, limit = PAGE) {
    this.#query = { ...query, limit: String(limit) };
    this.#kept = this.#limit = limit;
  }

  get receipts() {
    return this.#pages.flatMap((page) => page.receipts);
  }

  follow() {
    return this.#searching ?? this.#queue(() => this.#follow());
  }

  goBack() {
    return this.#queue(() => this.#goBack());
  }

  /** One search at a time, as each builds on the pages that the last has left. @param {() => Promise<void>} search */
  #queue(search) {
    const queued = (this.#searching ?? Promise.resolve()).then(search).finally(() => {
      if (this.#searching === queued) this.#searching = null;
    });
    this.#searching = queued;
    return queued;
  }

  async #follow() {
    const { pages, newest, older } = await this.#search(this.#newest, "");
    // If the search stopped short of what is here, the list starts afresh, so that it never has a hole.
    if (older) [this.#pages, this.older] = [[], older];
    this.#pages.unshift(...pages);
    this.#newest = newest;
    let count = this.receipts.length;
    for (let last = this.#pages.at(-1); last && count - last.receipts.length >= this.#kept; last = this.#pages.at(-1)) {
      count -= last.receipts.length;
      this.older = last.newest;
      this.#pages.pop();
    }
    if (this.outcomes.size > 2 * count + PAGE) {
      const ids = new Set(this.receipts.map((receipt) => receipt.id));
      this.outcomes = new Map([...this.outcomes].filter(([id]) => ids.has(id)));
    }
  }

  async #goBack() {
    if (!this.older) return;
    const { pages, older } = await this.#search("", this.older);
    this.#pages.push(...pages);
    this.older = older;
    this.#kept = this.receipts.length + this.#limit;
  }

  /** @param {string} after @param {string} before */
  async #search(after, before) {
    const pages = [];
    let [newest, found, requests] = ["", 0, 0];
    /** @type {string | null} */
    let older = before;
    do {
      /** @type {Page} */
      const page = await get("receipts", { ...this.#query, after, before: older });
      for (const outcome of page.outcomes.map((line) => JSON.parse(line))) this.outcomes.set(outcome.decision, outcome);
      const receipts = page.receipts.map((line) => ({ ...JSON.parse(line), line }));
      if (receipts.length) pages.push({ receipts, newest: page.newest });
      newest ||= page.newest;
      // Nothing of a task's lies before its opening.
      const isWhole = receipts.some(({ event, task }) => event === "opened" && task === this.#query.task);
      older = isWhole ? null : page.older;
      found += receipts.length;
    } while (older && found < this.#limit && ++requests < MOST_REQUESTS);
    return { pages, newest, older };
  }
}
