"""Work that the host does later, through the plugin's `run_job`. Needs the capability `jobs`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ._convert import json_text
from ._host import call, data, error_from, interface, string
from ._json import load
from .errors import Error


@dataclass
class Job:
    """`state` is `queued`, `running`, `done` with a `result`, or `failed` with an `error`."""

    id: str
    state: str
    result: bytes | None
    error: Error | None
    extra: dict[str, Any]


def submit(inputs: Mapping[str, bytes | str], options: dict[str, Any] | None = None) -> None:
    """Queues a job for each id: all of them, or none. An id that is in use keeps its job."""
    pairs = [(string(id), data(one)) for id, one in inputs.items()]
    call(interface("jobs").submit, pairs, json_text(options or {}))


def get(id: str) -> Job | None:
    """The job with this id."""
    raw = call(interface("jobs").get, string(id))
    return raw and _job(raw)


def collect(id: str) -> Job | None:
    """Removes and returns a job that has ended, so that only one caller gets it."""
    raw = call(interface("jobs").collect, string(id))
    return raw and _job(raw)


def find(prefix: str = "", options: dict[str, Any] | None = None) -> Iterator[Job]:
    """The jobs whose ids start with `prefix`, in the order of their bytes."""
    after, asked = None, json_text(options or {})
    while page := call(interface("jobs").find, string(prefix), after, 1000, asked):
        yield from map(_job, page)
        after = page[-1].id


def count(prefix: str = "") -> dict[str, Any]:
    """How many of those jobs are in each state, by its name, and the host's `extra`."""
    raw = call(interface("jobs").count, string(prefix))
    counts = {state: getattr(raw, state) for state in ("queued", "running", "done", "failed")}
    return {**counts, "extra": load(raw.extra)}


def cancel(prefix: str) -> None:
    """Fails the queued jobs whose ids start with `prefix`."""
    call(interface("jobs").cancel, string(prefix))


def remove(prefix: str) -> None:
    """Forgets every job whose id starts with `prefix`."""
    call(interface("jobs").remove, string(prefix))


def _job(raw: Any) -> Job:
    state = type(raw.state).__name__.removeprefix("State_").lower()
    result = raw.state.value if state == "done" else None
    error = error_from(raw.state.value) if state == "failed" else None
    return Job(raw.id, state, result, error, load(raw.extra))
