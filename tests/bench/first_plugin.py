"""From nothing to a live plugin: no Rust, no crates and no cache. It needs micromamba and `cc`."""

import json
import os
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from support import SCONCE, Figures

SCRIPT = {"chat_template": "{{ messages[0].content }}", "replies": [{"text": "A wall light."}]}


def first_plugin() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder))


def measure(home: Path) -> Figures:
    folders = os.environ["PATH"].split(os.pathsep)
    prefixes = ("CARGO", "CONDA", "MAMBA", "RUST", "SCONCE", "XDG")
    env = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}
    env["PATH"] = os.pathsep.join(each for each in folders if not Path(each, "rustc").exists())
    env["HOME"] = str(home)
    env["MAMBA_ROOT_PREFIX"] = str(home / "mamba")
    (home / "script.json").write_text(json.dumps(SCRIPT))
    marks = {"start": time.monotonic()}

    def plugin(*words: str) -> None:
        subprocess.run([SCONCE, "plugin", *words], cwd=home, env=env, check=True)

    plugin("new", "first", "--kind", "api")
    plugin("build", "first")
    marks["new_and_build"] = time.monotonic()
    serve = [str(SCONCE), "serve", "script:script.json", "--port", "0"]
    with subprocess.Popen(serve, cwd=home, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            url = server.stdout.readline().split()[-1]
            marks["serve"] = time.monotonic()
            plugin("add", "first/first.wasm")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/first/ask", b'{"question": "Why?"}') as reply:
                assert b"wall" in reply.read()
            marks["add_and_request"] = time.monotonic()
        finally:
            server.kill()
    plugin("new", "second", "--kind", "formatter")
    plugin("build", "second")
    marks["second_project"] = time.monotonic()

    steps = zip(list(marks)[1:], marks.values(), strict=False)
    seconds = {step: marks[step] - began for step, began in steps}
    return {"seconds": seconds, "seconds_to_live": marks["add_and_request"] - marks["start"]}
