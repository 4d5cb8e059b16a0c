// Puts the answer in upper case when the option `shout` is true.

import { text } from "sconce";

/** @import { Filter, Turn } from "sconce" */

/**
 * @param {Turn} turn
 * @returns {Filter | undefined}
 */
export function begin(turn) {
  if (!turn.options().get("shout", "boolean")) return;
  return {
    // The text may be cut anywhere. What you hold back here, yield at last from `finish`.
    *push(delta) {
      yield delta.type === "text" ? text(delta.text.toUpperCase()) : delta;
    },
  };
}
