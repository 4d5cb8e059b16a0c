"""Eight answers through the best-of example against one, each to a prompt that no cache has seen."""

import json
import os
import shutil
import tempfile
import time
from functools import partial
from itertools import count

from server import Server, sconce
from support import TEXT, WORK, Figures, alternate, built_plugin

MODEL = os.environ.get("SCONCE_BENCH_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")
PROMPT_TOKENS = int(os.environ.get("SCONCE_BENCH_PROMPT", "1000"))
ANSWER_TOKENS = 32
ANSWERS = 8
ROUNDS = int(os.environ.get("SCONCE_BENCH_ROUNDS", "5"))


def messages(number: int, text: str) -> list[dict[str, str]]:
    """The number comes first, so that not even the first page is shared with another request."""
    system = {"role": "system", "content": f"{number:03}. Go on with the text."}
    return [system, {"role": "user", "content": text}]


def fitting_text(server: Server) -> str:
    """The longest start of the text whose prompt has at most PROMPT_TOKENS."""
    words = TEXT.read_text().split(" ")[:PROMPT_TOKENS]
    while True:
        body = {"messages": messages(0, " ".join(words))}
        excess = server.post("/v1/messages/count_tokens", body)["input_tokens"] - PROMPT_TOKENS
        if excess <= 0:
            return " ".join(words)
        del words[-max(1, excess // 2) :]


def best_of() -> Figures:
    numbers = count()

    def ask(server: Server, text: str, n: int) -> dict[str, float]:
        body = {"messages": messages(next(numbers), text), "n": n, "temperature": 1}
        before = server.get("/ready")["models"][0]["stats"]
        began = time.perf_counter()
        server.post("/best-of", {**body, "max_tokens": ANSWER_TOKENS, "ignore_eos": True})
        seconds = time.perf_counter() - began
        after = server.get("/ready")["models"][0]["stats"]
        computed, drawn = (after[key] - before[key] for key in ("prompt_tokens", "output_tokens"))
        if drawn != n * ANSWER_TOKENS or computed < PROMPT_TOKENS - 8:
            raise SystemExit(f"{n} answers computed {computed} prompt tokens, and drew {drawn}")
        return {"seconds": seconds, "prompt_tokens_computed": computed}

    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        shutil.copy(built_plugin("example_best_of_api"), folder)
        with sconce(MODEL, "--quantize", "q8_0", "--plugins", folder) as server:
            side = partial(ask, server, fitting_text(server))
            # The first requests also pay for the memory that they touch.
            side(ANSWERS)
            sides = alternate({"one": partial(side, 1), "eight": partial(side, ANSWERS)}, ROUNDS)
    return {**sides, "ratio": sides["eight"]["seconds"] / sides["one"]["seconds"]}


if __name__ == "__main__":
    print(json.dumps(best_of()))
