"""ONNX graphs over HTTP, beside onnxruntime in this process: their time, and how well they agree.

pip install onnxruntime
tests/tools/to_onnx.py HuggingFaceTB/SmolLM2-135M-Instruct ~/.cache/sconce/bench/models/135M-onnx
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from server import Server, sconce
from support import TEXT, THREADS, WORK, Figures, alternate

FOLDER = WORK / "models/135M-onnx"
# As in Sconce, since an int8 graph's logits depend on where its prompt is cut.
BLOCK = 128
# The prompt's tokens, and the new ones.
WORKLOADS = {
    "model_int8": {"prefill": (256, 1), "decode": (16, 64)},
    "bare_int8": {"window": (128, 4)},
    "model": {"prefill": (256, 1), "decode": (16, 32)},
    "bare": {"window": (128, 4)},
}


def session_of(path: Path, optimized: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def rows(session: Any, tokens: list[int], block: int) -> Iterator[Any]:
    """The logits after `tokens`, again and again, while the caller adds to them."""
    past = {
        value.name: np.zeros([1, value.shape[1], 0, value.shape[3]], np.float32)
        for value in session.get_inputs()
        if value.name.startswith("past")
    }
    names = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    start = 0
    while not past:
        yield session.run(names, {"input_ids": np.array([tokens])})[0][0, -1]
    while True:
        end = min(start + block, len(tokens))
        feed = {
            "input_ids": np.array([tokens[start:end]]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits, *present = session.run(names, feed | past)
        past, start = dict(zip(past, present, strict=True)), end
        if end == len(tokens):
            yield logits[0, -1]


def generate(session: Any, prompt: Sequence[int], count: int) -> list[int]:
    tokens = list(prompt)
    logits = rows(session, tokens, len(prompt))
    for _ in range(count):
        tokens.append(int(next(logits).argmax()))
    return tokens


def complete(server: Server, prompt: Sequence[int], count: int, **fields: object) -> Any:
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
    return server.post("/v1/completions", {**body, **fields})["choices"][0]


def seconds(work: Callable[[], object]) -> dict[str, float]:
    # onnxruntime's threads spin for a moment after their last job.
    time.sleep(0.3)
    began = time.perf_counter()
    work()
    return {"seconds": time.perf_counter() - began}


def speed(server: Server, session: Any, prompt: Sequence[int], count: int) -> Figures:
    medians = alternate(
        {
            "sconce": lambda: seconds(lambda: complete(server, prompt, count)),
            "onnxruntime": lambda: seconds(lambda: generate(session, prompt, count)),
        }
    )
    times = {name: round(figures["seconds"], 3) for name, figures in medians.items()}
    return {**times, "ratio": round(times["sconce"] / times["onnxruntime"], 2), "target": 1.3}


def followed(session: Any, prompt: Sequence[int], reply: Sequence[int]) -> tuple[Any, Any]:
    """At each token of a reply: its logprob, and the likeliest token."""
    tokens, logprobs, likeliest = list(prompt), [], []
    for token, row in zip(reply, rows(session, tokens, BLOCK), strict=False):
        logprobs.append(row[token] - np.logaddexp.reduce(row.astype(np.float64)))
        likeliest.append(row.argmax())
        tokens.append(token)
    return np.array(logprobs), np.array(likeliest)


def agreement(server: Server, session: Any, path: Path, prompt: Sequence[int]) -> Figures:
    """Has onnxruntime follow Sconce's greedy reply. Its distance from itself, with its
    optimizations off, shows how much is due to rounding."""
    choice = complete(server, prompt, 24, logprobs=0)
    spelled = [server.post("/tokenize", {"content": text}) for text in choice["logprobs"]["tokens"]]
    reply = [token for (token,) in (each["tokens"] for each in spelled)]
    logprobs, likeliest = followed(session, prompt, reply)
    others = {
        "sconce": (np.array(choice["logprobs"]["token_logprobs"]), np.array(reply)),
        "onnxruntime_unoptimized": followed(session_of(path, False), prompt, reply),
    }
    return {
        name: {
            "same_tokens": f"{(tokens == likeliest).sum()} of {len(reply)}",
            "mean_logprob_distance": round(float(np.abs(values - logprobs).mean()), 5),
        }
        for name, (values, tokens) in others.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(WORKLOADS), help="by default all")
    parser.add_argument("--agreement", action="store_true", help="compare logprobs, not times")
    arguments = parser.parse_args()
    for graph in arguments.graphs:
        path = FOLDER / f"{graph}.onnx"
        session = session_of(path)
        with sconce(path) as server:
            text = server.post("/tokenize", {"prompt": TEXT.read_text()})["tokens"]
            if arguments.agreement:
                print(
                    f"{graph}: {json.dumps(agreement(server, session, path, text[:24]))}",
                    flush=True,
                )
                continue
            for name, (length, count) in WORKLOADS[graph].items():
                figures = speed(server, session, text[:length], count)
                print(f"{graph} {name}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
