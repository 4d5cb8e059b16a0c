// Labelled controls, and forms that show what went wrong.

import { messageOf, parseJson } from "../lib/api.js";
import { h, newId, show } from "../lib/dom.js";
import { callout, whileBusy } from "./parts.js";

/** @import { Child, Json } from "../lib/types.js" */

const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** @param {Json} attributes */
export const input = (attributes = {}) => h("input", { ...LITERAL, ...attributes });

/** @param {Json} attributes */
export const numberInput = (attributes = {}) => input({ type: "number", ...attributes });

/**
 * @param {string} text
 * @param {Json} attributes
 */
export function codeArea(text, attributes = {}) {
  return h("textarea", { ...LITERAL, class: "mono", rows: 4, ...attributes }, text);
}

/**
 * @param {(string | [value: string, text: string])[]} choices
 * @param {?string} [chosen]
 */
export function options(choices, chosen) {
  return choices.map((choice) => {
    const [value, text] = typeof choice === "string" ? [choice, choice] : choice;
    return h("option", { value, selected: value === chosen }, text);
  });
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  control.id = newId();
  const about = hint ? h("p", { class: "hint", id: newId() }, hint) : null;
  if (about) control.setAttribute("aria-describedby", about.id);
  const kind = control.matches("[type=checkbox]") ? "field check" : "field";
  return h("div", { class: kind }, h("label", { for: control.id }, label), control, about);
}

/** @param {HTMLInputElement} control */
export const numberIn = (control) => (control.value === "" ? null : Number(control.value));

/**
 * @param {HTMLTextAreaElement} control
 * @returns {any} `null` if it is blank.
 */
export function jsonIn(control) {
  try {
    return parseJson(control.value.trim() || "null");
  } catch (error) {
    throw new Error(`“${control.labels[0].textContent}” is not JSON: ${messageOf(error)}`);
  }
}

/**
 * @param {HTMLTextAreaElement} control
 * @returns {Json}
 */
export function objectIn(control) {
  const value = jsonIn(control) ?? {};
  if (typeof value === "object" && !Array.isArray(value)) return value;
  throw new Error(`“${control.labels[0].textContent}” must be a JSON object, in braces.`);
}

/**
 * @typedef {object} Form
 * @property {Child} body
 * @property {string} verb What its button says.
 * @property {() => unknown} submit What it throws is shown in the form.
 * @property {boolean} [isDangerous]
 */

/**
 * @param {Form} spec
 * @param {Child} [otherButtons]
 */
export function form({ body, verb, submit, isDangerous }, otherButtons) {
  const problem = h("div", { role: "alert" });
  const go = h("button", { class: `button ${isDangerous ? "destroy" : "primary"}` }, verb);
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    show(problem);
    whileBusy(go, submit).catch((error) => {
      show(problem, callout("bad", messageOf(error)));
      problem.scrollIntoView({ block: "nearest" });
    });
  };
  const fields = h("div", { class: "fields" }, body, problem);
  return h("form", { onsubmit }, fields, h("footer", {}, otherButtons, go));
}
