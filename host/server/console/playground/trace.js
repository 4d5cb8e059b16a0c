// Shows a request's way through the plugins and the engine. docs/observing.md describes a trace.

import { admin, messageOf, request } from "../lib/api.js";
import { h, show, sized } from "../lib/dom.js";
import { counted, duration, whole } from "../lib/format.js";
import { session } from "../lib/session.js";
import { copy } from "../ui/notices.js";
import { badge, button, callout, code, empty, facts, muted } from "../ui/parts.js";

/**
 * @import { Child } from "../lib/types.js"
 * @typedef {{ id: number, text: string, marker?: boolean }} Token
 * @typedef {{ name: string, start_ms: number, ms: ?number, cpu_ms: ?number, failed: boolean }} Run
 *
 * @typedef {object} Stage
 * @property {string} plugin
 * @property {string} stage
 * @property {string} [key]
 * @property {unknown} value
 * @property {boolean} [withheld]
 *
 * @typedef {object} Generation
 * @property {number} start_ms
 * @property {?number} ms
 * @property {?number} queue_ms
 * @property {?number} prefill_ms
 * @property {?number} decode_ms
 * @property {?number} prompt_tokens
 * @property {?number} cached_tokens
 * @property {?number} output_tokens
 * @property {?string} template
 * @property {?string} finish
 * @property {?Token[]} prompt
 * @property {?Token[]} tokens
 * @property {?Stage[]} plan
 * @property {string[]} withheld
 *
 * @typedef {object} Trace
 * @property {string} route
 * @property {?number} status
 * @property {?number} ms
 * @property {?{ message: string }} error
 * @property {boolean} truncated
 * @property {Generation[]} generations
 * @property {Run[]} plugins
 * @property {{ plugin: string, level: string, text: string }[]} logs
 */

const MAX_TOKENS_SHOWN = 4000;

/** A plugin may outlive its response by a moment. */
const WAIT_SECONDS = 2;

export function tracePanel() {
  const element = h("div", { class: "trace stack" });
  /** @type {?string} */
  let wanted = null;

  /** @param {?string} id A request's. */
  async function open(id) {
    wanted = id;
    if (!id)
      return show(
        element,
        empty("Send a message to see its prompt, its sampling plan and the time in each plugin."),
      );
    show(element, h("div", { class: "loading" }));
    const content = await fetchTrace(id).then(render, (error) => callout("warn", messageOf(error)));
    if (wanted === id) show(element, content);
  }
  open(null);
  return { element, open };
}

/**
 * The operator's copy is whole, and a tenant's lacks what the operator keeps back.
 * @param {string} id
 * @returns {Promise<Trace>}
 */
async function fetchTrace(id) {
  const query = { wait: WAIT_SECONDS };
  if (session.token) return admin("GET", ["traces", id], { query });
  return (
    await request("GET", `tenant/traces/${encodeURIComponent(id)}`, { query, secret: session.key })
  ).json();
}

/** @param {Trace} trace */
function render(trace) {
  const status = badge(String(trace.status ?? "running"), trace.error ? "bad" : "good");
  const logs = trace.logs.map(({ plugin, level, text }) =>
    h("li", {}, muted(`${plugin} ${level}`), h("pre", {}, text)),
  );
  return [
    h(
      "div",
      { class: "row spread" },
      code(trace.route),
      h("div", { class: "row" }, trace.ms !== null && muted(duration(trace.ms)), status),
    ),
    trace.error && callout("bad", trace.error.message),
    trace.truncated &&
      callout("warn", "The trace reached its limit of size, so parts are missing."),
    part("Timeline", null, timeline(trace)),
    trace.generations.flatMap(generationParts),
    logs.length > 0 && part("Logs", null, h("ul", { class: "stack close" }, logs)),
    h(
      "div",
      {},
      button("Copy as JSON", () => copy(JSON.stringify(trace, null, 2)), {
        kind: "small",
        icon: "copy",
      }),
    ),
  ];
}

/**
 * @param {string} title
 * @param {Child} note
 * @param {Child} body
 */
function part(title, note, body) {
  return h(
    "section",
    { class: "stack close", "aria-label": title },
    h("div", { class: "row spread" }, h("h3", {}, title), muted(note)),
    body,
  );
}

/** @param {Trace} trace */
function timeline({ ms, plugins, generations }) {
  const runs = plugins.map((run) => ({
    name: run.name,
    start: run.start_ms,
    length: run.ms ?? 0,
    figure: run.failed ? "failed" : `${duration(run.cpu_ms ?? 0)} CPU`,
    kind: run.failed ? "failed" : "line-1",
  }));
  const phases = generations.flatMap(({ start_ms, ms, queue_ms, prefill_ms, decode_ms }) => {
    const lengths = Object.entries({ queue: queue_ms, prefill: prefill_ms, decode: decode_ms });
    // The engine's phases end with the generation, which began with its template.
    let end =
      start_ms +
      Math.max(Number(ms) - Number(queue_ms) - Number(prefill_ms) - Number(decode_ms), 0);
    return lengths.flatMap(([name, length]) => {
      if (length === null) return [];
      end += length;
      return { name, start: end - length, length, figure: duration(length), kind: "line-0" };
    });
  });
  const spans = [...runs, ...phases];
  const total = Math.max(ms ?? 0, ...spans.map(({ start, length }) => start + length));
  const rows = spans.map(({ name, start, length, figure, kind }) => {
    const bar = sized(h("div", { class: kind }), {
      "margin-left": start / total,
      width: length / total,
    });
    return h("li", {}, h("span", {}, name), h("div", { class: "track" }, bar), muted(figure));
  });
  return h("ul", { class: "timeline" }, rows);
}

/** @param {Generation} generation */
function generationParts({ prompt, tokens, plan, template, finish, withheld, ...counts }) {
  const absent = (/** @type {string} */ key) =>
    muted(withheld.includes(key) ? "Only the operator sees this. Sign in." : "None");
  const valueOf = (/** @type {Stage} */ { stage, key, value, withheld }) => {
    // A seed is a number, which comes as a string to keep its 64 bits.
    const written = stage === "seed" ? value : JSON.stringify(value);
    return [key, withheld ? "withheld" : value !== null && written].filter(Boolean).join(" ");
  };
  const stages = plan?.length
    ? facts(plan.map((each) => [`${each.plugin} · ${each.stage}`, code(valueOf(each))]))
    : absent("plan");
  const note = (/** @type {Child[]} */ ...parts) => parts.filter(Boolean).join(" · ");
  const [read, cached, written] = [
    counts.prompt_tokens,
    counts.cached_tokens,
    counts.output_tokens,
  ].map(Number);
  return [
    part(
      "Prompt",
      note(template, counted(read, "token"), `${whole(cached)} cached`),
      prompt?.length ? tokenList(prompt) : absent("prompt"),
    ),
    part("Sampling plan", null, stages),
    part(
      "Output",
      note(counted(written, "token"), finish),
      tokens?.length ? tokenList(tokens) : absent("tokens"),
    ),
  ];
}

/** @param {Token[]} tokens */
function tokenList(tokens) {
  const shown = tokens
    .slice(0, MAX_TOKENS_SHOWN)
    .map(({ id, text, marker }) => h("span", { class: marker && "marker", title: id }, text));
  const rest = tokens.length - shown.length;
  return h(
    "div",
    { class: "tokens", tabindex: 0 },
    shown,
    rest > 0 && h("p", { class: "muted" }, `and ${whole(rest)} more`),
  );
}
