// The pieces that pages are made of.

import { h, newId, sized } from "../lib/dom.js";
import { icon } from "./icons.js";
import { notifyError } from "./notices.js";

/** @import { Child, Tone } from "../lib/types.js" */

/**
 * While its action runs it is busy and does nothing more. What the action throws is shown.
 * @param {string} text
 * @param {() => unknown} action
 * @param {{ kind?: string, icon?: string, label?: string }} options `label` tells a screen reader
 *   which of several like buttons it is.
 */
export function button(text, action, options = {}) {
  const attributes = {
    type: "button",
    class: `button ${options.kind ?? ""}`,
    "aria-label": options.label,
  };
  const element = h("button", attributes, options.icon && icon(options.icon), text);
  element.addEventListener("click", () => whileBusy(element, action).catch(notifyError));
  return element;
}

/**
 * Not `disabled`, which would drop the keyboard's focus.
 * @param {HTMLElement} control
 * @param {() => unknown} action
 */
export async function whileBusy(control, action) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
  } finally {
    control.ariaBusy = null;
  }
}

/**
 * @param {Child} title
 * @param {Child} about
 * @param {Child[]} actions
 */
export function pageHead(title, about, ...actions) {
  return h(
    "div",
    { class: "page-head" },
    h("div", {}, h("h1", { tabindex: -1 }, title), about && h("p", {}, about)),
    h("div", { class: "row" }, ...actions),
  );
}

/**
 * @param {string} text
 * @param {string} href
 */
export const backLink = (text, href) => h("a", { class: "back", href }, `← ${text}`);

/**
 * @param {string} title
 * @param {Child} actions
 * @param {Child[]} body
 */
export function card(title, actions, ...body) {
  const id = newId();
  const head = h("header", {}, h("h2", { id }, title), h("div", { class: "row" }, actions));
  return h("section", { class: "card", "aria-labelledby": id }, head, ...body);
}

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone = "plain") =>
  h("span", { class: "badge", "data-tone": tone }, text);

/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @param {Child} text */
export const code = (text) => h("code", {}, text);

/** @param {Child[]} text */
export const empty = (...text) => h("p", { class: "empty" }, ...text);

/**
 * @param {Tone} tone
 * @param {Child} text
 * @param {Child} [action]
 */
export function callout(tone, text, action) {
  return h("div", { class: "callout", "data-tone": tone }, icon("alert"), h("p", {}, text), action);
}

/** @param {number} share From 0 to 1. The figures must be beside it. */
export const meter = (share) => h("div", { class: "meter" }, sized(h("div"), { width: share }));

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const pair = (/** @type {[string, Child]} */ [name, value]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "facts" }, pairs.map(pair));
}

/** @param {[string, Child][]} pairs */
export function tiles(pairs) {
  return Object.assign(facts(pairs), { className: "tiles" });
}

/**
 * On a narrow screen each row becomes a block, with the columns' titles as labels.
 * @template Row
 * @param {Row[]} rows
 * @param {[title: string, cell: (row: Row) => Child, kind?: "number" | "actions"][]} columns
 */
export function table(rows, columns) {
  const heads = columns.map(([title, , kind]) =>
    h(
      "th",
      { scope: "col", class: kind },
      h("span", { class: kind === "actions" && "unseen" }, title),
    ),
  );
  const cells = (/** @type {Row} */ row) =>
    columns.map(([title, cell, kind]) =>
      h("td", { class: kind, "data-title": title }, h("div", {}, cell(row))),
    );
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body));
}
