// A part of a page that shows what the server has: loading, loaded, or failed.

import { ApiError, messageOf, pause } from "../lib/api.js";
import { h, keepFocus, show } from "../lib/dom.js";
import { notify } from "./notices.js";
import { button, callout } from "./parts.js";

/** @import { Child } from "../lib/types.js" */

const REFRESH_MS = 3000;

/** @typedef {(news?: string) => Promise<void>} Refresh Loads again, and then gives the news. */

/**
 * Keeps itself up to date until the signal aborts.
 * @template Data
 * @param {AbortSignal} signal
 * @param {() => Promise<Data>} load
 * @param {(data: Data, refresh: Refresh) => Child} render
 */
export function view(signal, load, render, everyMs = REFRESH_MS) {
  const loading = h("div", { class: "loading" }, h("span", { class: "unseen" }, "Loading…"));
  const element = h("div", { class: "stack" }, loading);
  let shown = "";
  let latest = 0;

  /**
   * Leaves the page alone when nothing has changed, so that a selection lasts.
   * @param {string} state
   * @param {() => Child} content
   */
  function display(state, content) {
    if (state === shown || signal.aborted) return;
    shown = state;
    const restoreFocus = keepFocus();
    show(element, content());
    restoreFocus();
  }

  /** @type {Refresh} */
  async function refresh(news) {
    const turn = ++latest;
    try {
      const data = await load();
      if (turn === latest) display(JSON.stringify(data), () => render(data, refresh));
    } catch (error) {
      // The frame already says so, and the last figures are worth more than a second message.
      const isOutage = error instanceof ApiError && [0, 502, 503, 504].includes(error.status);
      if (turn === latest && !(isOutage && shown)) {
        const problem = callout(
          "bad",
          messageOf(error),
          button("Try again", () => refresh()),
        );
        display(messageOf(error), () => h("div", { role: "alert" }, problem));
      }
    }
    if (news) notify(news);
  }

  (async () => {
    while (!signal.aborted) {
      if (!shown || !document.hidden) await refresh();
      await pause(everyMs, signal);
    }
  })();
  return { element, refresh };
}
