// What the host knows of this plugin and this request.

import { PluginError } from "./errors.js";
import { Fields } from "./fields.js";
import { host } from "./host.js";
import { load } from "./json.js";

/** The plugin's settings. A bad one is the operator's to fix, so it is a 500. */
export function config() {
  const blame = (/** @type {string} */ message) =>
    PluginError.internal(`bad plugin setting: ${message}`);
  return new Fields(load(host("context").config()), "", blame);
}

/** @returns {string} The tenant that this request runs for. */
export function tenant() {
  return host("context").tenant();
}

/** @returns {string} The id that the host's logs and the `x-request-id` header give this request. */
export function requestId() {
  return host("context").requestId();
}

/**
 * Writes to the plugin's log at a level. `console.log` writes there too.
 * @param {"debug" | "info" | "warn" | "error"} level
 * @param {string} message
 */
export function log(level, message) {
  host("context").log(level, String(message));
}
