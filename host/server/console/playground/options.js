// The options of a request. One that is left blank is not sent, so the server's default holds.

import { parseJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import {
  codeArea,
  field,
  input,
  jsonIn,
  numberIn,
  numberInput,
  objectIn,
  options,
} from "../ui/form.js";

/** @import { Json } from "../lib/types.js" */

const NUMBERS = [
  { key: "temperature", title: "Temperature", step: 0.1 },
  { key: "max_tokens", title: "Max tokens", step: 1 },
  { key: "top_p", title: "Top-p", step: 0.05 },
  { key: "top_k", title: "Top-k", step: 1 },
  { key: "min_p", title: "Min-p", step: 0.05 },
  { key: "repetition_penalty", title: "Repetition penalty", step: 0.05 },
  { key: "seed", title: "Seed", step: 1 },
];

const TOOL_EXAMPLE = '[{"name": "weather", "parameters": {"type": "object"}}]';

/** @param {HTMLInputElement} control */
const exactNumberIn = (control) =>
  /^[1-9]\d*$/.test(control.value) ? parseJson(control.value) : (numberIn(control) ?? undefined);

export function optionsPanel() {
  const system = h("textarea", { rows: 3, placeholder: "The model’s own" });
  const numbers = NUMBERS.map(({ step }) => numberInput({ step, placeholder: "Default" }));
  const effort = h("select", {}, options([["", "Default"], "none", "low", "medium", "high"]));
  const tools = codeArea("", { rows: 2, placeholder: TOOL_EXAMPLE });
  const more = codeArea("", { rows: 2, placeholder: '{"stop": ["\\n"]}' });
  const tracing = input({ type: "checkbox", checked: true });
  const key = input({
    type: "password",
    // A password manager would otherwise fill in the admin token.
    autocomplete: "new-password",
    placeholder: "None",
    onchange: () => session.set("key", key.value.trim()),
  });
  key.value = session.key;
  session.addEventListener("key", () => (key.value = session.key));

  const element = h(
    "div",
    { class: "fields" },
    field("System prompt", system),
    h(
      "div",
      { class: "pairs" },
      NUMBERS.map(({ title }, index) => field(title, numbers[index])),
      field("Reasoning", effort),
    ),
    field("Tools", tools, "A JSON list of functions."),
    field("More fields", more, "A JSON object, such as another sampler’s options."),
    field("API key", key, "Requests run as its tenant."),
    field("Trace requests", tracing),
  );

  /**
   * Throws if a field's JSON is wrong.
   * @param {Json[]} messages
   * @returns {Json}
   */
  function fields(messages) {
    const declared = [jsonIn(tools) ?? []]
      .flat()
      .map((tool) => (tool?.function ? tool : { type: "function", function: tool }));
    return {
      ...Object.fromEntries(
        NUMBERS.map(({ key }, index) => [key, exactNumberIn(numbers[index])]),
      ),
      reasoning_effort: effort.value || undefined,
      tools: declared.length ? declared : undefined,
      ...objectIn(more),
      messages: system.value.trim()
        ? [{ role: "system", content: system.value }, ...messages]
        : messages,
    };
  }
  return { element, fields, isTraced: () => tracing.checked };
}
