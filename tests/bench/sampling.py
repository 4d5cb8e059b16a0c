"""What a schema costs, and the step-by-step samplers, at work and idle."""

import asyncio
import json
import os
import statistics
import tempfile
from pathlib import Path

from server import Reply, Server, sconce
from support import WORK, Figures, Side, alternate, gguf

TOKENS = int(os.environ.get("SCONCE_BENCH_TOKENS", "96"))
ROUNDS = int(os.environ.get("SCONCE_BENCH_ROUNDS", "5"))
PROMPT = "Invent some people for a novel, and describe them in JSON."
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["hero", "villain", "witness"]},
        "motto": {"type": "string", "maxLength": 60},
        "born": {"type": "string", "format": "date"},
    },
    "required": ["name", "age", "role", "motto", "born"],
    "additionalProperties": False,
}
# Too long to finish, so that both sides draw as many tokens.
PEOPLE = {"type": "array", "items": PERSON, "minItems": 50}
SAMPLERS: dict[str, dict[str, object]] = {
    "dry": {"dry_multiplier": 0.8},
    "xtc": {"xtc_probability": 0.5},
    "mirostat": {"mirostat": 2},
    "watermark": {"watermark": True},
}
ON_DEMAND = [*SAMPLERS, "thinking-budget"]


def model() -> object:
    return os.environ.get("SCONCE_BENCH_MODEL") or gguf("360M-Q8_0")


def decode(server: Server, streams: int, **fields: object) -> dict[str, float]:
    async def together() -> list[Reply]:
        common = {"max_tokens": TOKENS, "ignore_eos": True, "temperature": 0.7, **fields}
        chats = (server.stream(PROMPT, "none", seed=seed, **common) for seed in range(streams))
        return await asyncio.gather(*chats)

    replies = asyncio.run(together())
    return {
        "tokens_per_second": sum(reply.rate for reply in replies),
        "first_token_ms": 1000 * statistics.mean(reply.first_token for reply in replies),
    }


def schema() -> Figures:
    """`cost` is the share of the decoding speed that is lost. Guessing is off: JSON repeats its
    keys, so it would make the schema's side the faster one."""
    with sconce(model(), "--no-prompt-lookup") as server:

        def first_token_ms(title: str) -> float:
            constraint = {"json_schema": {**PEOPLE, "title": title}}
            return decode(server, 1, max_tokens=8, constraint=constraint)["first_token_ms"]

        def compare(streams: int) -> Figures:
            sides = alternate(
                {
                    "free": lambda: decode(server, streams),
                    "schema": lambda: decode(server, streams, constraint={"json_schema": PEOPLE}),
                },
                ROUNDS,
            )
            speeds = [sides[side]["tokens_per_second"] for side in ("schema", "free")]
            return {**sides, "cost": 1 - speeds[0] / speeds[1]}

        decode(server, 1, max_tokens=8)
        before = server.memory_bytes()
        return {
            "first_schema_ms": first_token_ms("first"),
            "vocabulary_mb": (server.memory_bytes() - before) / 1e6,
            "new_schema_ms": statistics.median(first_token_ms(str(index)) for index in range(5)),
            "one_stream": compare(1),
            "eight_streams": compare(8),
        }


def samplers() -> Figures:
    """The share of the decoding speed that each costs."""
    marking = ['watermark.key="a key for the benchmark"', "watermark.optional=true"]
    flags = [f"--plugin-config={setting}" for setting in marking]
    with sconce(model(), "--no-prompt-lookup", *flags) as server:

        def side(fields: dict[str, object]) -> Side:
            return lambda: decode(server, 1, **{"watermark": False, **fields})

        sides = alternate(
            {name: side(one) for name, one in {"none": {}, **SAMPLERS}.items()}, ROUNDS
        )
    speeds = {name: figures["tokens_per_second"] for name, figures in sides.items()}
    return {name: 1 - speeds[name] / speeds["none"] for name in SAMPLERS}


def idle_plugins() -> Figures:
    """The server's CPU time for a one-token chat with the scripted model: without the five
    samplers, with them, and with options that start each one only for it to stand aside."""
    off = {"dry_multiplier": 0, "xtc_probability": 0, "mirostat": 0, "watermark": False}

    def requests(server: Server, **fields: object) -> dict[str, float]:
        before = server.cpu_seconds()
        for _ in range(2 * TOKENS):
            server.chat("hi", "none", max_tokens=1, **fields)
        return {"cpu_us": 1e6 * (server.cpu_seconds() - before) / (2 * TOKENS)}

    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        script = Path(folder) / "script.json"
        script.write_text(json.dumps({"chat_template": "hi", "replies": [{"text": "hello"}]}))
        without = [f"--disable-plugin={name}" for name in ON_DEMAND]
        with sconce(f"script:{script}", *without) as bare, sconce(f"script:{script}") as full:
            sides: dict[str, Side] = {
                "without": lambda: requests(bare),
                "idle": lambda: requests(full),
                "started": lambda: requests(full, thinking_budget=-1, **off),
            }
            return alternate(sides, ROUNDS)
