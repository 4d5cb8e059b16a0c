"""What a plugin costs in each language: the project of `plugin new`, on the scripted model.

Run it alone, or as the section `languages` of run.py.
"""

import http.client
import json
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from server import PATIENCE, Server, sconce
from support import ROUNDS, SCONCE, WORK, Figures, alternate, output_of

LANGUAGES = os.environ.get("SCONCE_BENCH_LANGUAGES", "rust,python,js").split(",")
REQUESTS = int(os.environ.get("SCONCE_BENCH_REQUESTS", "100"))
TOKENS = int(os.environ.get("SCONCE_BENCH_TOKENS", "500"))

# With a pause at each step the tokens come one at a time, as a real model's do.
SCRIPT = {
    "chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}",
    "step_ms": 1,
    "replies": [{"text": " word", "repeat": True}],
}


def build(language: str, folder: Path) -> Path:
    output_of([SCONCE, "plugin", "new", folder / language, "--kind", "api", "--lang", language])
    return Path(output_of([SCONCE, "plugin", "build", folder / language]).strip())


def children_cpu_seconds(server: Server) -> float:
    """Of the ended children of a server, which are its compilers."""
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def add(server: Server, plugin: Path) -> tuple[float, float]:
    """The seconds that it takes by the clock, and those that the compiler computes."""
    began, before = time.perf_counter(), children_cpu_seconds(server)
    output_of([SCONCE, "plugin", "add", plugin, "--data-dir", server.data_dir])
    return time.perf_counter() - began, children_cpu_seconds(server) - before


def ask(server: Server, language: str, tokens: int) -> float:
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    began = time.perf_counter()
    body = json.dumps({"question": "Why?", "max_tokens": tokens})
    connection.request("POST", f"/{language}/ask", body)
    reply = connection.getresponse().read()
    connection.close()
    if reply.count(b" word") != tokens:
        raise SystemExit(f"the request failed: {reply[-300:]!r}")
    return time.perf_counter() - began


def costs(server: Server, language: str) -> dict[str, float]:
    """CPU time is the whole server's, so it has the making and clearing of the instance."""
    start = server.cpu_seconds()
    latency = statistics.median(ask(server, language, 1) for _ in range(REQUESTS))
    middle = server.cpu_seconds()
    ask(server, language, 1 + TOKENS)
    per_request = (middle - start) / REQUESTS
    return {
        "request_latency_ms": 1e3 * latency,
        "request_cpu_ms": 1e3 * per_request,
        "token_cpu_us": 1e6 * (server.cpu_seconds() - middle - per_request) / TOKENS,
    }


def languages() -> Figures:
    """The first server has an empty cache of compiled code, and the second has what that left."""
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder = Path(name)
        (folder / "script.json").write_text(json.dumps(SCRIPT))
        serve = partial(sconce, f"script:{folder}/script.json", "--cache-dir", folder / "cache")
        figures: Figures = {}
        plugins = {}
        for language in LANGUAGES:
            began = time.perf_counter()
            plugins[language] = build(language, folder)
            size = plugins[language].stat().st_size
            figures[language] = {"megabytes": size / 1e6, "build_s": time.perf_counter() - began}
        with serve() as server:
            for language, plugin in plugins.items():
                seconds, cpu = add(server, plugin)
                figures[language] |= {"first_add_s": seconds, "compile_cpu_s": cpu}
        with serve() as server:
            for language, plugin in plugins.items():
                figures[language]["cached_add_s"], cpu = add(server, plugin)
                if cpu:
                    raise SystemExit(f"the second server compiled {plugin.name} again")
                ask(server, language, 1)
            sides = {language: partial(costs, server, language) for language in LANGUAGES}
            measured = alternate(sides, ROUNDS)
    first = measured[LANGUAGES[0]]
    for language, found in measured.items():
        ratios = {f"{key}_times_{LANGUAGES[0]}": found[key] / first[key] for key in found}
        figures[language] |= found | ratios
    return figures


if __name__ == "__main__":
    print(json.dumps(languages(), indent=2))
