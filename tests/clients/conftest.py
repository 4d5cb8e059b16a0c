"""The tests' servers: the binary named by SCONCE_BIN, each with a data folder of its own.

pip install -r tests/clients/requirements.txt
SCONCE_BIN=target/release/sconce pytest tests/clients
"""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A real model cannot be made to fail part-way.
BREAKS_MID_REPLY = {
    "chat_template": "{{ messages[0].content }}",
    "replies": [{"tokens": ["So", " far", {"logits": "nan"}]}],
}

NEVER_ENDS = {
    "chat_template": "{{ messages[0].content }}",
    "context_length": 100_000,
    "step_ms": 5,
    "replies": [{"tokens": ["la"], "repeat": True}],
}


@dataclass
class Server:
    binary: str
    data_dir: Path
    url: str

    def client(self, key: str) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key,
            max_retries=0,
            timeout=120,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            # Without this the client accepts replies that do not fit its own types.
            _strict_response_validation=True,
        )

    def run(self, *words: str) -> str:
        """Runs an admin command, and returns what it printed."""
        command = [self.binary, *words, "--data-dir", str(self.data_dir)]
        return subprocess.check_output(command, text=True).strip()


@contextmanager
def serving(folder: Path, *models: str) -> Iterator[Server]:
    binary = os.environ.get("SCONCE_BIN")
    if not binary:
        pytest.fail("set SCONCE_BIN to the path of the sconce binary")
    data_dir = folder / "data"
    command = [binary, "serve", *models, "--port", "0", "--data-dir", str(data_dir)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline().strip()
            assert line.startswith("Listening on "), "the server did not start"
            yield Server(binary, data_dir, line.removeprefix("Listening on "))
        finally:
            process.kill()


@pytest.fixture(scope="session")
def model() -> str:
    return MODEL


@pytest.fixture(scope="session")
def client(tmp_path_factory: pytest.TempPathFactory) -> Iterator[openai.OpenAI]:
    folder = tmp_path_factory.mktemp("open")
    script = folder / "breaks.json"
    script.write_text(json.dumps(BREAKS_MID_REPLY))
    with serving(folder, MODEL, f"script:{script}") as server:
        yield server.client("unused")


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """For tests that make keys, after which a server refuses requests with none."""
    folder = tmp_path_factory.mktemp("shared")
    script = folder / "endless.json"
    script.write_text(json.dumps(NEVER_ENDS))
    with serving(folder, f"script:{script}") as server:
        yield server
