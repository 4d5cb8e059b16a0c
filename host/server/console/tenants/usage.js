// Tokens by day, tenant and model.

import { admin } from "../lib/api.js";
import { h, show, sized } from "../lib/dom.js";
import { brief, whole } from "../lib/format.js";
import { roundUp } from "../metrics/chart.js";
import { field, input, options } from "../ui/form.js";
import { notifyError } from "../ui/notices.js";
import { card, empty, pageHead, table, tiles } from "../ui/parts.js";
import { view } from "../ui/view.js";

/**
 * @import { Page, Tenant } from "../lib/types.js"
 * @typedef {Record<(typeof COUNTS)[number][0], number>} Work
 * @typedef {Work & { day: string, tenant: string, model: string }} Row
 * @typedef {{ from: string, to: string, usage: Row[], total: Work }} Report
 */

const DAY_MS = 86_400_000;

/** A report is a query of the store. */
const REFRESH_MS = 15_000;

const COUNTS = /** @type {const} */ ([
  ["generations", "Generations"],
  ["prompt_tokens", "Prompt tokens"],
  ["cached_tokens", "Cached tokens"],
  ["output_tokens", "Output tokens"],
]);

const dayOf = (/** @type {number} */ ms) => new Date(ms).toISOString().slice(0, 10);
const tokensOf = (/** @type {Work} */ work) => work.prompt_tokens + work.output_tokens;

/** @type {Page} */
export function usagePage({ query, signal }) {
  const chosen = query.get("tenant");
  const tenant = h(
    "select",
    {},
    options([["", "All tenants"], ...(chosen ? [chosen] : [])], chosen),
  );
  const from = input({ type: "date", value: `${dayOf(Date.now()).slice(0, 8)}01` });
  const to = input({ type: "date", value: dayOf(Date.now()) });
  admin("GET", ["tenants"]).then((/** @type {{ tenants: Tenant[] }} */ { tenants }) => {
    show(tenant, options([["", "All tenants"], ...tenants.map(({ name }) => name)], tenant.value));
  }, notifyError);

  const load = () =>
    admin("GET", ["usage"], { query: { tenant: tenant.value, from: from.value, to: to.value } });
  const { element, refresh } = view(signal, load, render, REFRESH_MS);
  const filters = h(
    "div",
    { class: "filters", onchange: () => refresh() },
    field("Tenant", tenant),
    field("From", from),
    field("To", to),
  );
  return h(
    "div",
    { class: "page" },
    pageHead("Usage", "The work that each tenant has had done. Days are in UTC."),
    filters,
    element,
  );
}

/** @param {Report} report */
function render(report) {
  const totals = tiles(COUNTS.map(([key, title]) => [title, whole(report.total[key])]));
  if (!report.usage.length)
    return [totals, h("div", { class: "card" }, empty("Nothing was used in this period."))];
  const rows = [...sums(report.usage, (row) => `${row.tenant} ${row.model}`).values()];
  rows.sort((left, right) => tokensOf(right) - tokensOf(left));
  /** @type {[string, (row: Row) => string, "number"][]} */
  const counts = COUNTS.map(([key, title]) => [title, (row) => whole(row[key]), "number"]);
  return [
    totals,
    dailyCard(report),
    card(
      "By tenant and model",
      null,
      table(rows, [
        ["Tenant", (row) => h("b", {}, row.tenant)],
        ["Model", (row) => row.model],
        ...counts,
      ]),
    ),
  ];
}

/**
 * @param {Row[]} rows
 * @param {(row: Row) => string} groupOf
 */
function sums(rows, groupOf) {
  /** @type {Map<string, Row>} */
  const groups = new Map();
  for (const row of rows) {
    const sum = groups.get(groupOf(row));
    if (!sum) groups.set(groupOf(row), { ...row });
    else for (const [key] of COUNTS) sum[key] += row[key];
  }
  return groups;
}

/** @param {Report} report */
function dailyCard({ from, to, usage }) {
  const days = sums(usage, (row) => row.day);
  const top = roundUp(Math.max(10, ...[...days.values()].map(tokensOf)));
  const bars = [];
  for (let ms = Date.parse(from); ms <= Date.parse(to); ms += DAY_MS) {
    const { prompt_tokens: prompt = 0, output_tokens: output = 0 } = days.get(dayOf(ms)) ?? {};
    const title = `${dayOf(ms)}: ${whole(prompt)} prompt and ${whole(output)} output tokens`;
    const parts = [output, prompt].map((count, index) =>
      sized(h("div", { class: `line-${index}` }), { height: count / top }),
    );
    bars.push(h("div", { title, role: "img" }, parts));
  }
  const spans = (/** @type {string[]} */ texts) => texts.map((text) => h("span", {}, text));
  const keys = ["output", "prompt"].map((name, index) =>
    h("div", { class: `line-${index}` }, h("span", {}, name)),
  );
  return card(
    "Tokens by day",
    h("div", { class: "legend" }, keys),
    h(
      "div",
      { class: "chart" },
      h("div", { class: "scale", "aria-hidden": "true" }, spans([brief(top), brief(top / 2), "0"])),
      h("div", { class: "plot bars" }, bars),
      h("div", { class: "times", "aria-hidden": "true" }, spans([from, to])),
    ),
  );
}
