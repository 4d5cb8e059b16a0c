"""What a Sconce plugin in Python is written with.

plugin.py defines, by the plugin's kind:

    api        functions marked with `@route`, and optionally `fail(request, error, response)`
    template   `render(model, conversation) -> list[Segment] | None`
    sampler    `begin(turn, plan) -> Policy | None`
    formatter  `begin(turn) -> Filter | None`

A plugin that asks for `jobs` also defines `run_job(id, input) -> bytes`.
"""

from . import context, files, inference, jobs, key_value, outbound
from .decoding import Filter, Logits, Plan, Policy, Turn
from .errors import Error
from .fields import Fields
from .http import EventStream, Request, Response
from .model import Model
from .routes import route
from .values import (
    Arguments,
    Conversation,
    Delta,
    Event,
    Finished,
    Marker,
    Markup,
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Score,
    Segment,
    Text,
    Tokens,
    ToolCall,
)

__all__ = [
    "Arguments",
    "Conversation",
    "Delta",
    "Error",
    "Event",
    "EventStream",
    "Fields",
    "Filter",
    "Finished",
    "Logits",
    "Marker",
    "Markup",
    "Media",
    "Message",
    "Model",
    "Other",
    "Part",
    "Plan",
    "Policy",
    "Reasoning",
    "Request",
    "Response",
    "Score",
    "Segment",
    "Text",
    "Tokens",
    "ToolCall",
    "Turn",
    "context",
    "files",
    "inference",
    "jobs",
    "key_value",
    "outbound",
    "route",
]
