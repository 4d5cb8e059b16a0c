"""One server for all tests: the binary named by SCONCE_BIN, with a real model and a scripted one.

pip install -r tests/clients/requirements.txt
SCONCE_BIN=target/release/sconce pytest tests/clients
"""

import json
import os
import subprocess
from collections.abc import Iterator

import openai
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A real model cannot be made to fail part-way.
BREAKS_MID_REPLY = {
    "chat_template": "{{ messages[0].content }}",
    "replies": [{"tokens": ["So", " far", {"logits": "nan"}]}],
}


@pytest.fixture(scope="session")
def model() -> str:
    return MODEL


@pytest.fixture(scope="session")
def client(tmp_path_factory: pytest.TempPathFactory) -> Iterator[openai.OpenAI]:
    binary = os.environ.get("SCONCE_BIN")
    if not binary:
        pytest.fail("set SCONCE_BIN to the path of the sconce binary")
    script = tmp_path_factory.mktemp("models") / "breaks.json"
    script.write_text(json.dumps(BREAKS_MID_REPLY))
    command = [binary, "serve", MODEL, f"script:{script}", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            line = server.stdout.readline().strip()
            assert line.startswith("Listening on "), "the server did not start"
            yield openai.OpenAI(
                base_url=line.removeprefix("Listening on ") + "/v1",
                api_key="unused",
                max_retries=0,
                timeout=120,
                http_client=openai.DefaultHttpxClient(trust_env=False),
                # Without this the client accepts replies that do not fit its own types.
                _strict_response_validation=True,
            )
        finally:
            server.kill()
