// One HTTP exchange.

import { PluginError } from "./errors.js";
import { Fields } from "./fields.js";
import { PIECE_BYTES, bytes, call, headerMap, readAll } from "./host.js";
import { dump } from "./json.js";

/** A longer body goes in pieces, well within the host's limit on one call. */
const WRITE_BYTES = 16 << 20;

/** What the client sent, less its credentials. */
export class Request {
  /** @type {Uint8Array | undefined} */
  #body;

  /** @param {any} handle */
  constructor(handle) {
    this.handle = handle;
    /** @type {string} */
    this.method = handle.method();
    /** @type {string} The prefix that the plugin is mounted under. */
    this.mount = handle.mount();
    /** @type {string} The path below the mount. */
    this.path = handle.path();
    /** @type {Record<string, string>} The decoded values of the route's placeholders. */
    this.params = {};
  }

  /** The query's parameters. */
  get query() {
    return new URLSearchParams(this.handle.query());
  }

  /** Names are in lower case. The values of one that repeats are joined by commas. */
  get headers() {
    return headerMap(this.handle.headers());
  }

  /** The whole body. */
  get body() {
    return (this.#body ??= readAll(() => call(this.handle, "read", PIECE_BYTES)));
  }

  /** The body as a JSON object, whatever its content type says. */
  json() {
    return Fields.parse(this.body, "the request body");
  }
}

/** What the client gets. The status and headers wait for the first byte of the body. */
export class Response {
  /**
   * Words the end of a stream that fails after its first byte.
   * @type {((error: PluginError) => Uint8Array | string) | undefined}
   */
  failure;

  /** @param {any} handle */
  constructor(handle) {
    this.handle = handle;
  }

  /**
   * Sets the status and headers. It fails once they have been sent.
   * @param {number} status
   * @param {Record<string, string>} headers
   */
  start(status, headers = {}) {
    call(this.handle, "start", status, Object.entries(headers));
  }

  /**
   * Sends part of the body.
   * @param {Uint8Array | string} piece
   */
  write(piece) {
    call(this.handle, "write", bytes(piece));
  }

  /**
   * Sends the last of the body and ends it. Returning from the route ends it too.
   * @param {Uint8Array | string} last
   */
  finish(last = "") {
    let rest = bytes(last);
    for (; rest.length > WRITE_BYTES; rest = rest.subarray(WRITE_BYTES)) {
      this.write(rest.subarray(0, WRITE_BYTES));
    }
    call(this.handle, "finish", rest);
  }

  /**
   * Sends a whole JSON response. A route may return the value in place of this.
   * @param {unknown} value
   * @param {number} status
   * @param {Record<string, string>} headers
   */
  json(value, status = 200, headers = {}) {
    const given = Object.entries(headers).map(([name, text]) => [name.toLowerCase(), text]);
    this.start(status, { "content-type": "application/json", ...Object.fromEntries(given) });
    this.finish(dump(value));
  }

  /**
   * Sends JSON with the error's status, and with `Retry-After` if the error says when.
   * @param {PluginError} error
   * @param {unknown} body
   */
  error(error, body) {
    const seconds = error.extra.retry_after;
    this.json(
      body,
      error.status,
      seconds == null ? {} : { "retry-after": `${Math.ceil(seconds)}` },
    );
  }

  /**
   * Begins a stream, for `write`. A failure before the first byte gets a real status. A later one
   * ends the stream with what `failure` makes of it, also if the host stops this plugin.
   * @param {string} contentType
   * @param {(error: PluginError) => Uint8Array | string} failure
   */
  stream(contentType, failure) {
    this.start(200, {
      "content-type": contentType,
      "cache-control": "no-cache",
    });
    const stopped = PluginError.internal(
      "the server had to stop this reply; its log has the cause",
    );
    this.handle.onAbort(bytes(failure(stopped)));
    this.failure = failure;
  }

  /**
   * Begins a stream of server-sent events, with a comment after each long silence (0 is never).
   * By default a failure is an event named `error`.
   * @param {{ failure?: (error: PluginError) => string, keepAliveMs?: number }} settings
   */
  events({ failure = (error) => EventStream.frame(error, "error"), keepAliveMs = 15_000 } = {}) {
    this.stream("text/event-stream; charset=utf-8", failure);
    this.handle.keepAlive(bytes(": keep-alive\n\n"), keepAliveMs);
    return new EventStream(this);
  }
}

/** Server-sent events. */
export class EventStream {
  #response;

  /** @param {Response} response */
  constructor(response) {
    this.#response = response;
  }

  /**
   * Sends a string as it is, and anything else as JSON.
   * @param {unknown} value
   * @param {string} [event]
   */
  send(value, event) {
    this.#response.write(EventStream.frame(value, event));
  }

  /**
   * The text of one event. Each line gets its own field, so no text can end the event.
   * @param {unknown} value
   * @param {string} [event]
   */
  static frame(value, event) {
    const text = typeof value === "string" ? value.replace(/\r\n?|\n/g, "\ndata: ") : dump(value);
    const name = event ? `event: ${event.replace(/[\r\n]/g, " ")}\n` : "";
    return `${name}data: ${text}\n\n`;
  }
}
