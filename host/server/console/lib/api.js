// Calls the server's public routes.

import { session } from "./session.js";

/** The server's root, with any prefix that a proxy gives it. */
const ROOT = new URL("..", document.baseURI);

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if there was no response.
   * @param {?string} requestId
   */
  constructor(message, status = 0, requestId = null) {
    super(message);
    this.status = status;
    this.requestId = requestId;
  }
}

/**
 * @typedef {object} Options
 * @property {unknown} [body] A file, or else a value to send as JSON.
 * @property {Record<string, string | number | null | undefined>} [query]
 * @property {Record<string, string>} [headers]
 * @property {string} [secret] The bearer token.
 * @property {AbortSignal} [signal]
 */

/**
 * Resolves only to a success.
 * @param {string} method
 * @param {string} path Below the root, with no leading slash.
 * @param {Options} options
 */
export async function request(method, path, { body, query, headers, secret, signal } = {}) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query ?? {})) {
    if (value || value === 0) url.searchParams.set(name, String(value));
  }
  if (secret && /[^\x20-\x7e]/.test(secret)) {
    throw new ApiError("That has characters that no key or token has. Copy it again.", 401);
  }
  const response = await fetch(url, {
    method,
    signal,
    headers: { ...headers, ...(secret && { authorization: `Bearer ${secret}` }) },
    body: body instanceof Blob ? body : JSON.stringify(body),
    cache: "no-store",
    redirect: "error",
  }).catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError("The server cannot be reached.");
  });
  if (response.ok) return response;
  // A proxy's error is not JSON.
  const reply = await response.json().catch(() => null);
  const message = reply?.error?.message ?? `The server answered with status ${response.status}.`;
  throw new ApiError(String(message), response.status, response.headers.get("x-request-id"));
}

/**
 * Calls a route below `/admin/`, and signs out if the token no longer works.
 * @param {string} method
 * @param {string[]} segments
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function admin(method, segments, options = {}) {
  const path = ["admin", ...segments].map(encodeURIComponent).join("/");
  try {
    const response = await request(method, path, { ...options, secret: session.token });
    return response.status === 204 ? null : parseJson(await response.text());
  } catch (error) {
    if (error instanceof ApiError && error.status === 401 && session.token) {
      session.set("token", "");
    }
    throw error;
  }
}

/**
 * What to show of anything that was thrown.
 * @param {unknown} error
 */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}

/**
 * Resolves after a time, or as soon as the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} [signal]
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => resolve(signal?.removeEventListener("abort", end));
    signal?.addEventListener("abort", end);
    setTimeout(end, ms);
  });
}

/**
 * `JSON.parse`, but that a seed or a key of 64 bits is not rounded.
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const keepLongIntegers = (_key, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    // @ts-ignore The browsers that give `source` have `rawJSON`.
    return isRounded && context?.source ? JSON.rawJSON(context.source) : value;
  };
  return JSON.parse(text, keepLongIntegers);
}
