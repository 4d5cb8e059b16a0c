"""Changes to a running server: an upload, a rollback, swaps under load, and an unload."""

import asyncio
import http.client
import json
import statistics
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

from server import PATIENCE, Server, sconce
from support import WORK, Figures, built_plugin, gguf

CLIENTS = 32
SWAPS = 200
TOKENS = 32
# More files than the history keeps, so that versions are dropped and loaded again.
FILES = 12
SCRIPT = {
    "chat_template": "{{ messages[0].content }}",
    "step_ms": 5,
    "replies": [{"tokens": ["la"], "repeat": True}],
}


def admin(server: Server, method: str, path: str, body: bytes = b"") -> Any:
    assert server.data_dir
    token = (server.data_dir / "admin-token").read_text().strip()
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    try:
        connection.request(method, f"/admin/{path}", body, {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        answer = response.read()
    finally:
        connection.close()
    if response.status >= 300:
        raise SystemExit(f"{method} {path} failed: {answer!r}")
    return json.loads(answer or "null")


def unseen(package: str) -> bytes:
    """A plugin's file with a custom section that no cache has seen."""
    path = built_plugin(package)
    section = b"\x04salt" + uuid.uuid4().bytes
    return path.read_bytes() + bytes([0, len(section)]) + section


def upload_and_roll_back(server: Server, package: str, name: str) -> dict[str, float]:
    """Each time runs from sending the change to the end of a request that it serves."""

    def milliseconds(path: str, body: bytes = b"") -> float:
        began = time.perf_counter()
        admin(server, "POST", path, body)
        server.chat("hi", max_tokens=1)
        return 1000 * (time.perf_counter() - began)

    uploads, rollbacks = [], []
    for _ in range(5):
        uploads.append(milliseconds("plugins", unseen(package)))
    for _ in range(4):
        rollbacks.append(milliseconds(f"plugins/{name}/rollback"))
        # The server readies the version before that one, and is then idle again.
        time.sleep(0.5)
    admin(server, "DELETE", f"plugins/{name}")
    return {
        "file_kb": len(unseen(package)) / 1e3,
        "upload_ms": statistics.median(uploads),
        "slowest_upload_ms": max(uploads),
        "rollback_ms": statistics.median(rollbacks),
        "slowest_rollback_ms": max(rollbacks),
    }


async def swap_under_load(server: Server) -> Figures:
    """The first 50 swaps only warm up, so that what a crowd itself takes is not seen as growth."""
    files = [unseen("sconce_openai") for _ in range(FILES)]
    for file in files:
        admin(server, "POST", "plugins", file)
    is_done, served = False, 0

    async def client() -> None:
        nonlocal served
        while not is_done:
            reply = await server.stream("hi", max_tokens=TOKENS)
            if reply.text != "la" * TOKENS:
                raise SystemExit(f"a reply was spoiled: {reply.text!r}")
            served += 1

    def swap() -> list[float]:
        memory = []
        for number in range(50 + SWAPS):
            admin(server, "POST", "plugins", files[number % FILES])
            memory.append(server.memory_bytes() / 1e6)
        return memory[50:]

    clients = asyncio.gather(*(client() for _ in range(CLIENTS)))
    memory = await asyncio.to_thread(swap)
    is_done = True
    await clients
    first, last = statistics.median(memory[:20]), statistics.median(memory[-20:])
    return {"requests": served, "first_mb": first, "last_mb": last, "growth": last / first}


def plugins() -> Figures:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        script = Path(folder) / "script.json"
        script.write_text(json.dumps(SCRIPT))
        with sconce(f"script:{script}", "--cache-dir", folder) as server:
            return {
                "example": upload_and_roll_back(server, "example_no_repeat", "no-repeat"),
                "openai": upload_and_roll_back(server, "sconce_openai", "openai"),
                "swaps": asyncio.run(swap_under_load(server)),
            }


def models() -> Figures:
    """The server's memory with one model, with a second, and after that came and went three times."""
    spec = json.dumps({"source": str(gguf("360M-Q8_0")), "name": "second"}).encode()
    with sconce(gguf("135M-Q4_0")) as server:

        def settled_mb() -> float:
            time.sleep(1)
            return server.memory_bytes() / 1e6

        server.chat("hi", max_tokens=8)
        figures = {"one_mb": settled_mb()}
        for _ in range(3):
            admin(server, "POST", "models", spec)
            server.chat("hi", max_tokens=8, model="second")
            figures["two_mb"] = settled_mb()
            admin(server, "DELETE", "models/second")
        return {**figures, "unloaded_mb": settled_mb()}
