// JSON, to and from the host, and from clients.

import { PluginError } from "./errors.js";

const MAX_DEPTH = 100;
const MAX_VALUES = 250_000;

/**
 * Half of a surrogate pair becomes U+FFFD, since other languages refuse its escape.
 * @param {unknown} value
 */
export function dump(value) {
  const text = JSON.stringify(value) ?? "null";
  if (!text.includes("\\ud")) return text;
  return text.replace(/\\\\|\\ud[89a-f]../g, (escape) => (escape.length > 2 ? "\ufffd" : escape));
}

/**
 * One of the contract's objects, for which the empty string stands for `{}`.
 * @param {string} text
 * @returns {Record<string, any>}
 */
export function load(text) {
  return text ? JSON.parse(text) : {};
}

/**
 * An object that a client wrote, in UTF-8, or in UTF-16 with a byte order mark.
 * @param {Uint8Array} bytes
 * @param {string} what
 * @returns {Record<string, any>}
 */
export function fromClient(bytes, what) {
  if (bytes.length === 0) throw PluginError.invalid(`${what} is empty; it must be a JSON object`);
  const utf16 = { 0xfffe: "utf-16le", 0xfeff: "utf-16be" }[(bytes[0] << 8) | bytes[1]];
  let text, value;
  try {
    text = new TextDecoder(utf16 ?? "utf-8", { fatal: !utf16 }).decode(bytes);
  } catch {
    throw PluginError.invalid(`${what} is not valid UTF-8`);
  }
  checkSize(text, what);
  try {
    value = JSON.parse(text);
  } catch (cause) {
    const fault = /** @type {Error} */ (cause).message.replace("JSON.parse: ", "");
    throw PluginError.invalid(`${what} is not valid JSON: ${fault}`);
  }
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw PluginError.invalid(`${what} must be a JSON object`);
  }
  return value;
}

/**
 * Before anything is built, since `JSON.stringify` recurses, and values take far more than text.
 * A loop over characters would be too slow here, so the engine's own functions do the scanning.
 * @param {string} text
 * @param {string} what
 */
function checkSize(text, what) {
  // A value has at most four quotes, with its key's.
  const most = 4 * MAX_VALUES + 2;
  const pieces = text.replaceAll("\\\\", "").replaceAll('\\"', "").split('"', most);
  const structure = pieces.filter((_, index) => index % 2 === 0).join("");
  const count = (/** @type {string} */ sign) =>
    structure.length - structure.replaceAll(sign, "").length;
  if (pieces.length === most || count(",") + count("[") + count("{") > MAX_VALUES) {
    throw PluginError.invalid(`${what} holds more than ${MAX_VALUES} values`);
  }
  if (count("[") + count("{") <= MAX_DEPTH) return;
  let depth = 0;
  for (const bracket of structure.replace(/[^[\]{}]+/g, "")) {
    depth += bracket === "[" || bracket === "{" ? 1 : -1;
    if (depth > MAX_DEPTH) {
      throw PluginError.invalid(`${what} nests more than ${MAX_DEPTH} levels deep`);
    }
    if (depth <= 0) break;
  }
}
