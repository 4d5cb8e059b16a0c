"""Where things are, and how two sides are compared."""

import json
import os
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
WORK = Path(os.environ.get("SCONCE_BENCH_DIR", CACHE / "sconce/bench"))
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SCONCE = Path(os.environ.get("SCONCE_BIN", TARGET / "release/sconce"))
THREADS = int(os.environ.get("SCONCE_BENCH_THREADS", len(os.sched_getaffinity(0))))
ROUNDS = int(os.environ.get("SCONCE_BENCH_ROUNDS", "3"))
TEXT = HERE / "text.txt"

Figures = dict[str, Any]
Side = Callable[[], Mapping[str, float]]


def gguf(name: str) -> Path:
    """A file that `setup` made, such as `360M-Q8_0`."""
    path = WORK / "models" / f"{name}.gguf"
    if not path.exists():
        raise SystemExit(f"{path} is missing: run {HERE / 'setup'}")
    return path


def built_plugin(package: str) -> Path:
    path = TARGET / f"sconce-plugins/wasm32-unknown-unknown/release/{package}.wasm"
    if not path.exists():
        raise SystemExit(f"{path} is missing: the server's tests build it")
    return path


def finished(
    command: Sequence[object], env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done


def output_of(command: Sequence[object], env: Mapping[str, str] | None = None) -> str:
    return finished(command, env).stdout


def sconce_bench(model: Path, *flags: object) -> Figures:
    figures: Figures = json.loads(
        output_of([SCONCE, "bench", model, "--json", "--threads", THREADS, *flags])
    )
    return figures


def alternate(sides: Mapping[str, Side], rounds: int = ROUNDS) -> dict[str, dict[str, float]]:
    """Runs the sides in turn, so that a noisy machine treats them alike. Returns the medians."""
    runs: dict[str, list[Mapping[str, float]]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            runs[name].append(side())
    return {
        name: {key: statistics.median(run[key] for run in done) for key in done[0]}
        for name, done in runs.items()
    }


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]
