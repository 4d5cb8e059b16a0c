// Reads the OpenMetrics text format, and computes what Prometheus would from it.

/**
 * @typedef {Record<string, string>} Labels
 * @typedef {Map<string, { labels: Labels, value: number }[]>} Series By name, without `sconce_`.
 * @typedef {{ at: number, series: Series }} Sample
 */

const LINE = /^sconce_(\w+)(?:\{(.*)\})? (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

/**
 * @param {string} page
 * @returns {Series}
 */
export function parse(page) {
  const series = new Map();
  for (const [, name, pairs = "", value] of page.matchAll(LINE)) {
    const entries = [...pairs.matchAll(LABEL)].map(([, key, text]) => [key, unescape(text)]);
    if (!series.has(name)) series.set(name, []);
    series.get(name).push({ labels: Object.fromEntries(entries), value: Number(value) });
  }
  return series;
}

/** @param {string} text */
function unescape(text) {
  return text.replace(/\\(.)/g, (_, escaped) => (escaped === "n" ? "\n" : escaped));
}

/**
 * The sum of the series that have these labels. An empty label matches any.
 * @param {Sample} sample
 * @param {string} name
 * @param {Labels} wanted
 */
export function total(sample, name, wanted) {
  const conditions = Object.entries(wanted).filter(([, text]) => text);
  return (sample.series.get(name) ?? [])
    .filter(({ labels }) => conditions.every(([key, text]) => labels[key] === text))
    .reduce((sum, { value }) => sum + value, 0);
}

/**
 * A counter's growth in a second, or `null` across a restart.
 * @param {Sample} before
 * @param {Sample} after
 * @param {string} name
 * @param {Labels} wanted
 */
export function rate(before, after, name, wanted) {
  const growth = total(after, name, wanted) - total(before, name, wanted);
  return growth >= 0 && after.at > before.at ? (growth * 1000) / (after.at - before.at) : null;
}

/**
 * Estimates a quantile of what a histogram took in between two samples; `null` if that is nothing.
 * @param {Sample} before
 * @param {Sample} after
 * @param {string} name
 * @param {string} model With none, all requests that used a model.
 * @param {number} share From 0 to 1.
 */
export function quantile(before, after, name, model, share) {
  /** @type {Map<number, number>} */
  const counts = new Map();
  for (const [sample, sign] of /** @type {const} */ ([
    [after, 1],
    [before, -1],
  ])) {
    for (const { labels, value } of sample.series.get(`${name}_bucket`) ?? []) {
      if (model ? labels.model !== model : !labels.model) continue;
      const bound = labels.le === "+Inf" ? Infinity : Number(labels.le);
      counts.set(bound, (counts.get(bound) ?? 0) + sign * value);
    }
  }
  const rank = share * (counts.get(Infinity) ?? 0);
  if (rank <= 0) return null;
  let [floor, below] = [0, 0];
  for (const [bound, count] of [...counts].sort(([left], [right]) => left - right)) {
    if (bound === Infinity) break;
    if (count >= rank) return floor + ((bound - floor) * (rank - below)) / (count - below);
    [floor, below] = [bound, count];
  }
  return floor;
}
