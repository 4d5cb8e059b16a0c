"""Runs the binary under test."""

import json
import os
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Turns a hang into a failure.
PATIENCE_SECONDS = 180

# These are about the limits of a process, and say nothing of the kernels.
MACHINE_WARNINGS = "too few file descriptors|cannot reserve the instance pool"


class Failure(Exception):
    """The binary did not do what it was asked."""


@dataclass(frozen=True)
class Sconce:
    path: Path
    scratch: Path
    # Those that choose where it computes.
    flags: tuple[str, ...]

    def environment(self) -> dict[str, str]:
        """Leaves out the user's own settings, and adds the CUDA libraries that PyTorch brought."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("SCONCE_")}
        folders = [kept.get("LD_LIBRARY_PATH", ""), "/usr/local/cuda/lib64"]
        folders += [str(found) for path in sys.path for found in Path(path).glob("nvidia/*/lib")]
        return kept | {
            "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
            "SCONCE_CACHE_DIR": str(self.scratch / "cache"),
            "SCONCE_DATA_DIR": str(self.scratch / "data"),
        }

    def run(self, *words: object, under: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*under, str(self.path), *map(str, words)],
            env=self.environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )

    def bench(self, folder: Path, *flags: object, under: Sequence[str] = ()) -> dict[str, Any]:
        done = self.run("bench", folder, "--json", *self.flags, *flags, under=under)
        if done.returncode:
            raise Failure(f"bench failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        refuse_warnings(done.stderr)
        figures: dict[str, Any] = json.loads(re.findall(r"^\{.*", done.stdout, re.MULTILINE)[0])
        return figures

    @contextmanager
    def serving(self, folder: Path, *flags: str) -> Iterator[str]:
        """Yields the address of a server on loopback."""
        log = self.scratch / "server.log"
        command = [str(self.path), "serve", str(folder), "--port", "0", *self.flags, *flags]
        with (
            log.open("w") as stderr,
            subprocess.Popen(
                command, env=self.environment(), stdout=subprocess.PIPE, stderr=stderr, text=True
            ) as server,
        ):
            watchdog = threading.Timer(PATIENCE_SECONDS, server.kill)
            watchdog.start()
            try:
                assert server.stdout is not None
                banner = server.stdout.readline().strip()
                if not banner.startswith("Listening on "):
                    raise Failure("the server did not start")
                yield banner.removeprefix("Listening on ")
            except (Failure, OSError) as error:
                raise Failure(f"{error}\n{log.read_text()[-3000:]}") from error
            finally:
                watchdog.cancel()
                server.kill()
        refuse_warnings(log.read_text())


def refuse_warnings(log: str) -> None:
    """A fallback gives right answers, and would pass for the kernels that are under test."""
    warnings = [line for line in log.splitlines() if "WARN" in line]
    if warnings := [line for line in warnings if not re.search(MACHINE_WARNINGS, line)]:
        raise Failure("\n".join(warnings))


def chat(address: str, prompt: str, **fields: object) -> Any:
    body = {"messages": [{"role": "user", "content": prompt}], **fields}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{address}/v1/chat/completions", json.dumps(body).encode()) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        raise Failure(f"status {error.code}: {error.read().decode()}") from error
