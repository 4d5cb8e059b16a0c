"""Running models. Only an API plugin may."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ._convert import conversation_to_host, from_host, json_text, to_host
from ._host import call, data, interface, optional_string, string
from ._json import load
from .model import Model
from .values import Conversation, Event, Media, Segment, Text

Options = dict[str, Any] | None


class Generation:
    """A reply in the making. It runs from the moment it is made, and dropping it cancels it."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def next(self) -> list[Event]:
        """Waits for at least one event. Returns none after `Finished`."""
        return list(map(from_host, call(self.handle.next))) if self.handle else []

    def cancel(self) -> None:
        """Stops it, also within `interleave`. The end of the request does so too."""
        self.handle = None

    def __iter__(self) -> Iterator[Event]:
        while events := self.next():
            yield from events

    def text(self) -> str:
        """Waits for the whole answer."""
        return "".join(event.text for event in self if isinstance(event, Text))


def models() -> list[dict[str, Any]]:
    """The description of every model that this tenant may use, the default one first."""
    return list(map(load, interface("inference").models()))


def open(name: str | None = None) -> Model:
    """Finds a model by name or alias. With no name, it is the default one."""
    return Model(call(interface("inference").open, optional_string(name)))


def chat(model: Model, conversation: Conversation, options: Options = None) -> Generation:
    """Answers a conversation through the template, the samplers and the formatters."""
    arguments = model.handle, conversation_to_host(conversation), json_text(options or {})
    return Generation(call(interface("inference").chat, *arguments))


def complete(model: Model, prompt: Iterable[Segment], options: Options = None) -> Generation:
    """Continues a prompt, with no template and no formatters."""
    arguments = model.handle, to_host("Segment", prompt), json_text(options or {})
    return Generation(call(interface("inference").complete, *arguments))


def render(model: Model, conversation: Conversation) -> list[Segment]:
    """Runs the model's template alone, for counting or showing a prompt."""
    prompt = call(interface("inference").render, model.handle, conversation_to_host(conversation))
    return list(map(from_host, prompt))


def interleave(generations: Sequence[Generation]) -> Iterator[tuple[int, Event]]:
    """The events of several generations as they come, each with its generation's index."""
    numbered = list(enumerate(generations))
    while True:
        numbered = [(index, one) for index, one in numbered if one.handle]
        ready = interface("inference").ready([one.handle for _, one in numbered])
        if ready is None:
            return
        index, generation = numbered[ready]
        for event in generation.next():
            yield index, event


def attach(image: bytes) -> Media:
    """Gives the host an image, for a conversation or a prompt of this request."""
    return Media(call(interface("inference").attach, data(image)))


def attach_url(url: str) -> Media:
    """As `attach`, from a `data:` URL, or from a host that the operator lists for images."""
    return Media(call(interface("inference").attach_url, string(url)))


def embed(
    model: Model, inputs: Iterable[Iterable[Segment]], options: Options = None
) -> list[tuple[list[float], int]]:
    """For each input, its vector and the number of tokens read."""
    prompts = [to_host("Segment", prompt) for prompt in inputs]
    made = call(interface("inference").embed, model.handle, prompts, json_text(options or {}))
    return [(one.values, one.tokens) for one in made]


def rank(
    model: Model, query: str, documents: Iterable[str], options: Options = None
) -> list[tuple[float, int]]:
    """For each document, how well it answers the query, and the number of tokens read."""
    arguments = string(query), list(map(string, documents)), json_text(options or {})
    made = call(interface("inference").rank, model.handle, *arguments)
    return [(one.logit, one.tokens) for one in made]
