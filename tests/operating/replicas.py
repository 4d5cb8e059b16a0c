"""A fleet on loopback for test_fleet.py: PostgreSQL, replicas, nginx and clients."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from programs import program

REPOSITORY = Path(__file__).parents[2]
TOKEN = "one-token-for-all-replicas"
CHAT = "/v1/chat/completions"


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    """Waits for a condition, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def sconce(*words: object, **options: Any) -> subprocess.CompletedProcess:
    command = [os.environ["SCONCE_BIN"], *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False, **options
    )


@dataclass
class Postgres:
    url: str
    pg_ctl: str

    def control(self, *words: str) -> None:
        subprocess.run([self.pg_ctl, *words], check=True)

    def new_database(self) -> str:
        name = f"test_{time.time_ns()}"
        query(self.url, f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"


def query(url: str, sql: str) -> str:
    return subprocess.check_output([program("psql"), "-XAtc", sql, url], text=True).strip()


@contextmanager
def postgres() -> Iterator[Postgres]:
    """A server of these tests' own, since they stop it."""
    program("initdb")
    script = 'echo "$SCONCE_TEST_POSTGRES" "$SCONCE_TEST_PG_CTL"; cat'
    command = [str(REPOSITORY / "tests/with-postgres"), "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout is not None
        yield Postgres(*run.stdout.readline().split())


class Door:
    """A port that serves Sconce's routes."""

    def __init__(self) -> None:
        self.port = free_port()

    def call(self, method: str, path: str, body: Any = None, key: str = TOKEN) -> tuple[int, Any]:
        """The status, and the body as JSON if it is that."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method, path, data, {"authorization": f"Bearer {key}"})
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = "application/json" in response.getheader("content-type", "")
        return response.status, json.loads(text) if is_json else text

    def ok(self, method: str, path: str, body: Any = None, key: str = TOKEN) -> Any:
        status, answer = self.call(method, path, body, key)
        assert status < 300, answer
        return answer

    def tenant(self, name: str, **settings: Any) -> str:
        """Adds a tenant, and returns a key."""
        self.ok("POST", "/admin/tenants", {"name": name, **settings})
        return self.ok("POST", "/admin/keys", {"tenant": name})["key"]

    def chat(self, key: str, say: str = "Hi", **fields: Any) -> tuple[int, Any]:
        body = {"messages": [{"role": "user", "content": say}], **fields}
        return self.call("POST", CHAT, body, key)

    def gauge(self, name: str) -> float:
        lines = self.ok("GET", "/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"sconce_{name}"))


class Replica(Door):
    """One server. It shares nothing but the database: not even compiled plugins, once it runs."""

    def __init__(self, folder: Path, database: str | None, *flags: object) -> None:
        super().__init__()
        self.data, self.log = folder / "data", folder / "log"
        self.flags = [*map(str, flags), f"--port={self.port}", f"--data-dir={self.data}"]
        self.environment = os.environ | {
            "SCONCE_ADMIN_TOKEN": TOKEN,
            "SCONCE_DATABASE": database or "",
            "SCONCE_CACHE_DIR": str(folder / "cache"),
        }
        compiled = folder / "cache/compiled"
        compiled.mkdir(parents=True)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        for file in (cache / "sconce/compiled").glob("*"):
            (compiled / file.name).symlink_to(file)

    def start(self) -> None:
        command = [os.environ["SCONCE_BIN"], "serve", *self.flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def wait(self) -> None:
        assert self.process.stdout is not None
        assert self.process.stdout.readline().startswith("Listening"), self.log.read_text()

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate(timeout=120)
        assert self.process.returncode == 0

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def running(*replicas: Replica) -> Iterator[None]:
    """They start at the same moment."""
    for replica in replicas:
        replica.start()
    try:
        for replica in replicas:
            replica.wait()
        yield
    finally:
        for replica in replicas:
            replica.kill()


@contextmanager
def nginx(folder: Path, replicas: list[Replica]) -> Iterator[Door]:
    """With deploy/nginx.conf, but for its ports."""
    door, site = Door(), (REPOSITORY / "deploy/nginx.conf").read_text()
    site = site.replace("listen 8080", f"listen 127.0.0.1:{door.port}")
    for port, replica in enumerate(replicas, 8081):
        site = site.replace(f":{port} ", f":{replica.port} ")
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events { worker_connections 1000; }"
        f"http {{ access_log off; {paths}\n{site} }}"
    )
    command = [program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(command) as process:
        try:
            until(lambda: process.poll() is not None or is_listening(door.port))
            assert process.poll() is None, (folder / "nginx.log").read_text()
            yield door
        finally:
            process.terminate()


class Load:
    """Clients that chat until the block ends, every other time as a stream."""

    def __init__(self, doors: list[Door], key: str, pause: float = 0.02) -> None:
        self.key, self.pause = key, pause
        self.outcomes: list[tuple[int | str, int]] = []
        self.ending = threading.Event()
        self.threads = [threading.Thread(target=self.run, args=[door]) for door in doors]

    def __enter__(self) -> Self:
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ending.set()
        for thread in self.threads:
            thread.join()

    def run(self, door: Door) -> None:
        deadline, streams = time.monotonic() + 300, False
        while not self.ending.wait(self.pause) and time.monotonic() < deadline:
            streams = not streams
            fields = {"stream": True, "stream_options": {"include_usage": True}} if streams else {}
            try:
                status, answer = door.chat(self.key, **fields)
                if status == 200 and streams:
                    *_, last, done = answer.strip().split("\n\n")
                    assert done == "data: [DONE]"
                    answer = json.loads(last.removeprefix("data: "))
                tokens = answer["usage"]["total_tokens"] if status == 200 else 0
                self.outcomes.append((status, tokens))
            except Exception as error:  # noqa: BLE001
                self.outcomes.append((repr(error), 0))

    def statuses(self) -> Counter:
        return Counter(status for status, _ in list(self.outcomes))

    def tokens(self) -> int:
        return sum(tokens for _, tokens in list(self.outcomes))

    def wait_for(self, count: int, status: int = 200) -> None:
        """Until so many more requests have had this status."""
        goal = self.statuses()[status] + count
        until(lambda: self.statuses()[status] >= goal)
