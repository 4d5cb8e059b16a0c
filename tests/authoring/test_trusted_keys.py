"""A server with --trusted-key, and every way in which a plugin can come to it."""

import json
import os
import sqlite3
import urllib.error
import urllib.parse
import urllib.request
from contextlib import closing

import pytest
from plugin_files import is_served, write_plugin
from programs import program
from publishing import publisher, until
from servers import serving


@pytest.fixture
def user(tmp_path):
    with publisher(tmp_path) as user:
        user.keys = {name: user.json("keygen", name)["fingerprint"] for name in ["old", "new"]}
        yield user


def trusting(user, *keys):
    return [f"--trusted-key={user.folder / key}.pub" for key in keys]


def signed(user, file, version, key):
    write_plugin(user.folder / file, version)
    user.plugin("sign", file, f"--key={key}.key")
    return file


def failed_start(user, *flags):
    done = user.attempt(os.environ["SCONCE_BIN"], "serve", "--port=0", *flags)
    assert done.returncode == 1
    return done.stderr


def test_an_upload_needs_a_signature_of_its_code_and_its_manifest(user, tmp_path):
    (tmp_path / "sconce.toml").write_text('trusted_key = ["old.pub"]')
    with serving(tmp_path, f"--config={tmp_path / 'sconce.toml'}") as server:
        assert user.json("inspect", "openai")["state"] == "serving"
        server.run("tenant", "add", "acme", "--may-upload")
        tenant = {"SCONCE_URL": server.url, "SCONCE_API_KEY": server.run("key", "add", "acme")}
        file = write_plugin(tmp_path / "p.wasm")
        for env in [{}, tenant]:
            assert "the file is not signed" in user.refusal("add", "p.wasm", **env)
        user.refusal("add", "p.wasm", "--tenant=acme")
        assert "not by a trusted" in user.refusal("add", signed(user, "p.wasm", "1.0", "new"))

        original = (tmp_path / signed(user, "p.wasm", "1.0", "old")).read_bytes()
        for before, after in [(b"POST /demo", b"POST /demx"), (b"rerank-", b"rerank_")]:
            file.write_bytes(original.replace(before, after))
            assert "has changed since it was signed" in user.refusal("add", "p.wasm")
            assert "has changed" in user.refusal("push", "p.wasm", "127.0.0.1:0/demo:1")
        file.write_bytes(original)
        for env in [{}, tenant]:
            assert user.json("add", "p.wasm", **env)["state"] == "serving"
        [version] = user.json("inspect", "demo")["versions"]
        assert (version["signatures"], version["signed_by"]) == (1, user.keys["old"])

        write_plugin(tmp_path / "q.wasm", "2.0")
        assert "is not signed" in user.refusal("add", "q.wasm", "--canary=10")
        user.plugin("disable", "demo")
        assert "is not signed" in user.refusal("add", "q.wasm")
        write_plugin(tmp_path / "q.wasm", name="openai")
        assert "is not signed" in user.refusal("add", "q.wasm")


def test_the_api_takes_bundles_and_believes_none_of_their_claims(user, tmp_path):
    good = (tmp_path / signed(user, "p.wasm", "1.0", "old")).read_bytes()
    bundle = json.loads((tmp_path / "p.wasm.sigstore.json").read_text())
    signed(user, "q.wasm", "2.0", "new")
    forged = json.loads((tmp_path / "q.wasm.sigstore.json").read_text())
    forged["messageSignature"]["signature"] = bundle["messageSignature"]["signature"]
    with serving(tmp_path, *trusting(user, "old")) as server:
        token = (server.data_dir / "admin-token").read_text().strip()

        def upload(code, signatures):
            query = urllib.parse.urlencode({"signatures": json.dumps(signatures)})
            url, headers = (
                f"{server.url}/admin/plugins?{query}",
                {"Authorization": f"Bearer {token}"},
            )
            try:
                with urllib.request.urlopen(urllib.request.Request(url, code, headers)) as answer:
                    return answer.status
            except urllib.error.HTTPError as refusal:
                return refusal.code, json.load(refusal)["error"]["code"]

        assert upload((tmp_path / "q.wasm").read_bytes(), [forged]) == (422, "untrusted_plugin")
        many = [{"format": "file", "value": f"AA{letter}A"} for letter in "ABCDEFGHIJKLMNOPQ"]
        for malformed in [{}, [None], [{}], [[]], [{"format": "file", "value": "?"}], many]:
            assert upload(b"", malformed) == (400, "invalid_request")
        assert upload(good, many[:15]) == (422, "untrusted_plugin")
        assert upload(good, [*many[:15], bundle]) == 201


def test_a_withdrawn_key_stops_all_that_it_signed(user, tmp_path):
    # Signatures are kept even by a server that asks for none.
    with serving(tmp_path) as server:
        server.run("tenant", "add", "acme", "--may-upload")
        user.plugin("add", write_plugin(tmp_path / "0.wasm", "0"))
        user.plugin("add", signed(user, "1.wasm", "1", "new"))
        user.plugin("add", signed(user, "2.wasm", "2", "old"))
        user.plugin("add", "2.wasm", "--tenant=acme")
    with serving(tmp_path, *trusting(user, "old", "new")) as server:
        assert is_served(server.url)
        assert "version 1 of `demo` is not signed" in user.refusal("rollback", "demo", "--to=1")

    with serving(tmp_path, *trusting(user, "new")) as server:
        plugin = user.json("inspect", "demo")
        assert plugin["state"] == "failed" and "not by a trusted key" in plugin["problem"]
        until(lambda: user.json("inspect", "demo", "--tenant=acme")["state"] == "failed")
        assert not is_served(server.url)
        assert "not by a trusted key" in user.refusal("enable", "demo")
        assert user.json("rollback", "demo")["version"] == "1"
        assert is_served(server.url)
        for words in [("rollback", "demo", "--to=3"), ("canary", "demo", "10", "--number=3")]:
            assert "not by a trusted key" in user.refusal(*words)

        # The same file with a new signature is the same version.
        user.plugin("sign", "2.wasm", "--key=new.key")
        plugin = user.json("add", "2.wasm", "--tenant=acme")
        assert (plugin["number"], plugin["state"]) == (1, "serving")
        user.plugin("add", signed(user, "3.wasm", "3", "new"))

    with serving(tmp_path, *trusting(user, "old", "new")):
        user.plugin("canary", "demo", "10", "--number=3")
    with serving(tmp_path, *trusting(user, "new")):
        plugin = user.json("inspect", "demo")
        assert (plugin["version"], plugin["state"], plugin["canary"]) == ("3", "serving", None)
        until(lambda: user.json("inspect", "demo", "--tenant=acme")["state"] == "serving")


def test_the_stored_bytes_are_checked_and_not_what_their_record_says(user, tmp_path):
    with serving(tmp_path, *trusting(user, "old")):
        user.plugin("add", signed(user, "p.wasm", "1.0", "old"))
    other = write_plugin(tmp_path / "q.wasm", "6.6").read_bytes()
    for statement, values in [
        ("UPDATE plugin_files SET bytes = ?", [other]),
        ("UPDATE live_records SET value = replace(value, ?, ?)", ['"upload"', '"built-in"']),
    ]:
        with closing(sqlite3.connect(tmp_path / "data/store.db")) as store, store:
            assert store.execute(statement, values).rowcount > 0
        with serving(tmp_path, *trusting(user, "old")) as server:
            assert not is_served(server.url)


def test_the_folder_takes_a_file_once_its_signature_is_beside_it(user, tmp_path):
    folder = tmp_path / "plugins"
    folder.mkdir()
    write_plugin(folder / "p.wasm")
    flags = [f"--plugins={folder}"]
    assert "p.wasm is not signed" in failed_start(user, *flags, *trusting(user, "old"))

    def has_problem(text):
        return any(text in each["problem"] for each in user.json("list")["problems"])

    def version():
        plugin = user.json("inspect", "demo")
        return plugin["version"], plugin["state"]

    user.plugin("sign", "plugins/p.wasm", "--key=old.key")
    with serving(tmp_path, *flags, *trusting(user, "old")):
        write_plugin(folder / "p.wasm", "2.0")
        until(lambda: has_problem("has changed since it was signed"))
        (folder / "p.wasm.sigstore.json").write_text('{"mediaType": ')
        until(lambda: has_problem("is no file of signatures"))
        assert version() == ("1.0", "serving")
        user.plugin("sign", "plugins/p.wasm", "--key=old.key")
        until(lambda: version() == ("2.0", "serving"))

    with serving(tmp_path, *flags, *trusting(user, "new")) as server:
        assert version() == ("2.0", "failed") and not is_served(server.url)
        # A second bundle in the same file, as an editor on Windows would save it.
        user.plugin("sign", "plugins/p.wasm", "--key=new.key", "--output=more.json")
        texts = [
            path.read_text() for path in [folder / "p.wasm.sigstore.json", tmp_path / "more.json"]
        ]
        (folder / "p.wasm.sigstore.json").write_text("\ufeff" + "".join(texts), newline="\r\n")
        until(lambda: version() == ("2.0", "serving"))
        assert user.json("inspect", "demo")["versions"][-1]["signatures"] == 2


def test_keys_are_standard_and_a_bad_one_never_leaves_a_server_open(user, tmp_path):
    assert (tmp_path / "old.key").stat().st_mode & 0o777 == 0o600
    assert "never overwritten" in user.refusal("keygen", "old.key")
    openssl = program("openssl")
    for name, curve in [("theirs", "prime256v1"), ("large", "secp384r1")]:
        user.run(openssl, "ecparam", "-genkey", "-name", curve, "-out", f"{name}.key")
        user.run(openssl, "pkey", "-in", f"{name}.key", "-pubout", "-out", f"{name}.pub")
    signed(user, "p.wasm", "1.0", "theirs")
    both = (tmp_path / "old.pub").read_text() + (tmp_path / "theirs.pub").read_text()
    (tmp_path / "both.pub").write_text("\ufeff" + both, newline="\r\n")
    assert "is signed by the key" in user.plugin("verify", "p.wasm", "--key=both.pub")
    assert "P-256" in user.refusal("sign", "p.wasm", "--key=large.key")
    assert "is a public key" in user.refusal("sign", "p.wasm", "--key=old.pub")

    (tmp_path / "empty.pub").write_text("")
    (tmp_path / "cut.pub").write_text(both[:-40])
    for file, expected in [
        ("missing.pub", "cannot read missing.pub"),
        ("empty.pub", "has no public key"),
        ("cut.pub", "damaged or cut short"),
        ("old.key", "has a private key"),
        ("large.pub", "P-256"),
    ]:
        assert expected in failed_start(user, f"--trusted-key={file}")
