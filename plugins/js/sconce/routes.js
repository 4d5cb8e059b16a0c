// Telling a plugin's routes apart.

import { PluginError } from "./errors.js";

/** @import { Request, Response } from "./http.js" */
/** @typedef {(request: Request, response: Response) => unknown} Handler */

/** @type {{ written: string, handler: Handler, pattern: RegExp, names: string[], rank: string }[]} */
export const ROUTES = [];

/** @param {string} route */
export function normalized(route) {
  return route.trim().replace(/\s+/g, " ");
}

/**
 * Names the function that serves a route, such as `GET /models/{id}`, as the manifest has it.
 * What it returns, unless that is undefined, is sent as JSON.
 * @param {string} route
 * @param {Handler} handler
 */
export function route(route, handler) {
  const written = normalized(route);
  /** @type {string[]} */
  const names = [];
  const source = written.replace(/\{(\*?)([^{}]+)\}|[^\w\s]/g, (sign, star, name) => {
    if (name === undefined) return `\\${sign}`;
    names.push(name);
    return star ? "(.+)" : "([^/]+)";
  });
  // As in the host, fixed text goes before a placeholder, and that before the rest of a path.
  const ranks = written.split("/").map((part) => +part.includes("{") + +part.includes("{*"));
  ROUTES.push({
    written,
    handler,
    pattern: new RegExp(`^${source}$`),
    names,
    rank: ranks.join(""),
  });
  ROUTES.sort((a, b) => +(a.rank > b.rank) - +(a.rank < b.rank));
}

/**
 * @param {Request} request
 * @param {Response} response
 */
export async function dispatch(request, response) {
  const line = `${request.method} ${request.path}`;
  for (const { pattern, names, handler } of ROUTES) {
    const found = pattern.exec(line);
    if (!found) continue;
    request.params = Object.fromEntries(
      names.map((name, index) => [name, decoded(found[index + 1])]),
    );
    const value = await handler(request, response);
    if (value !== undefined) response.json(value);
    return;
  }
  throw new PluginError(404, "not_found", `there is no route ${line}`);
}

/**
 * `decodeURIComponent` would throw on a broken escape.
 * @param {string} text
 */
function decoded(text) {
  if (!text.includes("%")) return text;
  return new URLSearchParams(`v=${text.replace(/[+&]/g, encodeURIComponent)}`).get("v") ?? "";
}
