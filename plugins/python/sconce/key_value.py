"""Values that outlast a request, apart for each tenant. Needs the capability `key-value`."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ._host import call, data, interface, string, unsigned
from ._json import dump


def get(key: str) -> bytes | None:
    """The value of a key."""
    return call(interface("key_value").get, string(key))


def set(key: str, value: bytes | str, ttl_ms: int | None = None) -> None:
    """Sets a key, for `ttl_ms` from now or else for good."""
    call(interface("key_value").set, string(key), data(value), _ttl(ttl_ms))


def delete(key: str) -> None:
    """Removes a key, if it is there."""
    call(interface("key_value").delete, string(key))


def compare_and_swap(
    key: str, expected: bytes | None, value: bytes | None, ttl_ms: int | None = None
) -> bool:
    """Sets a key only if its value is `expected`, and returns whether it did. None is absent."""
    both = (None if one is None else data(one) for one in (expected, value))
    return call(interface("key_value").compare_and_swap, string(key), *both, _ttl(ttl_ms))


def update_json(key: str, change: Callable[[Any], Any], ttl_ms: int | None = None) -> Any:
    """Stores and returns what `change` makes of a key's JSON, which is None if it is absent.
    It calls `change` again if another request changed the key first."""
    while True:
        old = get(key)
        new = change(None if old is None else json.loads(old))
        if compare_and_swap(key, old, dump(new).encode(), ttl_ms):
            return new


def keys(prefix: str = "") -> Iterator[str]:
    """The keys that start with `prefix`, in the order of their bytes."""
    after = None
    while page := call(interface("key_value").keys, string(prefix), after, 1000):
        yield from page
        after = page[-1]


def _ttl(ttl_ms: int | None) -> int | None:
    return None if ttl_ms is None else unsigned(ttl_ms, 64)
