"""Starts the binary named by SCONCE_BIN, for tests of any client."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Clients would otherwise take a proxy from the environment.
os.environ["no_proxy"] = "127.0.0.1"

# In the background or under nohup these are ignored, and the commands that tests send them to would
# inherit that. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    """Waits for a condition, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


@dataclass
class Server:
    binary: str
    data_dir: Path
    url: str
    process: subprocess.Popen

    def run(self, *words: str) -> str:
        """Runs an admin command, and returns what it printed."""
        command = [self.binary, *words, "--data-dir", str(self.data_dir)]
        return subprocess.check_output(command, text=True).strip()

    def port_of(self, plugin: str) -> str:
        """The URL of a plugin's first mount, which has a port of its own."""
        mount = json.loads(self.run("plugin", "inspect", plugin, "--json"))["mounts"][0]
        return f"http://{mount['address']}"


@contextmanager
def serving(folder: Path, *arguments: str, **scripts: dict[str, Any]) -> Iterator[Server]:
    """Runs `sconce serve` with these arguments, and then a scripted model for each keyword."""
    binary = os.environ.get("SCONCE_BIN")
    assert binary, "set SCONCE_BIN to the path of the sconce binary"
    data_dir = folder / "data"
    command = [binary, "serve", *arguments]
    for name, script in scripts.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps(script))
        command.append(f"script:{path}")
    command += ["--port", "0", "--data-dir", str(data_dir)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline().strip()
            assert line.startswith("Listening on "), "the server did not start"
            yield Server(binary, data_dir, line.removeprefix("Listening on "), process)
        finally:
            process.kill()
