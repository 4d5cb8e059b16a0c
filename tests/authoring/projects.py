"""What a plugin's author has: the binary, a folder to work in, and no checkout."""

import json
import os
import queue
import shutil
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from servers import Server, serving

KINDS = ["api", "template", "sampler", "formatter"]

# A first build installs and compiles its tools.
PATIENCE_SECONDS = 900

SCRIPT = {
    "chat_template": "{% for message in messages %}{{ message.content }}<|end|>{% endfor %}",
    "replies": [
        {"when": "Echo", "echo": True},
        {"when": "Toss", "tokens": [{"logits": {"H": 2.0, "T": 1.0}}]},
        {"text": "A wall light."},
    ],
}


def post(url: str, body: Any) -> tuple[int, str]:
    request = urllib.request.Request(url, json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def chat(url: str, content: str, **options: Any) -> str:
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, **options}
    status, text = post(f"{url}/v1/chat/completions", body)
    assert status == 200, text
    return json.loads(text)["choices"][0]["message"]["content"]


def edit(path: Path, old: str, new: str) -> None:
    """Saves as many editors do, by putting a new file in the place of the old."""
    text = path.read_text()
    assert old in text
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text.replace(old, new))
    draft.replace(path)


class Dev:
    """A running `sconce plugin dev`."""

    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process
        self.seen: list[str] = []
        self._lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self.greeting = self.wait_for(" at http://")
        self.url = self.greeting.split(" at ")[1].split()[0].rstrip(".")

    def _read(self) -> None:
        for line in self.process.stdout or ():
            self._lines.put(line)
        self._lines.put(None)

    def wait_for(self, text: str) -> str:
        """Returns the next line that has the text, on stdout or stderr."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                line = self._lines.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                line = None
            assert line is not None, f"no {text!r} after:\n{''.join(self.seen)}"
            self.seen.append(line)
            if text in line:
                return line


class Author:
    """Has a copy of SCONCE_BIN. The tool cache is the user's, so that it outlasts a test."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.binary = folder / "bin/sconce"
        self.binary.parent.mkdir()
        shutil.copy(os.environ["SCONCE_BIN"], self.binary)
        # So that no command finds a server of the user's.
        self.env = {key: value for key, value in os.environ.items() if key != "SCONCE_URL"}
        self.env["SCONCE_DATA_DIR"] = str(folder / "data")

    def run(
        self, *words: str | Path, cwd: Path | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [self.binary, *words],
            cwd=cwd or self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def refusal(self, *words: str | Path, cwd: Path | None = None) -> str:
        """What a command that must fail says."""
        done = self.run(*words, cwd=cwd, check=False)
        assert done.returncode in (1, 2), done.stdout + done.stderr
        return done.stderr

    def new(self, name: str, kind: str, lang: str = "rust") -> Path:
        self.run("plugin", "new", name, "--kind", kind, "--lang", lang)
        return self.folder / name

    def build(self, project: Path) -> Path:
        return Path(self.run("plugin", "build", cwd=project).stdout.strip())

    @contextmanager
    def serving(self, *arguments: str) -> Iterator[Server]:
        """A server with `SCRIPT`, which the author's commands find by themselves."""
        with serving(self.folder, *arguments, script=SCRIPT) as server:
            yield server

    @contextmanager
    def dev(self, project: Path, *flags: str) -> Iterator[Dev]:
        with subprocess.Popen(
            [self.binary, "plugin", "dev", *flags],
            cwd=project,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield Dev(process)
            finally:
                process.kill()


def assert_serves(url: str, name: str, kind: str) -> None:
    """The plugin that `plugin new` wrote is at work on a server with `SCRIPT`."""
    if kind == "api":
        status, text = post(f"{url}/{name}/ask", {"question": "What is a sconce?"})
        assert status == 200, text
        lines = [line for line in text.splitlines() if line.startswith("data: ")]
        *pieces, end = [json.loads(line.removeprefix("data: ")) for line in lines]
        assert [piece["text"] for piece in pieces] == ["A", " wall", " light."]
        assert end == {"reason": "end"}
    elif kind == "template":
        assert chat(url, "Echo") == "user: Echo\nassistant:"
    elif kind == "sampler":
        assert [chat(url, "Toss"), chat(url, "Toss", ban="H")] == ["H", "T"]
    else:
        assert [chat(url, "Hi"), chat(url, "Hi", shout=True)] == ["A wall light.", "A WALL LIGHT."]


def walk_through(author: Author, kind: str, lang: str) -> None:
    """From nothing to a live plugin: new, build, test, add and a request."""
    name = f"{lang}-{kind}"
    project = author.new(name, kind, lang)
    built = author.build(project)
    assert built == project.resolve() / f"{name}.wasm"
    author.run("plugin", "test", cwd=project)
    with author.serving() as server:
        author.run("plugin", "add", built)
        assert_serves(server.url, name, kind)
