"""Calls into the bindings that componentize-py makes, which exist only in a built plugin.

The bindings trap on a value of the wrong type, with no word of where it came from. So what goes to
the host passes through the checks here, which raise in the author's own call.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from ._json import load
from .errors import Error

# The plugin's imports, by name. It is empty until a request begins.
interfaces: dict[str, Any] = {}

# The most that one call reads or writes.
PIECE_BYTES = 1 << 20


def interface(name: str) -> Any:
    if not interfaces:
        raise RuntimeError(
            "the host can be called only during a request; code outside a function runs at build"
        )
    if name not in interfaces:
        raise RuntimeError(f"plugins of this kind do not get `{name}`")
    return interfaces[name]


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function that may fail."""
    try:
        return function(*arguments)
    except interfaces["results"].Err as failure:
        raise error_from(failure.value) from None


def error_from(raw: Any) -> Error:
    error = Error(raw.status, raw.code, raw.message)
    error.extra = load(raw.extra)
    return error


def read_all(read: Callable[[int], bytes]) -> bytes:
    return b"".join(iter(lambda: call(read, PIECE_BYTES), b""))


def string(value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, found {type(value).__name__}")
    if not value.isascii():
        # This raises for half of a surrogate pair.
        value.encode()
    return value


def optional_string(value: str | None) -> str | None:
    return None if value is None else string(value)


def data(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(memoryview(value))


def unsigned(value: int, bits: int = 32) -> int:
    if operator.index(value) >> bits:
        raise ValueError(f"expected an integer from 0 to {(1 << bits) - 1}, found {value}")
    return value


def token_list(tokens: Iterable[int]) -> list[int]:
    return [unsigned(token) for token in tokens]


def header_list(headers: dict[str, str] | None) -> list[tuple[str, str]]:
    return [(string(name), string(value)) for name, value in (headers or {}).items()]


def header_map(headers: list[tuple[str, str]]) -> dict[str, str]:
    joined: dict[str, str] = {}
    for name, value in headers:
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return joined
