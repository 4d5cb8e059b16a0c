"""`sconce plugin new`, `build` and `dev` in Rust, with a copy of the binary and no checkout."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from projects import KINDS, SCRIPT, assert_serves, chat, edit, post, walk_through

SHOUT = "text.to_uppercase()"


def git(folder, *words):
    identity = ["-c", "user.name=Author", "-c", "user.email=author@example.com"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True)


def commit(project):
    git(project, "init", "--quiet")
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--no-gpg-sign", "--message", "Start")


@pytest.mark.parametrize("kind", KINDS)
def test_from_nothing_to_a_live_plugin(author, kind):
    walk_through(author, kind, "rust")


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_project_is_tidy_and_a_build_leaves_it_so(author, kind):
    project = author.new("tidy", kind)
    commit(project)
    subprocess.run(["rustfmt", "--check", "--edition=2024", project / "src/lib.rs"], check=True)
    assert "warning" not in author.run("plugin", "build", cwd=project / "src").stderr
    assert git(project, "status", "--porcelain") == ""
    files = [".gitignore", "Cargo.lock", "Cargo.toml", "README.md", "plugin.json", "src/lib.rs"]
    assert git(project, "ls-files").split() == [*files, "tests/cases.json"]
    assert not any("my-plugin" in (project / file).read_text() for file in files)


def test_an_editor_finds_the_sdk_at_our_locked_versions(author):
    project = author.new("demo", "api")
    # What rust-analyzer runs.
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command, cwd=project))["packages"]
    (sdk,) = [package for package in packages if package["name"] == "sconce-sdk"]
    assert Path(sdk["targets"][0]["src_path"]).is_relative_to(project.resolve())
    ours = (Path(__file__).parents[2] / "plugins/Cargo.lock").read_text()
    for package in filter(lambda package: package["source"], packages):
        assert f'name = "{package["name"]}"\nversion = "{package["version"]}"' in ours


def test_a_project_builds_when_moved_cloned_or_made_by_an_older_sconce(author):
    project = author.new("wanderer", "formatter")
    commit(project)
    first = author.build(project).read_bytes()

    moved = project.rename(author.folder / "a folder, with spaces")
    (moved / "wanderer.wasm").unlink()
    assert author.build(moved).read_bytes() == first

    # Inside some other workspace, too.
    (author.folder / "Cargo.toml").write_text("[workspace]\n")
    git(author.folder, "clone", "--quiet", moved, "clone")
    clone = author.folder / "clone"
    assert not (clone / ".sconce").exists()
    assert author.build(clone).read_bytes() == first

    (clone / ".sconce/wit/gone.wit").write_text("package sconce:plugin@0.9.0;")
    (clone / ".sconce/plugins/sdk/src/lib.rs").write_text("// The SDK as it was.")
    edit(
        clone / "Cargo.lock",
        'name = "sconce-sdk"\nversion = "',
        'name = "sconce-sdk"\nversion = "9',
    )
    assert author.build(clone).read_bytes() == first
    assert not (clone / ".sconce/wit/gone.wit").exists()


def test_the_cases_are_found_from_a_folder_within_the_project(author):
    project = author.new("nested", "template")
    done = author.run("plugin", "test", "--filter", "cases.json", cwd=project / "src")
    assert "ok    cases.json" in done.stdout


def test_projects_share_their_dependencies_and_never_their_code(author):
    loud = author.new("twin", "formatter")
    quiet = shutil.copytree(loud, author.folder / "quiet")
    edit(quiet / "src/lib.rs", SHOUT, "text.to_lowercase()")
    # Both are older than either's build, which is all that cargo looks at.
    for project in (loud, quiet):
        os.utime(project / "src/lib.rs", (1e9, 1e9))
    files = [author.build(loud), author.build(quiet)]

    log = author.run("plugin", "build", author.new("third", "sampler")).stderr
    compiled = {line.split()[1] for line in log.splitlines() if "Compiling" in line}
    assert compiled <= {"plugin-third", "sconce-sdk"}
    with author.serving() as server:
        for file, reply in zip(files, ["A WALL LIGHT.", "a wall light."], strict=True):
            author.run("plugin", "add", file)
            assert chat(server.url, "Hi", shout=True) == reply


def test_a_build_refuses_what_a_server_would_and_keeps_the_last_file(author):
    project = author.new("demo", "api")
    built = author.build(project)
    good, manifest = built.read_bytes(), json.loads((project / "plugin.json").read_text())
    for change, complaint in [
        ({"routes": ["GET /health"]}, "is one of the server's own"),
        ({"routes": ["FETCH /a"]}, "must be a method and a path"),
        ({"kind": "sampler", "routes": None}, "the kind `sampler`"),
        ({"capabilities": ["jobs"]}, "must export `worker`"),
        ({"version": None}, "plugin.json is wrong: missing field `version`"),
    ]:
        (project / "plugin.json").write_text(json.dumps(manifest | change))
        assert complaint in author.refusal("plugin", "build", project)
        assert built.read_bytes() == good

    # Grants and mounts are the operator's to give, later.
    needy = {"routes": ["GET /health"], "mount": {"required": True}, "capabilities": ["files=a"]}
    (project / "plugin.json").write_text(
        "\ufeff" + json.dumps(manifest | needy, indent=1), newline="\r\n"
    )
    answer = json.loads(author.run("plugin", "build", project, "--json").stdout)
    assert answer["manifest"]["capabilities"] == ["files=a"]

    edit(project / "src/lib.rs", "struct Ask;", "struct Ask")
    assert "src/lib.rs:" in author.refusal("plugin", "build", project)


def test_mistakes_are_named_and_nothing_of_the_users_is_overwritten(author):
    assert "a-z, 0-9 and -" in author.refusal("plugin", "new", "My_Plugin", "--kind", "api")
    assert "formatter" in author.refusal("plugin", "new", "a", "--kind", "tool")
    assert "rust" in author.refusal("plugin", "new", "a", "--kind", "api", "--lang", "cobol")
    assert "sconce plugin new" in author.refusal("plugin", "build")
    assert "no folder nowhere" in author.refusal("plugin", "dev", "nowhere")
    assert "built-in" in author.run("plugin", "new", "openai", "--kind", "api").stderr

    project = author.new("deep/down/7-up", "api")
    assert "not empty" in author.refusal("plugin", "new", project, "--kind", "sampler")
    assert author.build(project).name == "7-up.wasm"
    shutil.rmtree(project / ".sconce")
    (project / ".sconce").mkdir()
    (project / ".sconce/store.db").write_text("mine")
    assert "move that away" in author.refusal("plugin", "build", project)
    assert (project / ".sconce/store.db").read_text() == "mine"


def test_with_no_compiler_it_says_how_to_get_one(author):
    project = author.new("demo", "api")
    author.env |= {"PATH": "", "SCONCE_CACHE_DIR": str(author.folder / "cache")}
    for name in ("RUSTC", "SCONCE_WASM_RUSTC"):
        author.env.pop(name, None)
    assert "rustup target add wasm32-unknown-unknown" in author.refusal("plugin", "build", project)


def test_dev_swaps_on_save_survives_a_bad_build_and_shows_a_panic(author):
    project = author.new("demo", "api")
    source = project / "src/lib.rs"
    with author.dev(project, "--port", "0") as dev:
        dev.wait_for("(number 1, upload) is serving")
        assert f"curl {dev.url}/demo/ask " in dev.wait_for("curl")
        url, question = f"{dev.url}/demo/ask", {"question": "Why?"}
        assert '"text":" sconce"' in post(url, question)[1]

        edit(source, '"text": text', '"text": txet')
        dev.wait_for("src/lib.rs:")
        dev.wait_for("Nothing was swapped")
        assert '"text":" sconce"' in post(url, question)[1]
        edit(project / "plugin.json", '"kind"', "kind")
        dev.wait_for("plugin.json is wrong")

        edit(project / "plugin.json", "kind", '"capabilities": ["key-value"], "kind"')
        dev.wait_for("Nothing was swapped")
        edit(source, '"text": txet', '"piece": text')
        dev.wait_for("(number 2, upload) is serving")
        assert '"piece":" sconce"' in post(url, question)[1]

        log = 'sconce_sdk::context::log(sconce_sdk::context::Level::Debug, "got here");'
        check = 'assert!(body.len() < 2, "too many fields");'
        edit(source, "let fields =", f"{log}\n{check}\nlet fields =")
        dev.wait_for("(number 3, upload) is serving")
        assert post(url, question | {"seed": 1})[0] == 500
        dev.wait_for("got here")
        line = source.read_text().splitlines().index(check) + 1
        dev.wait_for(f"panicked at src/lib.rs:{line}:")
        dev.wait_for("too many fields")

        edit(project / "plugin.json", '"name": "demo"', '"name": "renamed"')
        dev.wait_for("renamed 0.1.0 (number 1, upload) is serving")
        assert post(url, question)[0] == 200


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_devs_own_server_takes_a_model_and_flags_and_ends_with_it(author, stop):
    project = author.new("demo", "sampler")
    (project / "model.json").write_text(json.dumps(SCRIPT))
    flags = ["--model", "script:model.json", "--port", "0", "--", "--disable-plugin", "ollama"]
    with author.dev(project, *flags) as dev:
        dev.wait_for("is serving")
        assert_serves(dev.url, "demo", "sampler")
        folder = Path(dev.greeting.split("--data-dir ")[1].strip())
        ollama = author.run("plugin", "inspect", "ollama", "--data-dir", folder, "--json")
        assert json.loads(ollama.stdout)["state"] == "disabled"
        dev.process.send_signal(stop)
        # The server has dev's stderr, so that closes only when both have ended.
        dev.wait_for_end()
    assert not folder.exists()


def test_dev_uses_the_running_server_and_leaves_the_plugin_there(author):
    project = author.new("demo", "api")
    with author.serving() as server:
        with author.dev(project, "--mount", "/beta", "--set", "tone=1") as dev:
            assert dev.url == server.url
            assert f"curl {server.url}/beta/demo/ask " in dev.wait_for("curl")
        assert_serves(f"{server.url}/beta", "demo", "api")
        plugin = json.loads(author.run("plugin", "inspect", "demo", "--json").stdout)
        assert plugin["settings"] == {"tone": 1}

        author.run("tenant", "add", "acme", "--may-upload")
        with author.dev(project, "--tenant", "acme") as dev:
            assert f"curl {server.url}/t/acme/demo/ask " in dev.wait_for("curl")
        both = author.refusal("plugin", "dev", project, "--tenant", "acme", "--port", "0")
        assert "leave one or the other out" in both
    assert "no server is running" in author.refusal("plugin", "dev", project, "--data-dir", "data")


def test_dev_prints_json_lines(author):
    project = author.new("demo", "formatter")
    with author.dev(project, "--port", "0", "--json") as dev:
        assert json.loads(dev.wait_for('"swapped"'))["swapped"]["state"] == "serving"
        assert chat(dev.url, "Hi", shout=True).startswith("A SCONCE")
        edit(project / "src/lib.rs", SHOUT, "text.louder()")
        assert "cargo failed" in json.loads(dev.wait_for('{"failed"'))["failed"]["message"]
