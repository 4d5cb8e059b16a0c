"""One tenant's stream beside a tenant whose plugins never stop computing."""

import asyncio
import json
import os
import time
from collections.abc import Mapping

from server import Server, sconce
from serving import FILE, STORY
from support import SCONCE, Figures, built_plugin, gguf, output_of

SECONDS = float(os.environ.get("SCONCE_BENCH_THROTTLE_SECONDS", "30"))
ROGUE_CLIENTS = 16
# A rogue client gives up on each request after this long, and sends another.
RESEND_SECONDS = 2
GREEDY = {"max_tokens": 128, "temperature": 0, "ignore_eos": True}

HELLO = [{"role": "user", "content": "Hello"}]
LOADS: dict[str, tuple[str, Mapping[str, object]]] = {
    "api_loops": ("/t/rogue/faulty/loop", {}),
    "sampler_loops": ("/v1/chat/completions", {"messages": HELLO, "sampler": {"fault": "loop"}}),
    "policy_loops": (
        "/v1/chat/completions",
        {"messages": HELLO, "sampler": {"fault": "loop", "step": 1}},
    ),
    "tokenizing": ("/t/rogue/faulty/tokenize", {}),
}


def add_tenant(server: Server, name: str, *packages: str) -> str:
    """Returns its key."""

    def command(*words: object) -> str:
        return output_of([SCONCE, *words, "--data-dir", server.data_dir])

    command("tenant", "add", name, "--may-upload")
    for package in packages:
        command("plugin", "add", built_plugin(package), "--tenant", name)
    return command("key", "add", name).strip()


def throttled_seconds(server: Server, tenant: str) -> float:
    return server.metric(f'sconce_tenant_plugin_throttled_seconds_total{{tenant="{tenant}"}}')


async def speed(server: Server, key: str, seconds: float, **fields: object) -> float:
    """Tokens a second over chats that follow each other, with the waits for their first tokens."""
    began, tokens = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        reply = await server.stream(STORY, key, **GREEDY, **fields)
        tokens += reply.usage["completion_tokens"]
    return tokens / (time.perf_counter() - began)


async def keep_sending(server: Server, key: str, path: str, fields: Mapping[str, object]) -> None:
    body = json.dumps(fields)
    request = (
        f"POST {path} HTTP/1.0\r\nHost: 127.0.0.1:{server.port}\r\n"
        f"Authorization: Bearer {key}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    while True:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        try:
            writer.write(request.encode())
            answer = await asyncio.wait_for(reader.read(), RESEND_SECONDS)
            if b"CPU limit" not in answer:
                raise RuntimeError(f"the rogue's request did not loop: {answer[-300:]!r}")
        except TimeoutError:
            pass
        finally:
            writer.close()


async def speed_beside(server: Server, key: str, rogue: str, load: str) -> float:
    async with asyncio.TaskGroup() as group:
        clients = [
            group.create_task(keep_sending(server, rogue, *LOADS[load]))
            for _ in range(ROGUE_CLIENTS)
        ]
        found = await speed(server, key, SECONDS)
        for client in clients:
            client.cancel()
    return found


async def measure(server: Server) -> Figures:
    calm = add_tenant(server, "calm")
    rogue = add_tenant(server, "rogue", "faulty_api", "faulty_sampler")
    honest = add_tenant(server, "honest", "faulty_sampler")
    await server.stream(STORY, calm, max_tokens=4)

    figures: Figures = {}
    before = await speed(server, calm, SECONDS / 3)
    for load in LOADS:
        beside = await speed_beside(server, calm, rogue, load)
        after = await speed(server, calm, SECONDS / 3)
        alone = (before + after) / 2
        figures[load] = {"alone": alone, "beside": beside, "kept": beside / alone}
        before = after

    plain, scanning = await asyncio.gather(
        speed(server, calm, SECONDS / 3),
        speed(server, honest, SECONDS / 3, sampler={"fault": "scan"}),
    )
    figures["honest_sampler"] = {
        "of_its_neighbour": scanning / plain,
        "throttled_seconds": throttled_seconds(server, "honest"),
    }
    return figures


def throttle() -> Figures:
    """`kept` is the part of its speed that the stream keeps. `honest_sampler` reads every logit
    at every step, beside a neighbour with no such sampler."""
    with sconce(gguf(FILE), "--no-prompt-lookup") as server:
        return asyncio.run(measure(server))
