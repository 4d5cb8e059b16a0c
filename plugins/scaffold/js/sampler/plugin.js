// Never draws a token of the text in the option `ban`.

import { text } from "sconce";

/** @import { Plan, Policy, Turn } from "sconce" */

/**
 * @param {Turn} turn
 * @param {Plan} plan
 * @returns {Policy | void} A function would be called with the logits before every token.
 */
export function begin(turn, plan) {
  const banned = turn.options().get("ban", "string");
  if (!banned) return;
  const tokens = new Set(turn.model.tokenize([text(banned)]));
  plan.bias([...tokens].map((token) => [token, -Infinity]));
}
