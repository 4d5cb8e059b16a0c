"""Never draws a token of the text in the option `ban`."""

import math

from sconce import Plan, Policy, Text, Turn


def begin(turn: Turn, plan: Plan) -> Policy | None:
    if banned := turn.options().get("ban", str):
        tokens = turn.model.tokenize([Text(banned)])
        plan.bias(dict.fromkeys(tokens, -math.inf))
    # A function returned here would be called with the logits before every token.
    return None
