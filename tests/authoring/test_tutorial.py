"""What a reader of the tutorial does, with the binary alone."""

import json
import shutil
from pathlib import Path

import pytest
from projects import Author, post

EXAMPLES = Path(__file__).resolve().parents[2] / "plugins/examples"
IN_RUST = sorted(manifest.parent.name for manifest in EXAMPLES.glob("*/Cargo.toml"))


def project_of(author: Author, example: str) -> Path:
    """A new project, with the example's files over its own."""
    source = EXAMPLES / example
    manifest = json.loads((source / "plugin.json").read_text())
    project = author.new(manifest["name"], manifest["kind"])
    shutil.copy(source / "plugin.json", project)
    for folder in ["src", "tests"]:
        shutil.copytree(
            source / folder, project / folder, copy_function=shutil.copy, dirs_exist_ok=True
        )
    return project


def test_the_first_plugin_goes_live(tmp_path):
    author = Author(tmp_path)
    project = project_of(author, "ask-api")
    author.run("plugin", "test", cwd=project)
    with author.serving() as server:
        author.run("plugin", "add", "ask.wasm", cwd=project)
        answer = post(f"{server.url}/ask", {"question": "What is a sconce?", "max_tokens": 2})
    assert answer == (200, "data: A\n\ndata:  wall\n\nevent: done\ndata: length\n\n")


@pytest.mark.slow
@pytest.mark.parametrize("example", IN_RUST)
def test_an_example_drops_into_a_new_project(tmp_path, example):
    author = Author(tmp_path)
    author.run("plugin", "test", cwd=project_of(author, example))
