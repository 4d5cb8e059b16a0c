"""A user who publishes plugins, with a registry, cosign and oras that reach nothing else."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from programs import program

PATIENCE_SECONDS = 180

USER, PASSWORD = "ada", "secret"
HTPASSWD = f"{USER}:$2b$04$pjYFHum.FEmkxM4jNZy10uJQ1wbEPLi1Pnfz5W8RIfiQbvurfKQNW\n"

# Without these, cosign would use Sigstore's public services.
OFFLINE_SIGNING = ["--use-signing-config=false", "--tlog-upload=false", "--yes"]
OFFLINE_VERIFYING = ["--insecure-ignore-tlog", "--trusted-root", "no-authorities.json"]
NO_AUTHORITIES = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return outcome


@contextmanager
def mock(answer: Callable[[BaseHTTPRequestHandler], None]) -> Iterator[str]:
    """An HTTP server on loopback. Yields its host and port."""
    methods = {f"do_{method}": answer for method in ["CONNECT", "GET", "HEAD", "POST", "PUT"]}
    handler = type("Handler", (BaseHTTPRequestHandler,), methods | {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def docker_registry(folder: Path, password: bool = False, **http: Any) -> Iterator[str]:
    """Yields its host and port. It keeps its blobs under `folder`."""
    folder.mkdir(exist_ok=True)
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": "127.0.0.1:0", **http},
    }
    if password:
        (folder / "htpasswd").write_text(HTPASSWD)
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    (folder / "config.yml").write_text(json.dumps(config))
    command, log = [program("docker-registry"), "serve", folder / "config.yml"], folder / "log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, env={}) as process:
        try:
            yield until(lambda: re.search(r"listening on ([\d.]+:\d+)", log.read_text()))[1]
        finally:
            process.kill()


class Publisher:
    """Has a home of its own, and no login. Its proxy refuses all, and notes what it was asked."""

    def __init__(self, folder: Path, proxy: str, proxied: list[str]) -> None:
        self.folder, self.proxied = folder, proxied
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "COSIGN_PASSWORD": ""}
        self.env |= {"HTTP_PROXY": f"http://{proxy}", "HTTPS_PROXY": f"http://{proxy}"}
        self.env["SCONCE_DATA_DIR"] = str(folder / "data")
        (folder / "no-authorities.json").write_text(json.dumps(NO_AUTHORITIES))

    def attempt(self, *command: str | Path, **env: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def run(self, *command: str | Path, **env: str) -> str:
        done = self.attempt(*command, **env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def plugin(self, *words: str | Path, **env: str) -> str:
        return self.run(os.environ["SCONCE_BIN"], "plugin", *words, **env)

    def json(self, *words: str | Path, **env: str) -> Any:
        return json.loads(self.plugin(*words, "--json", **env))

    def refusal(self, *words: str | Path, **env: str) -> str:
        """What a `sconce plugin` command that must fail says."""
        done = self.attempt(os.environ["SCONCE_BIN"], "plugin", *words, **env)
        assert (done.returncode, done.stdout) == (1, ""), done.stdout + done.stderr
        return done.stderr

    def oras(self, *words: str | Path) -> str:
        return self.run(program("oras"), *words, "--plain-http")

    def cosign(self, action: str, *words: str | Path) -> str:
        flags = {"sign": OFFLINE_SIGNING, "attest": OFFLINE_SIGNING, "verify": OFFLINE_VERIFYING}
        return self.run(program("cosign"), action, *flags.get(action.split("-")[0], []), *words)


@contextmanager
def publisher(folder: Path) -> Iterator[Publisher]:
    """Fails at its end if a program that it ran tried to leave this machine."""
    proxied: list[str] = []

    def refuse(request: BaseHTTPRequestHandler) -> None:
        proxied.append(request.requestline)
        request.send_error(502)

    with mock(refuse) as proxy:
        yield Publisher(folder, proxy, proxied)
    assert proxied == []
