"""Sconce's speed, as shares of what the same device does in the same run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from binary import Sconce
from checkpoints import Shape

# As in the workloads of `sconce bench`.
PREFILL_TOKENS = 4096
STREAMS, STREAM_PROMPT, STREAM_REPLY = 64, 128, 32


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    # For the 8B shape in bf16, on a GPU.
    target: float
    detail: str


def best_seconds(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    """The best of four timings, the first of which warms up."""
    times = []
    for _ in range(4):
        wait_for(device)
        began = time.perf_counter()
        for _ in range(repeats):
            work()
        wait_for(device)
        times.append((time.perf_counter() - began) / repeats)
    return min(times)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def bandwidth(device: torch.device) -> float:
    """Bytes a second: the better of reading, and of copying with both directions counted."""
    size, repeats = (2 << 30, 10) if device.type == "cuda" else (256 << 20, 1)
    source = torch.ones(size // 4, device=device)
    copy = torch.empty_like(source)
    read = size / best_seconds(source.sum, device, repeats)
    return max(read, 2 * size / best_seconds(lambda: copy.copy_(source), device, repeats))


def matrix_rate(device: torch.device) -> float:
    """Operations a second in a large product of random matrices."""
    on_gpu = device.type == "cuda"
    side, repeats, dtype = (8192, 10, torch.bfloat16) if on_gpu else (1024, 1, torch.float32)
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    return 2 * side**3 / best_seconds(lambda: left @ right.T, device, repeats)


def generate_rate(model: Any) -> float:
    """Tokens a second of transformers' batched `generate`, with the prompts' time taken out."""
    prompts = torch.randint(model.config.vocab_size, (STREAMS, STREAM_PROMPT), device=model.device)

    def seconds(tokens: int) -> float:
        settings = {"max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0}
        mask = torch.ones_like(prompts)
        return best_seconds(
            lambda: model.generate(prompts, attention_mask=mask, **settings), model.device
        )

    return STREAMS * STREAM_REPLY / (seconds(1 + STREAM_REPLY) - seconds(1))


def prefill_operations(shape: Shape) -> int:
    """For each token. Of the last layer, a prompt needs only the keys and values."""
    attention = PREFILL_TOKENS * shape.hidden
    return 2 * ((shape.layers - 1) * (shape.layer_weights + attention) + shape.qkv_weights)


def measure(sconce: Sconce, model: Any, folder: Path, shape: Shape) -> list[Ratio]:
    device = model.device
    most_bytes, most_operations = bandwidth(device), matrix_rate(device)
    theirs = generate_rate(model)
    # From here on, the device is Sconce's alone.
    model.to("meta")
    torch.cuda.empty_cache()
    rates = sconce.bench(folder, "--workloads", "decode_1,prefill_4096,decode_64")
    one, prefill, many = rates["decode_1"], rates["prefill_4096"], rates["decode_64"]
    # A step reads the output matrix whole, and one row of the embedding.
    read = one * 2 * (shape.layers * shape.layer_weights + shape.vocab * shape.hidden)
    computed = prefill * prefill_operations(shape)
    return [
        Ratio(
            "one stream over the memory bandwidth",
            read / most_bytes,
            0.7,
            f"{one} tokens/s, {read / 1e9:.0f} of {most_bytes / 1e9:.0f} GB/s",
        ),
        Ratio(
            "prefill over the matrix rate",
            computed / most_operations,
            0.5,
            f"{prefill} tokens/s, {computed / 1e12:.3g} of {most_operations / 1e12:.3g} TFLOP/s",
        ),
        Ratio(
            f"{STREAMS} streams over transformers",
            many / theirs,
            3.0,
            f"{many} against {theirs:.1f} tokens/s",
        ),
    ]
