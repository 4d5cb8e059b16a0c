// Work that the host does later, through the plugin's `runJob`. Needs the capability `jobs`.

import { bytes, call, errorFrom, host } from "./host.js";
import { dump, load } from "./json.js";

/** @import { PluginError } from "./errors.js" */
/** @import { Json } from "./values.js" */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {"queued" | "running" | "done" | "failed"} state
 * @property {Uint8Array} [result] If it is done.
 * @property {PluginError} [error] If it failed.
 * @property {Json} extra
 */

/**
 * Queues a job for each id: all of them, or none. An id that is in use keeps its job.
 * @param {Iterable<[id: string, input: Uint8Array | string]>} inputs A Map, or a list of pairs.
 * @param {Json} options
 */
export function submit(inputs, options = {}) {
  const pairs = Array.from(inputs, ([id, input]) => [id, bytes(input)]);
  call(host("jobs"), "submit", pairs, dump(options));
}

/**
 * @param {string} id
 * @returns {Job | undefined}
 */
export function get(id) {
  const raw = call(host("jobs"), "get", id);
  return raw && job(raw);
}

/**
 * Removes and returns a job that has ended, so that only one caller gets it.
 * @param {string} id
 * @returns {Job | undefined}
 */
export function collect(id) {
  const raw = call(host("jobs"), "collect", id);
  return raw && job(raw);
}

/**
 * The jobs whose ids start with `prefix`, in the order of their bytes.
 * @param {string} prefix
 * @param {Json} options
 * @returns {Generator<Job>}
 */
export function* find(prefix = "", options = {}) {
  /** @type {{ id: string }[]} */
  let page = [];
  while (
    (page = call(host("jobs"), "find", prefix, page.at(-1)?.id, 1000, dump(options))).length > 0
  ) {
    yield* page.map(job);
  }
}

/**
 * How many of those jobs are in each state.
 * @returns {Record<Job["state"], number> & { extra: Json }}
 */
export function count(prefix = "") {
  const counts = call(host("jobs"), "count", prefix);
  return { ...counts, extra: load(counts.extra) };
}

/**
 * Fails the queued jobs whose ids start with `prefix`.
 * @param {string} prefix
 */
export function cancel(prefix) {
  call(host("jobs"), "cancel", prefix);
}

/**
 * Forgets every job whose id starts with `prefix`.
 * @param {string} prefix
 */
export function remove(prefix) {
  call(host("jobs"), "remove", prefix);
}

/**
 * @param {any} raw
 * @returns {Job}
 */
function job({ id, state: { tag, val }, extra }) {
  const result = tag === "done" ? val : undefined;
  const error = tag === "failed" ? errorFrom(val) : undefined;
  return { id, state: tag, result, error, extra: load(extra) };
}
