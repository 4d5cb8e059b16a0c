"""Between the classes of `values` and those of the bindings."""

from collections.abc import Callable, Iterable
from typing import Any

from . import values
from ._host import interface, string, token_list, unsigned
from ._json import dump, load

# By the name of a variant's case, which is the same in each variant that has it.
_FROM_HOST: dict[str, Callable[[Any], Any]] = {
    "Text": values.Text,
    "Reasoning": values.Reasoning,
    "Markup": values.Markup,
    "Tokens": values.Tokens,
    "Media": values.Media,
    "ToolCallArguments": values.Arguments,
    "Marker": lambda raw: values.Marker(raw.token, raw.text),
    "ToolCall": lambda raw: values.ToolCall(raw.name, raw.arguments, raw.id, load(raw.extra)),
    "Other": lambda raw: values.Other(load(raw)),
    "Delta": lambda raw: from_host(raw),
    "Score": lambda raw: values.Score(
        raw.position,
        raw.token,
        raw.bytes,
        raw.logprob,
        [(top.token, top.bytes, top.logprob) for top in raw.top],
    ),
    "Finished": lambda raw: values.Finished(
        raw.reason, raw.prompt_tokens, raw.cached_tokens, raw.output_tokens, load(raw.extra)
    ),
}

_TO_HOST: dict[type, tuple[str, Callable[[Any], Any]]] = {
    values.Text: ("Text", lambda value: string(value.text)),
    values.Reasoning: ("Reasoning", lambda value: string(value.text)),
    values.Markup: ("Markup", lambda value: string(value.text)),
    values.Arguments: ("ToolCallArguments", lambda value: string(value.text)),
    values.Tokens: ("Tokens", lambda value: token_list(value.tokens)),
    values.Media: ("Media", lambda value: unsigned(value.id)),
    values.Other: ("Other", lambda value: json_text(value.value)),
    values.Marker: (
        "Marker",
        lambda value: interface("types").Marker(unsigned(value.token), string(value.text)),
    ),
    values.ToolCall: (
        "ToolCall",
        lambda value: interface("types").ToolCall(
            string(value.id), string(value.name), string(value.arguments), json_text(value.extra)
        ),
    ),
}


def json_text(value: object) -> str:
    return string(dump(value))


def from_host(raw: Any) -> Any:
    """A part, a segment, a delta or an event."""
    return _FROM_HOST[type(raw).__name__.partition("_")[2]](raw.value)


def to_host(variant: str, items: Iterable[object]) -> list[Any]:
    """`variant` is `Part`, `Segment` or `Delta`."""
    types, converted = interface("types"), []
    for item in items:
        case, payload = _TO_HOST.get(type(item), ("", str))
        if not (wrap := getattr(types, f"{variant}_{case}", None)):
            raise TypeError(f"expected a {variant}, such as Text(...), found {type(item).__name__}")
        converted.append(wrap(payload(item)))
    return converted


def conversation_from_host(raw: Any) -> values.Conversation:
    messages = [
        values.Message(message.role, list(map(from_host, message.parts)), load(message.extra))
        for message in raw.messages
    ]
    return values.Conversation(messages, list(map(load, raw.tools)), load(raw.variables))


def conversation_to_host(conversation: values.Conversation) -> Any:
    types = interface("types")
    messages = [
        types.Message(string(one.role), to_host("Part", one.parts), json_text(one.extra))
        for one in conversation.messages
    ]
    tools = list(map(json_text, conversation.tools))
    return types.Conversation(messages, tools, json_text(conversation.variables))
