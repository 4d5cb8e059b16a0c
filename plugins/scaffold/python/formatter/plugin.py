"""Puts the answer in upper case when the option `shout` is true."""

from collections.abc import Iterator

from sconce import Delta, Filter, Text, Turn


def begin(turn: Turn) -> Filter | None:
    return Shout() if turn.options().get("shout", bool) else None


class Shout(Filter):
    # The text may be cut anywhere. What you hold back here, yield at last from `finish`.
    def push(self, delta: Delta) -> Iterator[Delta]:
        yield Text(delta.text.upper()) if isinstance(delta, Text) else delta
