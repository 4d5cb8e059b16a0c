"""Checks Sconce's logits against transformers on random weights, and measures its speed."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import checkpoints
import logits
import speed
import torch
from binary import Failure, Sconce
from checkpoints import SHAPES

ROOT = Path(__file__).resolve().parents[2]
MOST_SECONDS = 8 * 60
SHAPE_WITH_TARGETS = "8b"


class Results:
    """Prints each result as it comes, so that a run that is cut short still tells something."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.rows: list[dict[str, str]] = []

    def add(self, name: str, passed: bool | None, detail: str) -> None:
        verdict = {True: "ok", False: "FAILED", None: "note"}[passed]
        print(f"{verdict:<7}{name}: {detail}")
        self.rows.append({"name": name, "verdict": verdict, "detail": detail})
        if self.file:
            self.file.write_text(json.dumps(self.rows, indent=2) + "\n")

    @contextmanager
    def step(self, name: str) -> Iterator[str]:
        """A step that breaks is a failure, and the others still run."""
        try:
            yield name
        except (Failure, subprocess.TimeoutExpired) as error:
            self.add(name, False, str(error))
        except Exception:  # noqa: BLE001
            self.add(name, False, traceback.format_exc())


def doctor(results: Results, sconce: Sconce, device: torch.device) -> None:
    done = sconce.run("doctor", "--json")
    if not done.stdout:
        raise SystemExit(f"error: {sconce.path} does not run: {done.stderr}")
    report = json.loads(done.stdout)
    if device.type == "cpu":
        results.add("cpu", None, f"{report['cpu']['level']}, {report['cpu']['threads']} threads")
        return
    gpu = next((gpu for gpu in report["gpus"] if gpu["device"] == str(device)), None)
    if gpu is None or gpu["problem"]:
        cause = gpu["problem"] if gpu else report["no_gpu"] or "there is no such device"
        raise SystemExit(f"error: cannot use {device}: {cause}")
    results.add(str(device), bool(gpu["checks"]), f"{gpu['name']}, {len(gpu['checks'])} checks")
    for check in gpu["checks"]:
        results.add(check["name"], not check["problem"], check["problem"] or "as the portable path")


def sanitize(sconce: Sconce, folder: Path, tool: str) -> tuple[bool | None, str]:
    """The start-up checks launch every kernel, and the workloads add graphs and ragged batches."""
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if not program:
        return None, "skipped, as it is not installed"
    workloads = "prefill_512,decode_1,decode_16" if tool == "memcheck" else "decode_1"
    under = [program, "--tool", tool, "--error-exitcode", "1", "--print-limit", "5"]
    if tool == "racecheck":
        # Ours that use shared memory. Racing cuBLAS's would take minutes.
        under += ["--kernel-name", "regex=^(.*_norm|decode_|prefill_|draw_tokens)"]
    try:
        sconce.bench(folder, "--workloads", workloads, "--runs", 1, under=under)
    except Failure as failure:
        if "Device not supported" not in str(failure):
            raise
        return None, "skipped, as it does not support this machine"
    return True, "clean"


def check_shape(results: Results, sconce: Sconce, device: torch.device, name: str) -> None:
    shape, folder = SHAPES[name], sconce.scratch / "model"
    if name == "tiny":
        with results.step("tiny, f16 logits") as step:
            model = checkpoints.make(shape, torch.float16, device, folder)
            results.add(step, *logits.check_floats(sconce, model, folder))
    shutil.rmtree(folder, ignore_errors=True)
    model = checkpoints.make(shape, torch.bfloat16, device, folder)
    with results.step(f"{name}, bf16 logits") as step:
        results.add(step, *logits.check_floats(sconce, model, folder))
    if name == "tiny":
        for kind in ["q8_0", "q4_0", "q4_k"]:
            with results.step(f"tiny, {kind} logits") as step:
                results.add(step, *logits.check_quantized(sconce, model, folder, kind))
    with results.step(f"{name}, speed"):
        has_targets = name == SHAPE_WITH_TARGETS and device.type == "cuda"
        for ratio in speed.measure(sconce, model, folder, shape):
            passed = ratio.value >= ratio.target if has_targets else None
            target = f", target {ratio.target}" if has_targets else ""
            detail = f"{ratio.value:.2f}{target} ({ratio.detail})"
            results.add(f"{name}, {ratio.name}", passed, detail)
    shutil.rmtree(folder)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/gpu/check", description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu to rehearse")
    parser.add_argument(
        "--shapes", nargs="+", choices=SHAPES, help="default: all on a GPU, and tiny on the CPU"
    )
    parser.add_argument("--binary", type=Path, default=ROOT / "target/gpu/sconce")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    kind, _, ordinal = args.device.partition(":")
    if args.device not in ("cpu", "cuda") and not (kind == "cuda" and ordinal.isdecimal()):
        parser.error("--device is cuda:N or cpu")
    args.device = torch.device("cpu") if kind == "cpu" else torch.device(kind, int(ordinal or 0))
    if kind == "cuda" and args.device.index >= torch.cuda.device_count():
        parser.error(f"PyTorch finds no {args.device}; `--device cpu` rehearses without a GPU")
    if not args.binary.is_file():
        parser.error(f"{args.binary} is missing: run tests/gpu/build, or name another --binary")
    return args


def main() -> int:
    began, args = time.monotonic(), parse_arguments()
    results, on_gpu = Results(args.json), args.device.type == "cuda"
    with tempfile.TemporaryDirectory(prefix="sconce-gpu-") as scratch, torch.no_grad():
        sconce = Sconce(args.binary.resolve(), Path(scratch), ("--device", str(args.device)))
        doctor(results, sconce, args.device)
        for name in args.shapes or (SHAPES if on_gpu else ["tiny"]):
            with results.step(name):
                check_shape(results, sconce, args.device, name)
        if on_gpu:
            folder = sconce.scratch / "sanitized"
            checkpoints.make(SHAPES["tiny"], torch.bfloat16, args.device, folder)
            for tool in ["memcheck", "racecheck"]:
                with results.step(f"compute-sanitizer {tool}") as step:
                    results.add(step, *sanitize(sconce, folder, tool))
    seconds = time.monotonic() - began
    results.add("time", seconds < MOST_SECONDS, f"{seconds:.0f} s of {MOST_SECONDS}")
    return any(row["verdict"] == "FAILED" for row in results.rows)


if __name__ == "__main__":
    sys.exit(main())
