"""The servers that the clients' tests share. Each test file makes its own client.

pip install -r tests/requirements.txt
npm ci --prefix tests/clients/node
SCONCE_BIN=target/release/sconce pytest tests/clients
"""

from contextlib import ExitStack

import pytest
from scripted import SCRIPTS, SETTINGS
from servers import serving

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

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


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Starts a server as `serving` does, or finds the one that has the same arguments."""
    running = {}

    def find(*arguments, **scripts):
        key = repr((arguments, scripts))
        if key not in running:
            folder = tmp_path_factory.mktemp("server")
            running[key] = servers.enter_context(serving(folder, *arguments, **scripts))
        return running[key]

    with ExitStack() as servers:
        yield find


@pytest.fixture(scope="session")
def model():
    return MODEL


@pytest.fixture(scope="session")
def real_server(serve):
    """The one server with real weights. It needs no key, and also has `breaks`."""
    return serve(MODEL, EMBEDDER, RANKER, breaks=BREAKS_MID_REPLY)


@pytest.fixture(scope="session")
def shared_server(serve):
    """Has `endless`. For tests that make keys, after which a server refuses requests with none."""
    return serve(endless=NEVER_ENDS)


@pytest.fixture(scope="session")
def scripted_server(serve):
    """Has the models of scripted.py."""
    return serve(*SETTINGS, **SCRIPTS)
