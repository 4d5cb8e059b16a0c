// Live charts of the server's load.

import { h, show } from "../lib/dom.js";
import { brief, duration, percent, whole } from "../lib/format.js";
import { options } from "../ui/form.js";
import { callout, pageHead, tiles } from "../ui/parts.js";
import { chart } from "./chart.js";
import { quantile, rate, total } from "./samples.js";
import { watch } from "./watch.js";

/**
 * @import { Page } from "../lib/types.js"
 * @import { Sample } from "./samples.js"
 * @typedef {{ now: Sample, last: Sample, earlier: Sample, model: string }} Moment
 *   `last` is the sample before `now`, and `earlier` the first of the latency window.
 */

/** Latencies are of the requests that ended within this many samples. */
const LATENCY_WINDOW = 15;

/**
 * @param {string} title
 * @param {string} name
 */
const latency = (title, name) => ({
  title,
  lines: ["median", "95th percentile"],
  format: (/** @type {number} */ seconds) => duration(seconds * 1000),
  least: 0.01,
  read: (/** @type {Moment} */ { earlier, now, model }) =>
    [0.5, 0.95].map((share) => quantile(earlier, now, name, model, share)),
});

/**
 * @param {string[]} kinds
 * @returns {(moment: Moment) => (?number)[]}
 */
function tokenRates(...kinds) {
  return ({ last, now, model }) =>
    kinds.map((kind) => rate(last, now, "tokens_total", { model, kind }));
}

const CHARTS = [
  {
    title: "Output throughput",
    lines: ["tokens/s"],
    format: brief,
    least: 10,
    read: tokenRates("output"),
  },
  {
    title: "Prompt throughput",
    lines: ["tokens/s", "cached"],
    format: brief,
    least: 10,
    read: tokenRates("prompt", "cached"),
  },
  latency("Time to first token", "time_to_first_token_seconds"),
  latency("Request duration", "request_duration_seconds"),
  {
    title: "Queue",
    lines: ["running", "waiting"],
    format: whole,
    least: 4,
    read: (/** @type {Moment} */ { now, model }) =>
      ["sequences_running", "sequences_queued"].map((name) => total(now, name, { model })),
  },
  {
    title: "KV cache",
    lines: ["in use"],
    format: percent,
    least: 0.1,
    read: (/** @type {Moment} */ { now, model }) => [
      total(now, "kv_pages_used", { model }) / (total(now, "kv_pages", { model }) || 1),
    ],
  },
];

/** @type {Page} */
export function metricsPage({ signal }) {
  const choice = h("select", { "aria-label": "Model", onchange: draw });
  const summary = h("div", { class: "stack" });
  const charts = CHARTS.map(chart);
  let listed = "";

  function draw() {
    const { samples, refusal } = watch;
    const latest = samples.at(-1);
    const names = (latest?.series.get("kv_pages") ?? []).map(({ labels }) => labels.model);
    if (JSON.stringify(names) !== listed) {
      listed = JSON.stringify(names);
      show(choice, options([["", "All models"], ...names], choice.value));
    }
    const model = choice.value;
    show(
      summary,
      refusal && callout("bad", `/metrics cannot be read. ${refusal}`),
      totals(latest, model),
    );
    CHARTS.forEach(({ read }, which) => {
      const points = samples.map((now, index) => {
        const back = (/** @type {number} */ steps) => samples[Math.max(index - steps, 0)];
        return {
          at: now.at,
          values: read({ now, last: back(1), earlier: back(LATENCY_WINDOW), model }),
        };
      });
      charts[which].draw(points);
    });
  }

  watch.addEventListener("sample", draw, { signal });
  draw();
  return h(
    "div",
    { class: "page" },
    pageHead(
      "Metrics",
      "Totals since the server started, and its load while this console is open.",
      choice,
    ),
    summary,
    h(
      "div",
      { class: "columns" },
      charts.map(({ element }) => element),
    ),
  );
}

/**
 * @param {Sample | undefined} sample
 * @param {string} model
 */
function totals(sample, model) {
  const sum = (/** @type {string} */ name, labels = {}) =>
    sample ? total(sample, name, { model, ...labels }) : 0;
  const statuses = new Set(
    sample?.series.get("requests_total")?.map(({ labels }) => labels.status),
  );
  const faults = [...statuses].filter((status) => Number(status) >= 500);
  const failed = faults.reduce((count, status) => count + sum("requests_total", { status }), 0);
  const [prompt, cached, output] = ["prompt", "cached", "output"].map((kind) =>
    sum("tokens_total", { kind }),
  );
  return tiles([
    ["Requests", sample ? whole(sum("requests_total")) : "–"],
    ["Server errors", sample ? whole(failed) : "–"],
    ["Output tokens", sample ? whole(output) : "–"],
    ["Prefix cache hits", prompt ? percent(cached / prompt) : "–"],
  ]);
}
