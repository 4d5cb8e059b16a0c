"""Plugins that `sconce plugin build` did not compile: other toolchains, WASI and other contracts."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from projects import assert_serves, chat

FIXTURE = Path(__file__).parents[1] / "fixtures/wasip2/shout.wasm"


def for_contract(file, version, name):
    """The same plugin, as if the WIT that it was built from had had this version."""
    assert len(version) == len("1.0.0")
    changed = file.with_name(name)
    changed.write_bytes(file.read_bytes().replace(b"@1.0.0", f"@{version}".encode()))
    return changed


def inspect(author, *what, cwd=None):
    return json.loads(author.run("plugin", "inspect", *what, "--json", cwd=cwd).stdout)


def test_a_component_built_for_wasip2_serves(author):
    assert b"wasi:filesystem/types@0.2" in FIXTURE.read_bytes()
    with author.serving() as server:
        author.run("plugin", "add", FIXTURE)
        assert_serves(server.url, "shout", "formatter")


@pytest.mark.slow
def test_a_project_may_choose_wasip2(author):
    rustc = os.environ.get("SCONCE_WASM_RUSTC", "rustc")
    ask = [rustc, "--print", "target-libdir", "--target", "wasm32-wasip2"]
    if not Path(subprocess.check_output(ask, text=True).strip()).is_dir():
        pytest.skip("needs a rustc with wasm32-wasip2, which SCONCE_WASM_RUSTC may name")
    project = author.new("shout", "formatter")
    shutil.copy(FIXTURE.with_name("lib.rs"), project / "src")
    with (project / "Cargo.toml").open("a") as manifest:
        manifest.write('[package.metadata.sconce]\ntarget = "wasm32-wasip2"\n')
    built = author.build(project)
    assert b"wasi:filesystem/types@0.2" in built.read_bytes()
    with author.serving() as server:
        author.run("plugin", "add", built)
        assert_serves(server.url, "shout", "formatter")


def test_a_component_from_another_toolchain_gets_its_manifest(author):
    bare = author.folder / "bare.wasm"
    bare.write_bytes(FIXTURE.read_bytes().replace(b"sconce-manifest", b"something-other"))
    assert "build --from" in author.refusal("plugin", "inspect", bare)
    project = author.new("foreign", "formatter", "other")
    assert "world formatter" in (project / ".sconce/wit/worlds.wit").read_text()
    assert "component.wasm" in author.refusal("plugin", "build", project)
    assert "not a WebAssembly" in author.refusal("plugin", "build", project, "--from", __file__)

    author.run("plugin", "build", project, "--from", bare)
    built = project / "foreign.wasm"
    first = built.read_bytes()
    # A manifest that it has already is replaced.
    author.run("plugin", "build", project, "--from", built)
    assert built.read_bytes() == first
    shutil.copy(FIXTURE, project / "component.wasm")
    with author.serving() as server:
        assert author.run("plugin", "add", author.build(project)).stdout.startswith("foreign ")
        assert chat(server.url, "Hi", shout=True) == "A WALL LIGHT."


def test_inspect_shows_a_project_a_file_and_a_plugin_on_a_server(author):
    project = author.new("demo", "api")
    manifest = json.loads((project / "plugin.json").read_text()) | {"capabilities": ["key-value"]}
    (project / "plugin.json").write_text(json.dumps(manifest))

    def check(*what, cwd=None):
        text = author.run("plugin", "inspect", *what, cwd=cwd).stdout
        rows = [line.split() for line in text.splitlines()]
        for row in (
            "kind api",
            "contract 1.0.0",
            "routes POST /demo/ask",
            "capabilities key-value",
        ):
            assert row.split() in rows
        plugin = inspect(author, *what, cwd=cwd)
        assert (plugin["contract"], plugin["manifest"]["routes"]) == ("1.0.0", manifest["routes"])
        return plugin

    assert check("demo")["language"] == check(cwd=project)["language"] == "rust"
    digest = check(author.build(project))["digest"]
    assert "no server is running" in author.refusal("plugin", "inspect", "openai")
    with author.serving():
        author.run("plugin", "add", project / "demo.wasm", "--grant", "key-value")
        assert (check("demo")["state"], check("demo")["digest"]) == ("serving", digest)
        assert "state" not in check("./demo")
        author.run("plugin", "disable", "demo")
        assert check("demo")["state"] == "disabled"
        # A built-in one is a core module, and not a component.
        assert inspect(author, "openai")["contract"] == "1.0.0"


@pytest.mark.parametrize("version", ["1.1.0", "2.0.0", "0.9.0"])
def test_another_contract_is_refused_with_both_versions_wherever_plugins_load(author, version):
    folder = author.folder / "plugins"
    folder.mkdir()
    file = for_contract(Path(shutil.copy(FIXTURE, author.folder)), version, "other.wasm")
    project = author.new("demo", "formatter", "other")
    refusals = [
        author.refusal("plugin", "inspect", file),
        author.refusal("plugin", "build", project, "--from", file),
    ]
    with author.serving("--plugins", str(folder)):
        author.run("tenant", "add", "acme", "--may-upload")
        refusals.append(author.refusal("plugin", "add", file))
        refusals.append(author.refusal("plugin", "add", file, "--tenant", "acme"))
        file.rename(folder / file.name)
        deadline = time.monotonic() + 120
        while "was refused" not in (listing := author.run("plugin", "list").stdout):
            assert time.monotonic() < deadline
        refusals.append(listing)
    for refusal in refusals:
        assert f"version {version} of the plugin contract" in refusal
        assert "this Sconce has version 1.0.0" in refusal


def test_a_compatible_contract_need_not_be_the_hosts_own(author):
    file = for_contract(Path(shutil.copy(FIXTURE, author.folder)), "1.0.7", "patched.wasm")
    with author.serving() as server:
        author.run("plugin", "add", file)
        assert inspect(author, "shout")["contract"] == "1.0.7"
        assert_serves(server.url, "shout", "formatter")
