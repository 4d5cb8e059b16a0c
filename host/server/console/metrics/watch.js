// Reads /metrics for as long as the console is open, which also tells whether the server is there.

import { ApiError, messageOf, pause, request } from "../lib/api.js";
import { parse } from "./samples.js";

/** @import { Sample } from "./samples.js" */

export const EVERY_MS = 2000;
export const KEPT_MS = 300_000;
const PATIENCE_MS = 15_000;

/** Sends the event `sample` after each try. */
class Watch extends EventTarget {
  /** @type {Sample[]} The oldest first. */
  samples = [];
  /** Why the server did not answer the last try. */
  problem = "";
  /** What it answered in place of metrics, as when a proxy keeps them private. */
  refusal = "";

  async start() {
    for (;;) {
      await this.#read();
      this.dispatchEvent(new Event("sample"));
      await pause(EVERY_MS);
    }
  }

  async #read() {
    try {
      const response = await request("GET", "metrics", {
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      const sample = { at: Date.now(), series: parse(await response.text()) };
      this.samples = [...this.samples.filter(({ at }) => at > sample.at - KEPT_MS), sample];
      this.problem = this.refusal = "";
    } catch (error) {
      const isRefusal = error instanceof ApiError && error.status > 0 && error.status < 500;
      [this.problem, this.refusal] = isRefusal ? ["", messageOf(error)] : [messageOf(error), ""];
    }
  }
}

export const watch = new Watch();
