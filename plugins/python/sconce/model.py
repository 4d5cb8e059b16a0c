"""A loaded model, as every kind of plugin may see it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ._convert import to_host
from ._host import call, optional_string, token_list
from ._json import load
from .values import Marker, Segment


class Model:
    """A model's description and its tokenizer."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    @cached_property
    def description(self) -> dict[str, Any]:
        """Its `name`, `context_length`, `special_tokens` and so on."""
        return load(self.handle.describe())

    def chat_template(self, name: str | None = None) -> str | None:
        """The source of a template that came with it."""
        return self.handle.chat_template(optional_string(name))

    def markers(self) -> list[Marker]:
        """Every marker in the vocabulary, by rising id."""
        return [Marker(marker.token, marker.text) for marker in self.handle.markers()]

    def tokenize(self, prompt: Iterable[Segment]) -> list[int]:
        """The tokens of a prompt. Nothing is added at either end."""
        return call(self.handle.tokenize, to_host("Segment", prompt))

    def detokenize(self, tokens: Iterable[int]) -> str:
        """The text of some tokens, with markers spelled out."""
        return call(self.handle.detokenize, token_list(tokens))

    def token_bytes(self, tokens: Iterable[int]) -> list[bytes]:
        """The bytes that each token adds to a text. They may be part of a character."""
        return call(self.handle.token_bytes, token_list(tokens))
