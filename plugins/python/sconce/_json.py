"""JSON, to and from the host, and from clients."""

import json
import math
import re
from typing import Any

from .errors import Error

MAX_DEPTH = 100
MAX_VALUES = 250_000

_BRACKET = re.compile(r"[][{}]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")

dump = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def load(text: str) -> dict[str, Any]:
    """One of the contract's objects, for which the empty string stands for `{}`."""
    return json.loads(text) if text not in ("", "{}") else {}


def from_client(data: bytes, what: str) -> dict[str, Any]:
    """An object that a client wrote, in UTF-8, or in UTF-16 with a byte order mark."""
    if not data:
        raise Error.invalid(f"{what} is empty; it must be a JSON object")
    try:
        is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = data.decode("utf-16", "replace") if is_utf16 else data.decode()
    except UnicodeDecodeError as cause:
        raise Error.invalid(f"{what} is not valid UTF-8, at byte {cause.start}") from None
    _check_size(text, what)
    try:
        value = _decode(text.lstrip("\ufeff"))
    except ValueError as cause:
        raise Error.invalid(f"{what} is not valid JSON: {cause}") from None
    if not isinstance(value, dict):
        raise Error.invalid(f"{what} must be a JSON object")
    if _SURROGATE_ESCAPE.search(text):
        # Half of a pair, as JavaScript leaves when it cuts a string, cannot pass to the host.
        value = _decode(dump(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return value


def _finite(text: str) -> float:
    if math.isfinite(number := float(text)):
        return number
    raise ValueError("a number is out of range")


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def _check_size(text: str, what: str) -> None:
    """Before anything is built, since the parser recurses, and values take far more than text."""
    # A value has at most four quotes, with its key's.
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_VALUES + 1)
    structure = "".join(pieces[::2])
    if len(pieces) > 4 * MAX_VALUES + 1 or sum(map(structure.count, ",[{")) > MAX_VALUES:
        raise Error.invalid(f"{what} holds more than {MAX_VALUES} values")
    depth = 0
    for bracket in _BRACKET.finditer(structure):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > MAX_DEPTH:
            raise Error.invalid(f"{what} nests more than {MAX_DEPTH} levels deep")
        if depth <= 0:
            break
