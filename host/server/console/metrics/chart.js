// A line chart of the last few minutes. Its legend has the latest values, or those pointed at.

import { h, show, sized, svg } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { card } from "../ui/parts.js";
import { EVERY_MS, KEPT_MS } from "./watch.js";

/** @typedef {{ at: number, values: (?number)[] }} Point A value for each line. */

/** The chart widens by the minute, so that the first samples do not huddle at its edge. */
const MINUTE_MS = 60_000;

/** Points that are further apart are not joined. */
const GAP_MS = 5 * EVERY_MS;

/**
 * @param {object} spec
 * @param {string} spec.title
 * @param {string[]} spec.lines
 * @param {(value: number) => string} spec.format
 * @param {number} spec.least The lowest that the top of the scale goes.
 */
export function chart({ title, lines, format, least }) {
  const drawing = svg("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  });
  const cursor = h("div", { class: "cursor", hidden: true });
  const label = `${title}. The arrow keys show earlier values.`;
  const plot = h(
    "div",
    { class: "plot", tabindex: 0, role: "group", "aria-label": label },
    drawing,
    cursor,
  );
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const times = h("div", { class: "times", "aria-hidden": "true" });
  const legend = h("div", { class: "legend" });
  /** @type {Point[]} */
  let points = [];
  /** @type {?number} The time that is pointed at. */
  let pointed = null;
  let [end, span] = [0, MINUTE_MS];

  const across = (/** @type {number} */ at) => 1 - (end - at) / span;
  const nearest = (/** @type {number} */ at) =>
    points.reduce(
      (best, each) => (Math.abs(each.at - at) < Math.abs(best.at - at) ? each : best),
      points[0],
    );

  /** @param {?number} at */
  function point(at) {
    pointed = at;
    const latest = points.findLast((each) => end - each.at < GAP_MS);
    const chosen = at === null ? latest : nearest(at);
    cursor.hidden = at === null || !chosen;
    if (chosen) sized(cursor, { left: across(chosen.at) });
    const entries = lines.map((name, index) => {
      const value = chosen?.values[index] ?? null;
      const figure = h("b", {}, value === null ? "–" : format(value));
      return h("div", { class: `line-${index}` }, figure, h("span", {}, name));
    });
    show(legend, entries, at !== null && chosen && h("time", {}, clock(chosen.at)));
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const { right, width } = plot.getBoundingClientRect();
    point(end - ((right - clientX) / width) * span);
  });
  plot.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const next = step && points[points.indexOf(nearest(pointed ?? end)) + step];
    if (!next) return;
    legend.ariaLive = "polite";
    point(next.at);
  });
  for (const type of ["pointerleave", "blur"]) {
    plot.addEventListener(type, () => {
      legend.ariaLive = null;
      point(null);
    });
  }

  /** @param {Point[]} latest */
  function draw(latest) {
    end = Date.now();
    points = latest.filter(({ at }) => end - at <= KEPT_MS);
    const minutes = Math.max(Math.ceil((end - (points[0]?.at ?? end)) / MINUTE_MS), 1);
    span = minutes * MINUTE_MS;
    const top = roundUp(Math.max(least, ...points.flatMap(({ values }) => values.map(Number))));
    const paths = lines.flatMap((_, index) => {
      const runs = runsOf(points, index).map((run) =>
        run.map(({ at, values }) => [across(at) * 100, 100 - (Number(values[index]) / top) * 100]),
      );
      const stroke = runs.map((run) => `M${run.join(" ")}h0`).join("");
      const fill = runs.map((run) => `M${run[0][0]},100 ${run.join(" ")}V100z`).join("");
      const area = index === 0 ? [svg("path", { class: "area line-0", d: fill })] : [];
      return [...area, svg("path", { class: `line-${index}`, d: stroke })];
    });
    show(drawing, paths.reverse());
    show(
      scale,
      [format(top), format(top / 2), "0"].map((text) => h("span", {}, text)),
    );
    show(times, h("span", {}, `${minutes} min ago`), h("span", {}, "now"));
    if (!legend.ariaLive) point(pointed);
  }

  const element = card(title, null, legend, h("div", { class: "chart" }, scale, plot, times));
  return { element, draw };
}

/**
 * The stretches in which a line has values.
 * @param {Point[]} points
 * @param {number} line
 */
function runsOf(points, line) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (point.values[line] === null) return;
    const before = points[index - 1];
    if (!before || before.values[line] === null || point.at - before.at > GAP_MS) runs.push([]);
    runs.at(-1)?.push(point);
  });
  return runs;
}

/**
 * To a number whose half is round too.
 * @param {number} value
 */
export function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
