"""HTTP requests to other servers. Needs the capability `http` or `http=ORIGIN`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ._convert import json_text
from ._host import PIECE_BYTES, call, data, header_list, header_map, interface, read_all, string
from ._json import dump
from .errors import Error
from .fields import Fields


class _Answer(Fields):
    def error(self, key: str, complaint: str) -> Error:
        return _bad_answer(f"in another server's reply, {super().error(key, complaint).message}")


class Reply:
    """What a server answered, whatever its status. Iterate over it for the body as it comes."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.status: int = handle.status()
        self.headers = header_map(handle.headers())

    def __iter__(self) -> Iterator[bytes]:
        return iter(lambda: call(self.handle.read, PIECE_BYTES), b"")

    @cached_property
    def body(self) -> bytes:
        """The whole body."""
        return read_all(self.handle.read)

    def json(self) -> Fields:
        """The body as a JSON object. A fault in it is a 502."""
        body = self.body
        try:
            return _Answer.parse(body, "another server's reply")
        except Error as error:
            raise _bad_answer(error.message) from None


def send(
    method: str,
    url: str,
    *,
    headers: dict[str, str] | None = None,
    body: bytes | str = b"",
    json: object = None,
    timeout_ms: int | None = None,
    follow_redirects: bool = True,
) -> Reply:
    """Sends a request with `body` or `json`, and waits for the reply's headers."""
    if json is not None:
        named = {name.lower(): value for name, value in (headers or {}).items()}
        headers, body = {"content-type": "application/json", **named}, dump(json)
    options = json_text({"timeout_ms": timeout_ms, "follow_redirects": follow_redirects})
    arguments = string(method), string(url), header_list(headers), data(body), options
    return Reply(call(interface("outbound").send, *arguments))


def _bad_answer(message: str) -> Error:
    return Error(502, "upstream_failed", message)
