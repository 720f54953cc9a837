// What is known of the server: whether it answers, its model, and its latest figures.

import { ApiError, get } from "./api.js";
import { reasonOf } from "./format.js";
import { poll } from "./poll.js";
import { Signal } from "./signal.js";

/** How far back the figures are kept. */
export const SPAN_SECONDS = 120;

/**
 * As docs/api.md describes them.
 * @typedef {object} Figures
 * @property {number} seconds
 * @property {string} device
 * @property {boolean} device_failed
 * @property {{running: number, waiting: number, in_hand: number, limit: number}} requests
 * @property {{prompt: number, cached: number, reply: number, drafted: number, accepted: number}} tokens
 * @property {{busy: number, limit: number}} pages
 * @property {{bytes: number, limit_bytes: number, expert_bytes: number} | null} gpu
 * @property {{bytes: number, limit_bytes: number, prefix_cache_bytes: number}} ram
 * @property {{read_bytes: number}} disk
 * @property {{hits: number, on_cpu: number, over_link: number} | null} expert_cache
 * @property {{hits: number, misses: number} | null} expert_store
 * @property {{wanted: number, found: number} | null} kv_cache
 */

/** @typedef {{id: string, purpose: string, max_model_len: number}} Model */

/**
 * How fast a count grew between two readings, by the second.
 * @param {Figures} now
 * @param {Figures} before
 * @param {(figures: Figures) => number} total
 */
export function rate(now, before, total) {
  return now === before ? 0 : (total(now) - total(before)) / (now.seconds - before.seconds);
}

export class Server {
  /** @type {"connecting" | "up" | "down" | "locked"} A locked one wants a key. */
  state = "connecting";
  /** Why it is down. */
  fault = "";
  /** @type {Model | undefined} */
  model;
  /** @type {Figures[]} The oldest first. */
  readings = [];
  changed = new Signal();
  #look = poll(
    () => this.state !== "locked",
    () => this.#read(),
  );

  /** For when the key has changed. */
  retry() {
    if (this.state === "locked") this.state = "connecting";
    this.#look();
  }

  async #read() {
    try {
      /** @type {Figures} */
      const figures = await get("monitor");
      const last = this.readings.at(-1);
      // It may have been started again, with another model.
      if (this.state !== "up" || !last || figures.seconds < last.seconds || figures.tokens.reply < last.tokens.reply) {
        /** @type {Model[]} */
        const models = (await get("v1/models")).data;
        this.model = models.find((model) => model.purpose === "chat");
        this.readings = [];
      }
      this.#keep(figures);
      this.state = "up";
    } catch (error) {
      this.state = error instanceof ApiError && error.status === 401 ? "locked" : "down";
      this.fault = reasonOf(error);
    }
    this.changed.send();
  }

  /** @param {Figures} figures */
  #keep(figures) {
    if (figures.seconds === this.readings.at(-1)?.seconds) return;
    this.readings.push(figures);
    while (this.readings.length > 2 && this.readings[2].seconds < figures.seconds - SPAN_SECONDS) this.readings.shift();
  }
}
