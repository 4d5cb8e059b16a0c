"""The values that pass between plugins. wit/types.wit says more of each."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Text:
    """What was said. In a prompt, no part of it ever becomes a marker's token."""

    text: str


@dataclass
class Reasoning:
    """What the model thinks before it answers."""

    text: str


@dataclass
class Markup:
    """A template's own text, in which markers become their tokens. Never put a user's in it."""

    text: str


@dataclass
class Tokens:
    """Tokens of a prompt, taken as they are."""

    tokens: list[int]


@dataclass
class Media:
    """An image that `inference.attach` gave to the host."""

    id: int


@dataclass
class Marker:
    """A token with a meaning in the model's syntax, such as the end of a turn."""

    token: int
    text: str


@dataclass
class ToolCall:
    """A call to a tool. `arguments` is JSON text; in a reply it follows as `Arguments`."""

    name: str
    arguments: str = ""
    id: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class Arguments:
    """Part of the JSON arguments of the call that was opened last."""

    text: str


@dataclass
class Other:
    """An object whose `type` names a further kind. A formatter passes on those it does not know."""

    value: dict[str, Any]


@dataclass
class Score:
    """How likely the model found a token. `top` has the id, bytes and logprob of alternatives."""

    position: int
    token: int
    data: bytes
    logprob: float | None
    top: list[tuple[int, bytes, float]]


@dataclass
class Finished:
    """A generation's last event. `reason` is `end`, `length`, `stop`, or a plugin's own."""

    reason: str
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    extra: dict[str, Any]


Part = Text | Media | Reasoning | ToolCall | Other
Segment = Markup | Text | Tokens | Media
Delta = Text | Marker | Reasoning | ToolCall | Arguments | Other
Event = Delta | Score | Finished


@dataclass
class Message:
    """One turn of a conversation. `extra` may have `name` and `tool_call_id`."""

    role: str
    parts: list[Part]
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class Conversation:
    """What a template turns into a prompt. A tool has `name`, `description` and `parameters`."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
