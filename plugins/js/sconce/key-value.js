// Values that outlast a request, apart for each tenant. Needs the capability `key-value`.

import { bytes, call, host } from "./host.js";
import { dump } from "./json.js";

/**
 * @param {string} key
 * @returns {Uint8Array | undefined}
 */
export function get(key) {
  return call(host("keyValue"), "get", key);
}

/**
 * Sets a key, for `ttlMs` from now or else for good.
 * @param {string} key
 * @param {Uint8Array | string} value
 * @param {number} [ttlMs]
 */
export function set(key, value, ttlMs) {
  call(host("keyValue"), "set", key, bytes(value), ttl(ttlMs));
}

/**
 * Removes a key, if it is there.
 * @param {string} key
 */
function remove(key) {
  call(host("keyValue"), "delete", key);
}
export { remove as delete };

/**
 * Sets a key only if its value is `expected`, and returns whether it did. Undefined is absent.
 * @param {string} key
 * @param {Uint8Array | string | undefined} expected
 * @param {Uint8Array | string | undefined} value
 * @param {number} [ttlMs]
 * @returns {boolean}
 */
export function compareAndSwap(key, expected, value, ttlMs) {
  const both = [expected, value].map((one) => (one == null ? undefined : bytes(one)));
  return call(host("keyValue"), "compareAndSwap", key, ...both, ttl(ttlMs));
}

/**
 * Stores and returns what `change` makes of a key's JSON, which is undefined if it is absent.
 * It calls `change` again if another request changed the key first.
 * @template T
 * @param {string} key
 * @param {(old: any) => T} change
 * @param {number} [ttlMs]
 */
export function updateJson(key, change, ttlMs) {
  for (;;) {
    const old = get(key);
    const changed = change(old && JSON.parse(new TextDecoder().decode(old)));
    if (changed instanceof Promise) throw new TypeError("`change` must not be async");
    if (compareAndSwap(key, old, dump(changed), ttlMs)) return changed;
  }
}

/**
 * The keys that start with `prefix`, in the order of their bytes.
 * @returns {Generator<string>}
 */
export function* keys(prefix = "") {
  /** @type {string[]} */
  let page = [];
  while ((page = call(host("keyValue"), "keys", prefix, page.at(-1), 1000)).length > 0) yield* page;
}

/** @param {number | undefined} ms */
function ttl(ms) {
  if (ms == null) return undefined;
  if (!(ms >= 0)) throw new RangeError(`expected milliseconds, found ${ms}`);
  return BigInt(Math.ceil(ms));
}
