// Calls into the bindings that jco makes, which exist only in a built plugin.

import { PluginError } from "./errors.js";
import { load } from "./json.js";

/** The most that one call reads. */
export const PIECE_BYTES = 1 << 20;

/**
 * The plugin's imports, by name, once a request has begun.
 * @type {{ imports?: Record<string, any> }}
 */
export const state = {};

const encoder = new TextEncoder();

/** @param {string} name */
export function host(name) {
  if (!state.imports) {
    throw new Error(
      "the host can be called only during a request; code outside a function runs at build",
    );
  }
  if (!state.imports[name]) throw new Error(`plugins of this kind do not get \`${name}\``);
  return state.imports[name];
}

/**
 * Calls a function of an interface, or a method of a handle, that may fail.
 * @param {any} target
 * @param {string} name
 * @param {...unknown} values
 */
export function call(target, name, ...values) {
  try {
    return target[name](...values);
  } catch (/** @type {any} */ thrown) {
    throw thrown?.payload ? errorFrom(thrown.payload) : thrown;
  }
}

/** @param {any} raw */
export function errorFrom(raw) {
  return new PluginError(raw.status, raw.code, raw.message, load(raw.extra));
}

/**
 * The host limits the handles that are held, and the garbage collector comes too late.
 * @param {any} handle
 */
export function release(handle) {
  handle[/** @type {any} */ (Symbol).dispose]();
}

/**
 * @param {Uint8Array | string} value
 * @returns {Uint8Array}
 */
export function bytes(value) {
  if (typeof value === "string") return encoder.encode(value);
  if (ArrayBuffer.isView(value)) return /** @type {Uint8Array} */ (value);
  throw new TypeError(`expected a string or a Uint8Array, found ${typeof value}`);
}

/**
 * Calls `read` until it returns nothing.
 * @param {(sofar: number) => Uint8Array} read
 */
export function readAll(read) {
  const pieces = [];
  let length = 0;
  for (let piece; (piece = read(length)).length > 0; length += piece.length) pieces.push(piece);
  const whole = new Uint8Array(length);
  pieces.reduce((at, piece) => (whole.set(piece, at), at + piece.length), 0);
  return whole;
}

/** @param {[string, string][]} headers */
export function headerMap(headers) {
  /** @type {Record<string, string | undefined>} */
  const joined = Object.create(null);
  for (const [name, value] of headers) {
    joined[name] = name in joined ? `${joined[name]}, ${value}` : value;
  }
  return joined;
}
