"""Holds the server's logprobs against transformers'."""

import random
import string
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from binary import Failure, Sconce, chat
from checkpoints import token_of

# Around the edges of a page, and past one step's tokens and one span of attention.
PROMPT_LENGTHS = [2, 5, 31, 32, 33, 64, 100, 257, 700, 2500]
REPLY_LENGTH = 24
# Two ways of rounding may differ by this factor in how far they stray, and by this much anyway.
SLACK, FLOOR = 2.0, 0.005


@dataclass(frozen=True)
class Reply:
    prompt: list[int]
    tokens: list[int]
    # For each token, itself and the likeliest twenty.
    scored: list[list[int]]
    logprobs: list[list[float]]


@dataclass(frozen=True)
class Distance:
    mean: float
    worst: float

    def allows(self, other: "Distance") -> bool:
        """False if either is NaN."""
        return other.mean <= SLACK * self.mean + FLOOR and other.worst <= SLACK * self.worst + FLOOR

    def __str__(self) -> str:
        return f"{self.mean:.4f} on average and {self.worst:.4f} at worst"


def replies(sconce: Sconce, folder: Path, *flags: str) -> list[Reply]:
    """One request alone, and then a ragged batch that shrinks. The first comes again, cached."""
    # PyTorch keeps the memory that it has freed, and the server needs it.
    torch.cuda.empty_cache()
    letters = random.Random(0)
    prompts = ["".join(letters.choices(string.ascii_letters, k=n)) for n in PROMPT_LENGTHS]
    with sconce.serving(folder, *flags) as address, ThreadPoolExecutor(len(prompts)) as pool:
        alone = ask(address, prompts[-2], 0)
        return [alone, *pool.map(lambda n: ask(address, prompts[n], n), range(len(prompts)))]


def ask(address: str, prompt: str, number: int) -> Reply:
    length = REPLY_LENGTH + 2 * number
    plans: list[dict[str, float]] = [
        {"temperature": 0},
        {"temperature": 1},
        {"temperature": 0.8, "top_k": 5},
        {"temperature": 1, "top_p": 0.9},
    ]
    plan = plans[number % len(plans)]
    fields = {"max_tokens": length, "seed": number, "logprobs": True, "top_logprobs": 20}
    answer = chat(address, prompt, **fields, **plan)
    entries = answer["choices"][0]["logprobs"]["content"]
    if (answer["usage"]["prompt_tokens"], len(entries)) != (len(prompt), length):
        raise Failure(f"expected {len(prompt)} and {length} tokens, found {answer['usage']}")
    rows = [[entry, *entry["top_logprobs"]] for entry in entries]
    kept = 1 if plan["temperature"] == 0 else int(plan.get("top_k", 0))
    if kept and any(row[0]["logprob"] < row[kept]["logprob"] for row in rows):
        raise Failure(f"a token was drawn that {plan} rules out")
    return Reply(
        prompt=list(prompt.encode()),
        tokens=[token_of(entry["bytes"]) for entry in entries],
        scored=[[token_of(each["bytes"]) for each in row] for row in rows],
        logprobs=[[each["logprob"] for each in row] for row in rows],
    )


def scores(model: Any, batch: list[Reply]) -> torch.Tensor:
    """What transformers gives for the tokens that the server scored."""
    rows = []
    for reply in batch:
        ids = torch.tensor([reply.prompt + reply.tokens[:-1]], device=model.device)
        logits = model(ids, logits_to_keep=len(reply.tokens), use_cache=False).logits[0]
        rows.append(logits.float().log_softmax(-1).cpu().gather(1, torch.tensor(reply.scored)))
    return torch.cat(rows)


@contextmanager
def in_f32(model: Any) -> Iterator[None]:
    """Widens each weight only while it is in use, so the model needs no more memory."""
    dtype = model.dtype

    def widen(module: Any, *_: object) -> None:
        module.weight.data = module.weight.data.float()

    def narrow(module: Any, *_: object) -> None:
        module.weight.data = module.weight.data.to(dtype)

    modules = [module for module in model.modules() if hasattr(module, "weight")]
    hooks = [module.register_forward_pre_hook(widen) for module in modules]
    hooks += [module.register_forward_hook(narrow) for module in modules]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def distance(left: torch.Tensor, right: torch.Tensor) -> Distance:
    gaps = (left - right).abs()
    return Distance(gaps.mean().item(), gaps.max().item())


def served(batch: list[Reply]) -> torch.Tensor:
    return torch.tensor([row for reply in batch for row in reply.logprobs])


def with_other_past(reply: Reply) -> Reply:
    half = len(reply.prompt) // 2
    return replace(reply, prompt=[token + 1 for token in reply.prompt[:half]] + reply.prompt[half:])


def check_floats(sconce: Sconce, model: Any, folder: Path) -> tuple[bool, str]:
    """Sconce may stray from `f32` arithmetic about as far as transformers does in the same type."""
    batch = replies(sconce, folder)
    with in_f32(model):
        exact = scores(model, batch)
        wrong = distance(scores(model, [with_other_past(reply) for reply in batch]), exact)
    ours, theirs = distance(served(batch), exact), distance(scores(model, batch), exact)
    if theirs.allows(wrong):
        raise Failure(f"the comparison is blind: a wrong prompt is off by only {wrong}")
    detail = f"off by {ours}; transformers by {theirs}; a wrong prompt by {wrong}"
    return theirs.allows(ours), detail


def check_quantized(sconce: Sconce, model: Any, folder: Path, kind: str) -> tuple[bool, str]:
    """Quantizing may cost about what it costs on the CPU's portable path."""
    portable = replace(sconce, flags=("--device", "cpu", "--cpu-level", "portable"))
    batches = [replies(side, folder, "--quantize", kind) for side in (sconce, portable)]
    with in_f32(model):
        ours, theirs = (distance(served(batch), scores(model, batch)) for batch in batches)
    return theirs.allows(ours), f"off by {ours}; the portable CPU path by {theirs}"
