"""One HTTP exchange."""

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from ._host import PIECE_BYTES, call, data, header_list, header_map, read_all, unsigned
from ._json import dump
from .errors import Error
from .fields import Fields

_LINE_BREAK = re.compile(r"\r\n?|\n")


class Request:
    """What the client sent, less its credentials."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.method: str = handle.method()
        # The prefix that the plugin is mounted under, and the path below it.
        self.mount: str = handle.mount()
        self.path: str = handle.path()
        # The decoded values of the route's placeholders.
        self.params: dict[str, str] = {}

    @cached_property
    def query(self) -> dict[str, str]:
        """The query's parameters, decoded. The last of a name wins."""
        return dict(parse_qsl(self.handle.query(), keep_blank_values=True))

    @cached_property
    def headers(self) -> dict[str, str]:
        """Names are in lower case. The values of one that repeats are joined by commas."""
        return header_map(self.handle.headers())

    @cached_property
    def body(self) -> bytes:
        """The whole body."""
        return read_all(self.handle.read)

    def json(self) -> Fields:
        """The body as a JSON object, whatever its content type says."""
        return Fields.parse(self.body, "the request body")


class Response:
    """What the client gets. The status and headers wait for the first byte of the body."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        # Words the end of a stream that fails after its first byte.
        self.failure: Callable[[Error], bytes | str] | None = None

    def start(self, status: int, headers: dict[str, str] | None = None) -> None:
        """Sets the status and headers. It fails once they have been sent."""
        call(self.handle.start, unsigned(status, 16), header_list(headers))

    def write(self, piece: bytes | str) -> None:
        """Sends part of the body."""
        call(self.handle.write, data(piece))

    def finish(self, last: bytes | str = b"") -> None:
        """Sends the last of the body and ends it. Returning from the route ends it too."""
        body, most = data(last), 16 * PIECE_BYTES
        for start in range(0, len(body) - most, most):
            self.write(body[start : start + most])
        call(self.handle.finish, body[max(len(body) - 1, 0) // most * most :])

    def json(self, value: object, status: int = 200, headers: dict[str, str] | None = None) -> None:
        """Sends a whole JSON response. A route may return the value in place of this."""
        given = {name.lower(): text for name, text in (headers or {}).items()}
        self.start(status, {"content-type": "application/json", **given})
        self.finish(dump(value))

    def error(self, error: Error, body: object) -> None:
        """Sends JSON with the error's status, and with `Retry-After` if the error says when."""
        seconds = error.extra.get("retry_after")
        headers = {} if seconds is None else {"retry-after": str(math.ceil(seconds))}
        self.json(body, error.status, headers)

    def stream(self, content_type: str, failure: Callable[[Error], bytes | str]) -> None:
        """Begins a stream, for `write`. A failure before the first byte gets a real status. A later
        one ends the stream with what `failure` makes of it, also if the host stops this plugin."""
        self.start(200, {"content-type": content_type, "cache-control": "no-cache"})
        stopped = Error.internal("the server had to stop this reply; its log has the cause")
        self.handle.on_abort(data(failure(stopped)))
        self.failure = failure

    def events(
        self, failure: Callable[[Error], str] | None = None, keep_alive_ms: int = 15_000
    ) -> "EventStream":
        """Begins a stream of server-sent events, with a comment after each long silence (0 is
        never). By default a failure is an event named `error`."""
        failure = failure or (lambda error: EventStream.frame(error.to_json(), "error"))
        self.stream("text/event-stream; charset=utf-8", failure)
        self.handle.keep_alive(b": keep-alive\n\n", unsigned(keep_alive_ms))
        return EventStream(self)


class EventStream:
    """Server-sent events."""

    def __init__(self, response: Response) -> None:
        self.response = response

    def send(self, value: object, event: str | None = None) -> None:
        """Sends a string as it is, and anything else as JSON."""
        self.response.write(self.frame(value, event))

    @staticmethod
    def frame(value: object, event: str | None = None) -> str:
        """The text of one event. Each line gets its own field, so no text can end the event."""
        text = _LINE_BREAK.sub("\ndata: ", value) if isinstance(value, str) else dump(value)
        name = f"event: {_LINE_BREAK.sub(' ', event)}\n" if event else ""
        return f"{name}data: {text}\n\n"
