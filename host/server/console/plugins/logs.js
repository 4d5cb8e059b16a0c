// Follows a plugin's log.

import { messageOf, pause } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { options } from "../ui/form.js";
import { card, empty } from "../ui/parts.js";
import { callPlugin } from "./parts.js";

/**
 * @import { Named } from "./parts.js"
 * @typedef {object} Line
 * @property {string} at
 * @property {string} level
 * @property {string} text
 * @property {?string} place
 * @property {string} request_id
 * @property {?string} tenant
 * @property {string} version
 */

const MAX_LINES = 1000;
const WAIT_SECONDS = 5;
const BETWEEN_MS = 500;
const RETRY_MS = 3000;

/** Within this many pixels of its end, the log follows new lines. */
const NEAR_END = 24;

/**
 * @param {Named} plugin
 * @param {AbortSignal} signal
 */
export function logsCard(plugin, signal) {
  const lines = h("div", {
    class: "log",
    role: "log",
    tabindex: 0,
    "aria-label": "Log lines",
    "aria-live": "off",
  });
  const state = empty("Loading…");
  const levels = options([
    ["debug", "All levels"],
    ["info", "Info and above"],
    ["warn", "Warnings and errors"],
  ]);
  const level = h(
    "select",
    { class: "small", "aria-label": "Level", onchange: () => (lines.dataset.least = level.value) },
    levels,
  );

  /** @param {{ lines: Line[], missed: number }} page */
  function append(page) {
    const follows = lines.scrollHeight - lines.scrollTop - lines.clientHeight < NEAR_END;
    if (page.missed)
      lines.append(h("p", { class: "muted" }, `${page.missed} earlier lines are no longer kept.`));
    lines.append(...page.lines.slice(-MAX_LINES).map(logLine));
    while (lines.childElementCount > MAX_LINES) lines.firstElementChild?.remove();
    if (follows) lines.scrollTop = lines.scrollHeight;
  }

  (async () => {
    for (let after = 0, wait = 0; !signal.aborted; wait = WAIT_SECONDS) {
      try {
        const page = await callPlugin(plugin, "GET", ["logs"], { query: { after, wait }, signal });
        after = page.last;
        append(page);
        state.textContent = "Nothing has been logged. New lines appear here as they come.";
        state.hidden = lines.childElementCount > 0;
        await pause(BETWEEN_MS, signal);
      } catch (error) {
        state.textContent = messageOf(error);
        state.hidden = false;
        await pause(RETRY_MS, signal);
      }
    }
  })();
  return card("Logs", level, lines, state);
}

/** @param {Line} line */
function logLine({ at, level, text, place, request_id, tenant, version }) {
  return h(
    "div",
    { "data-level": level },
    h("time", { datetime: at }, clock(at)),
    h("span", { class: "level" }, level),
    h(
      "div",
      {},
      h("p", {}, text),
      h(
        "p",
        { class: "muted" },
        place && `${place}\n`,
        [version, tenant, request_id].filter(Boolean).join(" · "),
      ),
    ),
  );
}
