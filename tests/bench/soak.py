"""Mixed protocols, clients that leave and live changes, for twenty minutes. It fails unless memory,
file handles and KV pages return to where they were after a warm-up of the same load."""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from live import FILES, admin, unseen
from server import PATIENCE, Server, sconce
from support import WORK

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS = 12
TOKENS = 24
MOST_GROWTH = 1.05
TRACED_SHARE = 0.2
SCRIPT = {
    "name": "script",
    "chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}",
    "tasks": ["generate", "embed"],
    "step_ms": 10,
    "replies": [{"tokens": ["la"], "repeat": True}],
}


def request(model: str, dice: random.Random) -> tuple[str, dict[str, Any]]:
    prompt = f"{dice.random()} " + "Tell me more. " * dice.randrange(12)
    chat = {"messages": [{"role": "user", "content": prompt}]}
    most = {"max_tokens": TOKENS}
    choices: list[tuple[str, dict[str, Any]]] = [
        ("/v1/chat/completions", {**chat, **most}),
        ("/v1/chat/completions", {**chat, **most, "n": 2, "dry_multiplier": 0.8}),
        ("/v1/completions", {"prompt": prompt, **most, "logprobs": 2}),
        ("/v1/responses", {"input": prompt, "max_output_tokens": TOKENS, "store": False}),
        ("/v1/messages", {**chat, **most}),
        ("/api/chat", {**chat, "options": {"num_predict": TOKENS}}),
    ]
    if model == "script":
        choices.append(("/v1/embeddings", {"input": [prompt, "more"]}))
    else:
        choices.append(("/api/chat", {**chat, "format": "json", "options": {"num_predict": 8}}))
    path, body = dice.choice(choices)
    return path, {"model": model, "stream": dice.random() < 0.7, **body}


async def exchange(server: Server, key: str, model: str, dice: random.Random) -> str:
    """Sends one request, and says how it ended. One client in four leaves at some point."""
    path, fields = request(model, dice)
    body = json.dumps(fields).encode()
    head = f"POST {path} HTTP/1.0\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}\r\n\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    try:
        if dice.random() < 0.25:
            writer.write(head.encode() + body[: dice.choice([10, None, None, None])])
            await asyncio.sleep(dice.random() * 0.3)
            return "left"
        writer.write(head.encode() + body)
        reply = await asyncio.wait_for(reader.read(), PATIENCE)
    finally:
        writer.close()
    if b" 200 " not in reply[:20] or b'"error":{' in reply:
        raise SystemExit(f"{path} failed: {reply[-500:]!r}")
    return "served"


def new_key(server: Server, tenant: str) -> str:
    return str(admin(server, "POST", "keys", json.dumps({"tenant": tenant}).encode())["key"])


async def load(
    server: Server, files: list[bytes], script: Path, seconds: float, traced_share: float
) -> Counter[str]:
    end, counts = time.monotonic() + seconds, Counter[str]()

    async def client(number: int) -> None:
        dice = random.Random(f"{number} {seconds}")
        own, traced = new_key(server, f"t{number % 3}"), new_key(server, "traced")
        while time.monotonic() < end:
            key = traced if dice.random() < traced_share else own
            counts[await exchange(server, key, "script" if number else REAL, dice)] += 1
            await asyncio.sleep(dice.random() * (0.3 if number else 6))

    def change() -> None:
        passing = json.dumps({"source": f"script:{script}", "name": "passing"}).encode()
        while time.monotonic() < end:
            admin(server, "POST", "plugins", files[counts["swaps"] % len(files)])
            counts["swaps"] += 1
            if counts["swaps"] % 5 == 0:
                admin(server, "POST", "plugins/openai/rollback")
                admin(server, "POST", "models", passing)
                admin(server, "DELETE", "models/passing")
            time.sleep(1)

    await asyncio.gather(asyncio.to_thread(change), *map(client, range(CLIENTS)))
    return counts


def at_rest(server: Server) -> dict[str, float]:
    # Longer than the server keeps an idle thread.
    time.sleep(15)
    process = Path(f"/proc/{server.pid}")
    return {
        "memory_mb": round(server.memory_bytes() / 1e6, 1),
        "file_handles": len(list((process / "fd").iterdir())),
        "threads": len(list((process / "task").iterdir())),
        "kv_pages": server.metric("sconce_kv_pages_used"),
        "plugin_instances": server.metric("sconce_plugin_instances"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--warm-up", type=float, default=4, help="in minutes")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        script = Path(folder) / "script.json"
        script.write_text(json.dumps(SCRIPT))
        # The prefix cache keeps what it has used. This one is full before the warm-up ends.
        flags = ["--quantize=q8_0", "--kv-memory=16MiB", "--context-length=512"]
        with sconce(REAL, f"script:{script}", *flags, "--cache-dir", folder) as server:
            for tenant in range(3):
                admin(server, "POST", "tenants", json.dumps({"name": f"t{tenant}"}).encode())
            admin(server, "POST", "tenants", b'{"name": "traced", "trace_all": true}')
            files = [unseen("sconce_openai") for _ in range(FILES)]
            # Traces are kept for an hour, up to a limit for each tenant. The warm-up reaches it.
            asyncio.run(load(server, files, script, 60 * arguments.warm_up, 1))
            before = at_rest(server)
            counts = asyncio.run(load(server, files, script, 60 * arguments.minutes, TRACED_SHARE))
            after = at_rest(server)
    print(json.dumps({**counts, "before": before, "after": after}, indent=2))
    allowed = {**before, "memory_mb": MOST_GROWTH * before["memory_mb"]}
    if grown := [name for name in after if after[name] > allowed[name]]:
        raise SystemExit(f"these did not return: {', '.join(grown)}")


if __name__ == "__main__":
    main()
