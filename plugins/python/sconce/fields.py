"""Typed reading of a JSON object: a request's body, options or settings."""

from typing import Any, Self, TypeVar, cast

from ._json import dump, from_client
from .errors import Error

T = TypeVar("T")

_KINDS: dict[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "an object",
}


class Fields:
    """Reads the keys of an object. `null` counts as absent, and a value of the wrong type is a 400
    that gives the whole path to it, such as `messages[2].role`.

    A `kind` is one of `str`, `bool`, `int`, `float`, `list` and `dict`.
    """

    def __init__(self, values: dict[str, Any], path: str = "") -> None:
        self.values, self.path = values, path

    @classmethod
    def parse(cls, text: bytes | str, what: str = "the text") -> Self:
        """Reads JSON that may be faulty, which errors call `what`. It must be an object."""
        return cls(from_client(text.encode() if isinstance(text, str) else text, what))

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, kind: type[T], within: tuple[float, float] | None = None) -> T | None:
        """The value of a key, if it has one. `within` gives a number's lowest and highest."""
        value = self.values.get(key)
        if value is None:
            return None
        value = self._checked(key, value, kind)
        if within and not within[0] <= value <= within[1]:
            raise self.error(key, f"must be from {within[0]} to {within[1]}, but is {value}")
        return cast(T, value)

    def require(self, key: str, kind: type[T], within: tuple[float, float] | None = None) -> T:
        """As `get`, for a key that must be there."""
        value = self.get(key, kind, within)
        if value is None:
            raise self.error(key, "is required")
        return value

    def strings(self, key: str) -> list[str]:
        """A list of strings, or one string by itself. It is empty if the key is absent."""
        if isinstance(one := self.values.get(key), str):
            return [one]
        items = enumerate(self.get(key, list) or [])
        return [self._checked(f"{key}[{index}]", item, str) for index, item in items]

    def object(self, key: str) -> Self:
        """An object. It is empty if the key is absent."""
        return type(self)(self.get(key, dict) or {}, self._name(key))

    def objects(self, key: str) -> list[Self]:
        """A list of objects. It is empty if the key is absent."""
        items = ((f"{key}[{index}]", item) for index, item in enumerate(self.get(key, list) or []))
        return [type(self)(self._checked(at, item, dict), self._name(at)) for at, item in items]

    def without(self, *keys: str) -> dict[str, Any]:
        """A copy without nulls and these keys. Name a protocol's fields, and options are left."""
        pairs = self.values.items()
        return {key: value for key, value in pairs if value is not None and key not in keys}

    def error(self, key: str, complaint: str) -> Error:
        """A 400 about a key. The message is its path followed by `complaint`."""
        return Error.invalid(f"`{self._name(key)}` {complaint}", param=self._name(key))

    def _name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def _checked(self, key: str, value: Any, kind: type) -> Any:
        found = type(value)
        if found is kind or (kind, found) == (float, int):
            return value
        # Some languages write every number as `3.0`.
        if (kind, found) == (int, float) and value.is_integer():
            return int(value)
        # A string may be a user's text, and errors reach logs.
        described = _KINDS[found] if found in (str, list, dict) else dump(value)
        raise self.error(key, f"must be {_KINDS[kind]}, but is {described}")
