"""The whole server, over HTTP: throughput, the plugins' cost, the shortcuts, and its footprint."""

import asyncio
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence

from server import Reply, Server, ollama, sconce
from support import (
    TEXT,
    WORK,
    Figures,
    alternate,
    built_plugin,
    gguf,
    percentile,
    sconce_bench,
)
from workloads import Shape

FILE = "360M-Q8_0"
CLIENTS = 16
KERNEL_THREADS = ("engine", "compute-")
PLUGIN_TIME = "sconce_plugin_cpu_seconds_total"
STORY = "Write a long story about a baker who finds a map."


def fresh_prompt(words: int) -> str:
    """One that no cache has seen, and that asks for a long reply."""
    chosen = " ".join(random.choices(TEXT.read_text().split(), k=words))
    return f"{chosen}\n\nForget those words. {STORY}"


def crowd(server: Server) -> list[Reply]:
    """With the template, each prompt has about 128 tokens, as in `decode_16`."""

    async def together() -> list[Reply]:
        fields = {"max_tokens": 96, "temperature": 0, "ignore_eos": True}
        streams = [server.stream(fresh_prompt(68), "none", **fields) for _ in range(CLIENTS)]
        return await asyncio.gather(*streams)

    return asyncio.run(together())


def summarize(replies: Sequence[Reply]) -> dict[str, float]:
    began, ended = min(r.began for r in replies), max(r.arrivals[-1] for r in replies)
    # From the last prompt's end to the first reply's, the server does nothing but decode.
    start, stop = max(r.arrivals[0] for r in replies), min(r.arrivals[-1] for r in replies)
    decoded = sum(start < at <= stop for reply in replies for at in reply.arrivals)
    firsts, gaps = [r.first_token for r in replies], [gap for r in replies for gap in r.gaps]
    return {
        "overall": sum(r.usage["completion_tokens"] for r in replies) / (ended - began),
        "decoding": decoded / (stop - start),
        "first_token_p50_ms": 1000 * percentile(firsts, 0.5),
        "first_token_p99_ms": 1000 * percentile(firsts, 0.99),
        "per_token_p50_ms": 1000 * percentile(gaps, 0.5),
        "per_token_p99_ms": 1000 * percentile(gaps, 0.99),
        "prompt_tokens": statistics.mean(r.usage["prompt_tokens"] for r in replies),
        "reply_tokens": statistics.mean(r.usage["completion_tokens"] for r in replies),
    }


def http() -> Figures:
    model = gguf(FILE)

    def engine_alone() -> dict[str, float]:
        return {"decoding": sconce_bench(model, "--workloads", "decode_16")["decode_16"]}

    with sconce(model) as ours, ollama(model, CLIENTS) as theirs:
        for server in (ours, theirs):
            server.chat(STORY, max_tokens=4)
        sides = alternate(
            {
                "engine": engine_alone,
                "sconce": lambda: summarize(crowd(ours)),
                "ollama": lambda: summarize(crowd(theirs)),
            }
        )
    # Ollama cannot be told to go on past the end token.
    if sides["ollama"]["reply_tokens"] < 0.95 * sides["sconce"]["reply_tokens"]:
        raise SystemExit("Ollama's replies ended early, so the two did not do the same work")
    ratios = {
        "of_engine": sides["sconce"]["decoding"] / sides["engine"]["decoding"],
        "times_ollama": sides["sconce"]["overall"] / sides["ollama"]["overall"],
        "times_ollama_decoding": sides["sconce"]["decoding"] / sides["ollama"]["decoding"],
    }
    return {**sides, **ratios}


def plugins() -> Figures:
    """`in_plugins` is their own code and their calls to the host, as the sandbox meters it.
    `outside_engine` is the CPU time of every thread but the engine's, so also of the sockets."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        shutil.copy(built_plugin("example_no_repeat"), folder)
        with sconce(gguf(FILE), "--plugins", folder, "--no-prompt-lookup") as server:

            def request(ngram_size: int) -> dict[str, float]:
                metered = server.metric(PLUGIN_TIME)
                before = server.cpu_seconds(but=KERNEL_THREADS)
                reply = server.chat(
                    STORY,
                    max_tokens=128,
                    ignore_eos=True,
                    temperature=0,
                    no_repeat_ngram_size=ngram_size,
                )
                spent = server.cpu_seconds(but=KERNEL_THREADS) - before
                elapsed = reply.arrivals[-1] - reply.began
                return {
                    "in_plugins": (server.metric(PLUGIN_TIME) - metered) / elapsed,
                    "outside_engine": spent / elapsed,
                    "per_token_ms": 1000 * statistics.median(reply.gaps),
                }

            request(4)
            sides = alternate({"plan": lambda: request(0), "step_by_step": lambda: request(4)}, 9)
    slowdown = sides["step_by_step"]["per_token_ms"] / sides["plan"]["per_token_ms"]
    return {**sides, "step_by_step_slowdown": slowdown}


def prefix_cache() -> Figures:
    with sconce(gguf(FILE)) as server:

        def cold_then_cached() -> dict[str, float]:
            prefix = fresh_prompt(1700)
            cold, cached = (server.chat(f"{prefix} {end}", max_tokens=2) for end in "AB")
            return {
                "prompt_tokens": cached.usage["prompt_tokens"],
                "cached_tokens": cached.usage["prompt_tokens_details"]["cached_tokens"],
                "cold_ms": 1000 * cold.first_token,
                "cached_ms": 1000 * cached.first_token,
                "speed_up": cold.first_token / cached.first_token,
            }

        return alternate({"both": cold_then_cached})["both"]


def speed_up(
    guessing: Server, plain: Server, prompt: str, tokens: int, rounds: int, temperature: float = 0
) -> Figures:
    texts = set()

    def rate(server: Server) -> dict[str, float]:
        reply = server.chat(prompt, max_tokens=tokens, temperature=temperature, seed=1)
        texts.add(reply.text)
        return {"rate": reply.rate}

    sides = alternate({"on": lambda: rate(guessing), "off": lambda: rate(plain)}, rounds)
    if len(texts) != 1:
        raise SystemExit(f"speculation changed the reply: {texts}")
    on, off = sides["on"]["rate"], sides["off"]["rate"]
    return {"on": on, "off": off, "speed_up": on / off}


def speculation() -> Figures:
    passage = TEXT.read_text().split("\n\n")[0]
    copy = f"Fix any spelling mistakes in this text, and write it out again in full.\n\n{passage}"
    off = "--no-prompt-lookup"
    with sconce(gguf(FILE)) as lookup, sconce(gguf(FILE), off) as plain:
        figures = {
            "lookup_copying": speed_up(lookup, plain, copy, 160, 3),
            # A greedy story soon repeats itself, which is copying.
            "lookup_not_copying": speed_up(lookup, plain, STORY, 160, 7, temperature=1),
        }
    large, small = gguf("1.7B-Q4_K_M"), gguf("135M-Q4_0")
    code = "Write a Python function that merges two sorted lists."
    with sconce(large, off, "--draft", small) as drafted, sconce(large, off) as plain:
        figures["draft_code"] = speed_up(drafted, plain, code, 96, 3)
        figures["draft_story"] = speed_up(drafted, plain, STORY, 96, 3)
    return figures


def footprint() -> Figures:
    """After one crowd, on the quantized file and on the hub's bf16 one."""
    models = {FILE: gguf(FILE), "360M-BF16": "HuggingFaceTB/SmolLM2-360M-Instruct"}
    figures = {}
    for file, model in models.items():
        shape = Shape(gguf(file))
        starts = []
        for _ in range(4):
            began = time.perf_counter()
            with sconce(model) as server:
                server.get("/ready")
                starts.append(time.perf_counter() - began)
        with sconce(model) as server:
            tokens = sum(reply.usage["total_tokens"] for reply in crowd(server))
            allowed = 1.15 * shape.weight_bytes + tokens * shape.kv_bytes_per_position + 150e6
            time.sleep(4)
            before = server.cpu_seconds()
            time.sleep(5)
            figures[file] = {
                "idle_cpu_ms_in_5_s": 1000 * (server.cpu_seconds() - before),
                "peak_mb": server.memory_bytes("VmHWM") / 1e6,
                "allowed_mb": allowed / 1e6,
                "weights_mb": shape.weight_bytes / 1e6,
                "second_start_ms": 1000 * statistics.median(starts[1:]),
            }
    return figures
