"""The servers for the tests of real applications. Each starts when a test first needs it."""

from dataclasses import dataclass

import pytest
from servers import serving


@dataclass
class Served:
    url: str
    model: str


def serve(folders, model):
    with serving(folders.mktemp("server"), model) as server:
        yield Served(server.url, model)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    yield from serve(tmp_path_factory, "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """The smallest of its family that was trained to call tools."""
    yield from serve(tmp_path_factory, "HuggingFaceTB/SmolLM2-1.7B-Instruct")
