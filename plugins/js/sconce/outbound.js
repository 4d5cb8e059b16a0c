// HTTP requests to other servers. Needs the capability `http` or `http=ORIGIN`.

import { PluginError } from "./errors.js";
import { Fields } from "./fields.js";
import { PIECE_BYTES, bytes, call, headerMap, host, readAll, release } from "./host.js";
import { dump, fromClient } from "./json.js";

/** What a server answered, whatever its status. Read its body to the end, or close it. */
export class Reply {
  #handle;
  /** @type {Uint8Array | undefined} */
  #body;

  /** @param {any} handle */
  constructor(handle) {
    this.#handle = handle;
    /** @type {number} */
    this.status = handle.status();
    this.headers = headerMap(handle.headers());
  }

  /** @returns {Uint8Array} More of the body, after waiting for it; empty at its end. */
  read() {
    const piece = this.#handle ? call(this.#handle, "read", PIECE_BYTES) : new Uint8Array();
    if (piece.length === 0) this.close();
    return piece;
  }

  /** The whole body. */
  get body() {
    return (this.#body ??= readAll(() => this.read()));
  }

  /** The body as a JSON object. A fault in it is a 502. */
  json() {
    const { body } = this;
    const blame = (/** @type {string} */ message) =>
      badAnswer(`in another server's reply, ${message}`);
    try {
      return new Fields(fromClient(body, "another server's reply"), "", blame);
    } catch (error) {
      throw error instanceof PluginError ? badAnswer(error.message) : error;
    }
  }

  /** Abandons the rest of the body. */
  close() {
    if (this.#handle) release(this.#handle);
    this.#handle = undefined;
  }
}

/**
 * Sends a request with `body` or `json`, and waits for the reply's headers.
 * @param {string} method
 * @param {string} url
 * @param {{
 *   headers?: Record<string, string>,
 *   body?: Uint8Array | string,
 *   json?: unknown,
 *   timeoutMs?: number,
 *   followRedirects?: boolean,
 * }} settings
 */
export function send(
  method,
  url,
  { headers = {}, body = "", json, timeoutMs, followRedirects } = {},
) {
  const pairs = Object.entries(headers);
  if (json !== undefined) {
    body = dump(json);
    const isTyped = pairs.some(([name]) => name.toLowerCase() === "content-type");
    if (!isTyped) pairs.push(["content-type", "application/json"]);
  }
  const options = dump({ timeout_ms: timeoutMs, follow_redirects: followRedirects });
  return new Reply(call(host("outbound"), "send", method, url, pairs, bytes(body), options));
}

/** @param {string} message */
function badAnswer(message) {
  return new PluginError(502, "upstream_failed", message);
}
