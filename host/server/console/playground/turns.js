// The messages of a conversation.

import { h, show } from "../lib/dom.js";
import { brief, counted, duration } from "../lib/format.js";
import { codeArea, field, form } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { badge, callout, code } from "../ui/parts.js";

/**
 * @import { Child } from "../lib/types.js"
 * @import { Call, Reply } from "./chat.js"
 * @import { Draft } from "./composer.js"
 * @typedef {{ call: Call, text: string }} Result
 */

/** @param {Draft} draft */
export function userTurn({ text, images }) {
  const pictures = images.map(({ name, url }) => h("img", { src: url, alt: name }));
  return h(
    "article",
    { class: "turn user", "aria-label": "You" },
    pictures,
    text && h("p", { class: "prose" }, text),
  );
}

/** @param {Result[]} results */
export function resultsTurn(results) {
  const boxes = results.map(({ call, text }) =>
    callBox("Result of", call.function.name, h("pre", {}, text)),
  );
  return h("article", { class: "turn", "aria-label": "Tool results" }, boxes);
}

/**
 * @param {string} title
 * @param {string} name
 * @param {HTMLElement} body
 */
function callBox(title, name, body) {
  return h(
    "div",
    { class: "call", role: "group", "aria-label": `${title} ${name}` },
    h("header", {}, icon("call"), title, code(name)),
    body,
  );
}

/**
 * @param {Reply} reply
 * @param {string} model
 */
export function replyTurn(reply, model) {
  const [reasoning, text] = [new Text(), new Text()];
  const thinking = h(
    "details",
    { class: "reasoning", open: true, hidden: true },
    h("summary", {}, "Reasoning"),
    h("p", { class: "prose" }, reasoning),
  );
  const calls = h("div", { class: "stack close" });
  const element = h(
    "article",
    { class: "turn reply", "aria-label": "Reply", "aria-busy": "true" },
    h("header", {}, model),
    thinking,
    h("p", { class: "prose answer" }, text),
    calls,
  );

  /** Only appends, so that a selection survives. */
  function update() {
    thinking.hidden = !reply.reasoning.trim();
    reasoning.appendData(reply.reasoning.trimStart().slice(reasoning.length));
    text.appendData(reply.text.trimStart().slice(text.length));
    show(
      calls,
      reply.calls.map(({ function: call }) =>
        callBox("Call to", call.name, h("pre", {}, call.arguments)),
      ),
    );
  }

  /** @param {{ isStopped: boolean, problem: string, actions: Child }} ending */
  function end({ isStopped, problem, actions }) {
    element.ariaBusy = null;
    const marks = [
      isStopped && badge("stopped"),
      reply.finish === "length" && badge("reached its limit", "warn"),
    ];
    if (problem) element.append(h("div", { role: "alert" }, callout("bad", problem)));
    element.append(
      h(
        "footer",
        {},
        h("div", { class: "row" }, marks, figures(reply)),
        h("div", { class: "row" }, actions),
      ),
    );
  }
  return { element, update, end };
}

/** @param {Reply} reply */
function figures({ usage, firstMs, lastMs }) {
  const tokens = usage?.completion_tokens ?? 0;
  const parts = [
    usage && counted(tokens, "token"),
    firstMs !== null &&
      tokens > 1 &&
      lastMs > firstMs &&
      `${brief(((tokens - 1) * 1000) / (lastMs - firstMs))} tokens/s`,
    firstMs !== null && `first in ${duration(firstMs)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/**
 * The playground runs no tool, so the user answers for each.
 * @param {Call[]} calls
 * @param {(results: Result[]) => void} send
 */
export function resultsForm(calls, send) {
  const areas = calls.map(() => codeArea("", { rows: 1, required: true }));
  return form({
    body: calls.map((call, index) =>
      field(
        `Result of ${call.function.name}`,
        areas[index],
        calls.length > 1 && `For call ${index + 1} above.`,
      ),
    ),
    verb: "Send results",
    submit: () => send(calls.map((call, index) => ({ call, text: areas[index].value }))),
  });
}
