"""Servers on loopback that stop with their `with` block, and a light client for their streams."""

import asyncio
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import SCONCE, THREADS, WORK, output_of

PATIENCE = 600


@dataclass
class Reply:
    """Times are seconds on `time.perf_counter`."""

    began: float
    arrivals: list[float]
    text: str
    usage: dict[str, Any]

    @property
    def first_token(self) -> float:
        return self.arrivals[0] - self.began

    @property
    def gaps(self) -> list[float]:
        return [b - a for a, b in zip(self.arrivals, self.arrivals[1:], strict=False)]

    @property
    def rate(self) -> float:
        """Tokens a second, after the first."""
        tokens: int = self.usage["completion_tokens"]
        return (tokens - 1) / (self.arrivals[-1] - self.arrivals[0])


@dataclass
class Server:
    pid: int
    port: int
    model: str = ""
    data_dir: Path | None = None

    def get(self, path: str) -> Any:
        return json.loads(self.read(path, {}))

    def post(self, path: str, body: object) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"the request failed: {response.read()[-500:]!r}")
            return json.loads(response.read())
        finally:
            connection.close()

    def read(self, path: str, headers: Mapping[str, str]) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().read()
        finally:
            connection.close()

    async def stream(self, prompt: str, key: str = "none", **fields: object) -> Reply:
        """One chat. It is parsed only at the end, since the client shares the server's cores."""
        body = json.dumps(
            {
                "model": self.model,
                "messages": [{"role": "user", "content": prompt}],
                "stream": True,
                "stream_options": {"include_usage": True},
                **fields,
            }
        ).encode()
        # HTTP/1.0, so that the events come with no chunk framing.
        head = (
            f"POST /v1/chat/completions HTTP/1.0\r\nHost: 127.0.0.1:{self.port}\r\n"
            f"Authorization: Bearer {key}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        began = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(head.encode() + body)
        pieces = []
        async with asyncio.timeout(PATIENCE):
            while piece := await reader.read(1 << 16):
                pieces.append((time.perf_counter(), piece))
        writer.close()
        return parse(began, pieces)

    def chat(self, prompt: str, key: str = "none", **fields: object) -> Reply:
        return asyncio.run(self.stream(prompt, key, **fields))

    def metric(self, start: str) -> float:
        """The sum of the series in /metrics whose lines begin so."""
        assert self.data_dir
        token = (self.data_dir / "admin-token").read_text().strip()
        lines = self.read("/metrics", {"Authorization": f"Bearer {token}"}).decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(start))

    def cpu_seconds(self, but: tuple[str, ...] = ()) -> float:
        """Of the threads whose names do not start with one of `but`."""
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        counted = [
            thread for thread in threads if not (thread / "comm").read_text().startswith(but)
        ]
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in counted) / 1e9

    def memory_bytes(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.split(f"{field}:")[1].split()[0])


def parse(began: float, pieces: Sequence[tuple[float, bytes]]) -> Reply:
    reply = Reply(began, [], "", {})
    unfinished = b""
    for arrival, piece in pieces:
        *lines, unfinished = (unfinished + piece).split(b"\n")
        for event in (json.loads(line[6:]) for line in lines if line.startswith(b"data: {")):
            reply.usage = event.get("usage") or reply.usage
            for choice in event.get("choices", []):
                if content := choice["delta"].get("content"):
                    reply.text += content
                    reply.arrivals.append(arrival)
    if not reply.usage:
        raise RuntimeError(f"the request failed: {b''.join(piece for _, piece in pieces)[-500:]!r}")
    return reply


@contextmanager
def running(command: Sequence[object], env: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    with (
        (WORK / "server.log").open("a") as log,
        subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, **env},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def sconce(model: object, *flags: object) -> Iterator[Server]:
    command = [SCONCE, "serve", model, "--port", 0, "--threads", THREADS, *flags]
    with (
        tempfile.TemporaryDirectory(dir=WORK) as data,
        running(command, {"SCONCE_DATA_DIR": data}) as process,
    ):
        line = process.stdout.readline() if process.stdout else ""
        if not line.startswith("Listening on"):
            raise SystemExit(f"sconce did not start: see {WORK / 'server.log'}")
        yield Server(process.pid, int(line.rsplit(":", 1)[1]), data_dir=Path(data))


@contextmanager
def ollama(model: Path, clients: int) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    binary = WORK / "ollama/bin/ollama"
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        env = {
            "HOME": home,
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NUM_PARALLEL": str(clients),
            "OLLAMA_CONTEXT_LENGTH": "512",
            "OLLAMA_NO_CLOUD": "1",
        }
        with running([binary, "serve"], env) as process:
            server = Server(process.pid, port, "peer")
            while process.poll() is None:
                try:
                    server.get("/api/version")
                    break
                except ConnectionError:
                    time.sleep(0.2)
            recipe = Path(home) / "Modelfile"
            recipe.write_text(f"FROM {model}\nPARAMETER num_thread {THREADS}\n")
            output_of([binary, "create", server.model, "--file", recipe], env)
            yield server
