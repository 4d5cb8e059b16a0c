"""The engine beside llama.cpp and ik_llama.cpp, on the same files: speed and perplexity."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from support import (
    HERE,
    TEXT,
    THREADS,
    WORK,
    Figures,
    Side,
    alternate,
    finished,
    gguf,
    output_of,
    sconce_bench,
)
from workloads import WORKLOADS, Shape

# Times llama.cpp's rate, by file and workload.
NOT_BEHIND = {"prefill_512": 1.0, "decode_1": 1.0, "decode_16": 1.0}
TARGETS = {
    "360M-Q8_0": {
        "prefill_512": 3.0,
        "prefill_4096": 3.0,
        "decode_1": 1.3,
        "decode_1_at_4096": 1.5,
        "decode_16": 2.5,
    },
    "360M-Q4_0": {"prefill_512": 1.8, "decode_1": 1.15, "decode_16": 1.8},
    "360M-Q4_K_M": {"prefill_512": 2.1, "decode_1": 1.6, "decode_16": 2.5},
    "360M-BF16": NOT_BEHIND,
    "1.7B-Q4_K_M": NOT_BEHIND,
}


@contextmanager
def llama(model: Path, build: str = "native") -> Iterator[Callable[[str], Any]]:
    """Starts `peer_llama.py`, and lends a function that puts a question to it."""
    command = [sys.executable, str(HERE / "peer_llama.py"), str(model), str(THREADS)]
    env = {**os.environ, "PYTHONPATH": str(WORK / f"llama-{build}")}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as peer:

        def ask(question: str) -> Any:
            assert peer.stdin and peer.stdout
            print(question, file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        # It warms up first, and nothing else may be timed meanwhile.
        assert peer.stdout and peer.stdout.readline() == "ready\n"
        yield ask


def ik_llama(program: str, model: Path, names: Sequence[str]) -> dict[str, float]:
    """Its own benchmark program, with repacking on. One run times a prompt and what follows it."""

    @cache
    def run(sequences: int, prompt: int) -> list[str]:
        alike = (w for w in WORKLOADS.values() if (w.sequences, w.prompt) == (sequences, prompt))
        generated = max(1, *(workload.generated for workload in alike))
        sizes = ["-npl", sequences, "-npp", prompt, "-ntg", generated]
        context = sequences * (prompt + generated) + 256
        command = [program, "-m", model, "-t", THREADS, "-rtr", "-c", context, *sizes]
        table = finished(command).stderr
        return [line for line in table.splitlines() if line.startswith("|")][-1].split("|")

    prompt_rate, decode_rate = 6, 8
    chosen = {name: WORKLOADS[name] for name in names}
    return {
        name: float(run(w.sequences, w.prompt)[decode_rate if w.generated else prompt_rate])
        for name, w in chosen.items()
    }


def machine_limits(build: str) -> dict[str, float]:
    program = WORK / "limits"
    march = "native" if build == "native" else "haswell"
    output_of(["cc", "-O2", f"-march={march}", "-fopenmp", HERE / "limits.c", "-o", program])
    limits: dict[str, float] = json.loads(output_of([program], {"OMP_NUM_THREADS": str(THREADS)}))
    return limits


def speed(file: str, build: str = "native") -> Figures:
    """`build` is `native`, or `avx2` to hold both sides to that."""
    model = gguf(file)
    targets = TARGETS[file] if build == "native" else NOT_BEHIND
    level = [] if build == "native" else ["--cpu-level", build]

    def ours() -> dict[str, float]:
        # The first use of KV memory faults it in, which would show in so short a run.
        runs = {name: 3 if name == "prefill_512" else 1 for name in targets}
        return {
            name: sconce_bench(model, "--workloads", name, "--runs", count, *level)[name]
            for name, count in runs.items()
        }

    with llama(model, build) as ask:
        sides: dict[str, Side] = {
            "limits": lambda: machine_limits(build),
            "sconce": ours,
            "llama": lambda: {name: ask(name) for name in targets},
        }
        if (program := os.environ.get("IK_BATCHED_BENCH")) and targets is not NOT_BEHIND:
            sides["ik"] = lambda: ik_llama(program, model, list(targets))
        rates = alternate(sides)

    limits, shape = rates.pop("limits"), Shape(model)
    rows = []
    for name, target in targets.items():
        ceiling, bound = shape.ceiling(WORKLOADS[name], limits)
        measured = {side: rates[side][name] for side in rates}
        rows.append({"workload": name, "target": target, "ceiling": ceiling, "bound": bound})
        rows[-1].update(measured)
    return {"file": file if build == "native" else f"{file}, AVX2", "limits": limits, "rows": rows}


def perplexity() -> Figures:
    figures = {}
    for file in TARGETS:
        ours = sconce_bench(gguf(file), "--perplexity", TEXT)
        with llama(gguf(file)) as ask:
            theirs = ask(f"perplexity {TEXT}")
        if ours["tokens"] != theirs["tokens"]:
            raise SystemExit(f"the two sides tokenized the text differently: {ours}, {theirs}")
        figures[file] = {
            "tokens": ours["tokens"],
            "sconce": ours["perplexity"],
            "llama": theirs["perplexity"],
            "ratio": ours["perplexity"] / theirs["perplexity"],
        }
    return figures
