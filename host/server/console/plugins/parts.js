// What the plugins' pages share.

import { admin } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, code } from "../ui/parts.js";

/**
 * @import { Options } from "../lib/api.js"
 * @import { PluginInfo, Tone } from "../lib/types.js"
 * @typedef {{ name: string, tenant: ?string }} Named `tenant` is the owner, if not the operator.
 */

/** @type {Record<string, Tone>} */
const TONES = { serving: "good", failed: "bad", suspended: "warn", loading: "warn" };

/**
 * Calls one of a plugin's routes.
 * @param {Named} plugin
 * @param {string} method
 * @param {string[]} below
 * @param {Options} options
 */
export function callPlugin({ name, tenant }, method, below = [], options = {}) {
  return admin(method, ["plugins", name, ...below], {
    ...options,
    query: { ...options.query, tenant },
  });
}

/** @param {?string} tenant */
export const listLink = (tenant) => `#/plugins${ownerQuery(tenant)}`;

/** @param {Named} plugin */
export const pluginLink = ({ name, tenant }) => `#/plugins/${name}${ownerQuery(tenant)}`;

/** @param {?string} tenant */
const ownerQuery = (tenant) => (tenant ? `?${new URLSearchParams({ tenant })}` : "");

/** @param {PluginInfo} plugin */
export function stateBadges({ state, canary }) {
  return [badge(state, TONES[state]), canary && badge(`canary ${canary.percent}%`, "accent")];
}

/**
 * @param {string[]} routes
 * @param {string[]} [before] Those of the version that it replaces, to mark the differences.
 */
export function routeList(routes, before = routes) {
  const items = [...new Set([...routes, ...before])].map((route) => {
    const [method, ...path] = route.trim().split(" ");
    return h(
      "li",
      {},
      h("span", { class: "method" }, method),
      " ",
      code(path.join(" ")),
      !before.includes(route) && badge("new", "accent"),
      !routes.includes(route) && badge("dropped", "warn"),
    );
  });
  return h("ul", { class: "routes" }, items);
}
