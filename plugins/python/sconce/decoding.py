"""One generation, as its samplers and formatters see it. wit/decoding.wit says more of each."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from ._convert import json_text
from ._host import call, string, token_list, unsigned
from ._json import load
from .fields import Fields
from .model import Model
from .values import Delta


class Turn:
    """What the plugins of one generation share. It may be kept until the generation ends."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    @cached_property
    def model(self) -> Model:
        """The model that is generating."""
        return Model(self.handle.model())

    def options(self) -> Fields:
        """The API plugin's options, with what was set since."""
        return Fields(load(self.handle.options()))

    def set_option(self, key: str, value: object) -> None:
        """Sets an option for the plugins that begin later, and for the host."""
        call(self.handle.set_option, string(key), json_text(value))

    def tools(self) -> list[dict[str, Any]]:
        """The conversation's tools."""
        return list(map(load, self.handle.tools()))

    def prompt_length(self) -> int:
        """The length of the prompt, in tokens."""
        return self.handle.prompt_length()

    def prompt_tail(self, count: int) -> list[int]:
        """The prompt's last tokens, at most `count` of them."""
        return self.handle.prompt_tail(unsigned(count))

    def stop(self, reason: str) -> None:
        """Ends the generation with this reason once the current call returns."""
        self.handle.stop(string(reason))


class Plan:
    """Stages that the host runs with no call to the plugin. It is usable only within `begin`."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def bias(self, biases: Mapping[int, float]) -> None:
        """Adds to the logits of some tokens. `-math.inf` removes a token."""
        call(self.handle.bias, _biases(biases))

    def repetition_penalty(self, factor: float, window: int | None = None) -> None:
        """Scales down the logits of the last `window` tokens of prompt and reply, or of all."""
        window = None if window is None else unsigned(window)
        call(self.handle.repetition_penalty, float(factor), window)

    def frequency_penalty(self, frequency: float, presence: float) -> None:
        """Lowers a drawn token's logit by `presence`, and by `frequency` for each time."""
        call(self.handle.frequency_penalty, float(frequency), float(presence))

    def temperature(self, value: float) -> None:
        """Divides the logits. Zero keeps only the likeliest token."""
        call(self.handle.temperature, float(value))

    def top_k(self, count: int) -> None:
        """Keeps the `count` likeliest tokens."""
        call(self.handle.top_k, unsigned(count))

    def top_p(self, mass: float) -> None:
        """Keeps the fewest likeliest tokens whose probabilities add up to `mass`."""
        call(self.handle.top_p, float(mass))

    def min_p(self, ratio: float) -> None:
        """Keeps the tokens that are at least `ratio` times as probable as the likeliest."""
        call(self.handle.min_p, float(ratio))

    def step_by_step(self) -> None:
        """Calls the policy at this point among the stages, and not after this plugin's last."""
        call(self.handle.step_by_step)

    def step_by_step_last(self) -> None:
        """Calls the policy after the stages of every sampler."""
        call(self.handle.step_by_step_last)

    def seed(self, value: int) -> None:
        """Fixes the generation's randomness."""
        self.handle.seed(unsigned(value % (1 << 64), 64))


class Logits:
    """One position's logits. They are usable only within the call that is given them."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def accepted(self) -> list[int]:
        """The tokens drawn since the policy's last call."""
        return self.handle.accepted()

    def top(self, count: int) -> list[tuple[int, float]]:
        """Up to `count` of the remaining tokens with their logits, likeliest first."""
        return self.handle.top(unsigned(count))

    def get(self, tokens: Iterable[int]) -> list[float]:
        """The logits of these tokens."""
        return call(self.handle.get, token_list(tokens))

    def all(self) -> list[float]:
        """Every logit, by token. Far slower than `top`."""
        return self.handle.all()

    def log_sum_exp(self) -> float:
        """Subtract this from a logit to get its log-probability."""
        return self.handle.log_sum_exp()

    def bias(self, biases: Mapping[int, float]) -> None:
        """Adds to the logits of some tokens. It fails if no token would remain."""
        call(self.handle.bias, _biases(biases))

    def keep(self, tokens: Iterable[int]) -> None:
        """Removes every other token. It fails if no token would remain."""
        call(self.handle.keep, token_list(tokens))

    def min_p(self, ratio: float) -> None:
        """Keeps the tokens that are at least `ratio` times as probable as the likeliest."""
        call(self.handle.min_p, float(ratio))

    def random(self) -> float:
        """A number in [0, 1) that follows the request's seed."""
        return self.handle.random()


# Changes the logits before each token is drawn, until it returns False.
Policy = Callable[[Logits], bool | None]


class Filter:
    """A formatter's state through one generation. Derive from it."""

    def push(self, delta: Delta) -> Iterable[Delta]:
        """Takes the next delta, and yields or returns those that are settled."""
        return [delta]

    def finish(self) -> Iterable[Delta]:
        """Yields or returns whatever was held back."""
        return []


def _biases(biases: Mapping[int, float]) -> list[tuple[int, float]]:
    return [(unsigned(token), float(bias)) for token, bias in biases.items()]
