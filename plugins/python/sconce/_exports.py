"""The module that componentize-py wraps: a class for each interface that a plugin may export."""

# Whatever the author's code raises must be logged here, since the bindings can only trap.
# ruff: noqa: BLE001

import contextlib
import functools
import gc
import importlib
import os
from collections.abc import Callable
from typing import Any

import componentize_py_types as results

from . import _host, context, decoding, http
from ._convert import conversation_from_host, from_host, json_text, to_host
from ._loading import describe, load_plugin
from .errors import Error
from .model import Model
from .routes import dispatch

imports: dict[str, Any] = {"results": results}
for name in [
    "types",
    "context",
    "catalog",
    "key_value",
    "files",
    "outbound",
    "jobs",
    "http",
    "inference",
    "decoding",
]:
    # Each kind has only some of them.
    with contextlib.suppress(ModuleNotFoundError):
        imports[name] = importlib.import_module(f"wit_world.imports.{name}")

plugin = load_plugin()

# Or a collection would write to, and so copy, every page of the memory that instances share.
gc.collect()
gc.freeze()


def reported(exception: BaseException) -> Error:
    """What the client is told. An exception's own message may hold secrets, so it is only logged."""
    if isinstance(exception, Error):
        return exception
    context.log("error", describe(exception))
    return Error.internal("a plugin raised an exception; its log has the cause")


def exported(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose result may be an error."""

    @functools.wraps(method)
    def guarded(*arguments: Any) -> Any:
        _host.interfaces = imports
        try:
            return method(*arguments)
        except BaseException as exception:
            error = reported(exception)
        words = _host.string(error.code), _host.string(error.message), json_text(error.extra)
        raise results.Err(imports["types"].Error(error.status, *words))

    return guarded


class Handler:
    def handle(self, raw_request: Any, raw_response: Any) -> None:
        _host.interfaces = imports
        request, response = http.Request(raw_request), http.Response(raw_response)
        try:
            dispatch(request, response)
        except BaseException as exception:
            error = reported(exception)
            if is_unsent(response):
                word(request, error, response)
            elif error is exception and response.failure:
                with contextlib.suppress(Error):
                    response.finish(response.failure(error))
            else:
                if error is exception:
                    context.log("warn", f"the client was not told of a failure: {error.code}")
                # Only a trap tells the host, and so the client, that the body is not whole.
                os.abort()

    def fail(self, request: Any, error: Any, response: Any) -> None:
        _host.interfaces = imports
        word(http.Request(request), _host.error_from(error), http.Response(response))


def is_unsent(response: http.Response) -> bool:
    """Only the host knows whether a keep-alive has gone out, and `start` is how to ask."""
    try:
        response.start(500)
    except Error:
        return False
    return True


def word(request: http.Request, error: Error, response: http.Response) -> None:
    try:
        body = plugin.fail(request, error, response) if hasattr(plugin, "fail") else error.to_json()
        if body is not None:
            response.error(error, body)
    except BaseException as exception:
        context.log("error", describe(exception))
        os.abort()


class Renderer:
    @exported
    def render(self, model: Any, conversation: Any) -> list[Any] | None:
        prompt = plugin.render(Model(model), conversation_from_host(conversation))
        return None if prompt is None else to_host("Segment", prompt)


class Policy:
    def __init__(self, turn: decoding.Turn, policy: decoding.Policy) -> None:
        self.turn, self.policy = turn, policy

    @exported
    def adjust(self, turn: Any, logits: Any) -> bool:
        # Each call lends a new handle.
        self.turn.handle = turn
        return self.policy(decoding.Logits(logits)) is not False


class Policies:
    @exported
    def begin(self, raw_turn: Any, plan: Any) -> Policy | None:
        turn = decoding.Turn(raw_turn)
        policy = plugin.begin(turn, decoding.Plan(plan))
        return None if policy is None else Policy(turn, policy)


class Filter:
    def __init__(self, turn: decoding.Turn, filter: decoding.Filter) -> None:
        self.turn, self.filter = turn, filter

    @exported
    def push(self, turn: Any, deltas: list[Any]) -> list[Any]:
        self.turn.handle = turn
        settled = [out for delta in deltas for out in self.filter.push(from_host(delta)) or ()]
        return to_host("Delta", settled)

    @exported
    def finish(self, turn: Any) -> list[Any]:
        self.turn.handle = turn
        return to_host("Delta", self.filter.finish() or ())


class Filters:
    @exported
    def begin(self, raw_turn: Any) -> Filter | None:
        turn = decoding.Turn(raw_turn)
        filter = plugin.begin(turn)
        return None if filter is None else Filter(turn, filter)


class Worker:
    @exported
    def run(self, id: str, input: bytes, extra: str) -> bytes:
        return _host.data(plugin.run_job(id, input))
