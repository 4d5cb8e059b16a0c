// Says what came of an action, on the screen and to a screen reader.

import { messageOf } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { icon } from "./icons.js";

const SHOWN_MS = 5000;

const visible = h("div", { class: "notices", role: "status" });
const spoken = h("div", { class: "unseen", role: "status" });

export const notices = h("div", {}, visible, spoken);

/** @param {string} text */
export function notify(text) {
  const notice = h("div", { class: "notice" }, text);
  show(visible, notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

/**
 * It stays until it is dismissed, the next notice comes, or the user goes to another page.
 * @param {unknown} error
 */
export function notifyError(error) {
  const onclick = () => show(visible);
  const dismiss = h("button", { "aria-label": "Dismiss", onclick }, icon("close"));
  show(visible, h("div", { class: "notice", "data-tone": "bad" }, messageOf(error), dismiss));
}

addEventListener("hashchange", () => visible.querySelector("[data-tone]")?.remove());

/**
 * For what others can already see.
 * @param {string} text
 */
export function announce(text) {
  show(spoken, h("p", {}, text));
}

/** @param {string} text */
export async function copy(text) {
  if (!navigator.clipboard)
    throw new Error("Browsers copy only over HTTPS. Select the text instead.");
  await navigator.clipboard.writeText(text);
  notify("Copied.");
}
