"""Telling a plugin's routes apart."""

import re
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import unquote

from .errors import Error
from .http import Request, Response

Handler = Callable[[Request, Response], object]
H = TypeVar("H", bound=Handler)

_PLACEHOLDER = re.compile(r"\{(\*?)([^{}]+)\}")


class Route:
    def __init__(self, written: str, handler: Handler) -> None:
        self.written, self.handler = " ".join(written.split()), handler
        pieces = _PLACEHOLDER.split(self.written)
        literals, stars, self.names = pieces[::3], pieces[1::3], pieces[2::3]
        groups = ["(.+)" if star else "([^/]+)" for star in stars] + [""]
        pairs = zip(map(re.escape, literals), groups, strict=True)
        self.pattern = re.compile("".join(literal + group for literal, group in pairs))
        # As in the host, fixed text goes before a placeholder, and that before the rest of a path.
        self.rank = [("{*" in part, "{" in part) for part in self.written.split("/")]


ROUTES: list[Route] = []


def route(written: str) -> Callable[[H], H]:
    """Marks the function that serves a route, such as `GET /models/{id}`, as the manifest has it.

    It takes the request and the response. What it returns, unless that is None, is sent as JSON.
    """

    def register(handler: H) -> H:
        ROUTES.append(Route(written, handler))
        ROUTES.sort(key=lambda route: route.rank)
        return handler

    return register


def dispatch(request: Request, response: Response) -> None:
    line = f"{request.method} {request.path}"
    for one in ROUTES:
        if found := one.pattern.fullmatch(line):
            request.params = dict(zip(one.names, map(unquote, found.groups()), strict=True))
            if (value := one.handler(request, response)) is not None:
                response.json(value)
            return
    raise Error(404, "not_found", f"there is no route {line}")
