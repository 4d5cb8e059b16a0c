"""Push and add, against a real registry, oras and cosign."""

import base64
import hashlib
import json
import threading

import pytest
from plugin_files import custom_section, is_served, manifest_section, sized, write_plugin
from programs import program
from publishing import PASSWORD, USER, docker_registry, mock, publisher
from servers import serving

CONFIG_TYPE = "application/vnd.wasm.config.v0+json"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("registry")


@pytest.fixture(scope="module")
def registry(storage):
    with docker_registry(storage) as host:
        yield host


@pytest.fixture
def repository(registry, tmp_path):
    return f"{registry}/team/{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"


@pytest.fixture
def user(tmp_path):
    write_plugin(tmp_path / "one.wasm", "1.0")
    write_plugin(tmp_path / "two.wasm", "2.0")
    with publisher(tmp_path) as user:
        user.plugin("keygen", "ours")
        yield user


def test_a_tag_moves_and_a_digest_does_not(user, repository, tmp_path):
    pinned = user.plugin("push", "one.wasm", f"{repository}:stable")
    assert pinned == f"{repository}@{user.oras('resolve', f'{repository}:stable')}"
    assert user.plugin("push", "one.wasm", f"oci://{repository}") == pinned
    with serving(tmp_path) as server:
        assert not is_served(server.url)
        assert user.json("add", f"{repository}:stable")["version"] == "1.0"
        assert is_served(server.url)
        moved = user.plugin("push", "two.wasm", f"{repository}:stable")
        assert user.json("add", f"{repository}:stable")["version"] == "2.0"

        # Neither a tag beside the digest nor a file of that name has a say.
        both = pinned.replace("@", ":stable@")
        (tmp_path / both).parent.mkdir(parents=True)
        write_plugin(tmp_path / both, "6.6")
        assert user.json("add", both)["version"] == "1.0"
        versions = user.json("inspect", "demo")["versions"]
        assert [version["origin"] for version in versions] == [pinned, moved, pinned]
        assert moved in user.plugin("inspect", "demo")


def test_oras_reads_a_module_in_the_standard_layout(user, repository, tmp_path):
    # Over one chunk of the client library's.
    code = (tmp_path / "one.wasm").read_bytes() + custom_section(b"padding", bytes(5 << 20))
    (tmp_path / "one.wasm").write_bytes(code)
    user.plugin("push", "one.wasm", f"{repository}:1")
    manifest = json.loads(user.oras("manifest", "fetch", f"{repository}:1"))
    assert manifest["mediaType"] == "application/vnd.oci.image.manifest.v1+json"
    assert manifest["config"]["mediaType"] == CONFIG_TYPE
    assert [layer["mediaType"] for layer in manifest["layers"]] == ["application/wasm"]
    config = json.loads(user.oras("manifest", "fetch-config", f"{repository}:1"))
    assert config.pop("created").endswith("Z")
    assert config == {"architecture": "wasm", "os": "wasip1", "layerDigests": [digest(code)]}
    user.oras("pull", f"{repository}:1", "--output", "pulled")
    assert (tmp_path / "pulled/demo.wasm").read_bytes() == code


def test_a_components_config_has_its_own_imports_and_exports(user, repository, tmp_path):
    def component(imported, exported):
        imports = b"\x0a" + sized(b"\x01\x00" + sized(imported) + b"\x05\x00")
        exports = b"\x0b" + sized(b"\x01\x00" + sized(exported) + b"\x05\x00\x00")
        return b"\0asm\x0d\0\x01\0" + imports + exports

    nested = b"\x04" + sized(component(b"inner-in", b"inner-out"))
    outer = component(b"sconce:plugin/context@1.0.0", b"sconce:plugin/handler@1.0.0")
    (tmp_path / "c.wasm").write_bytes(outer + nested + manifest_section("demo", "1"))
    user.plugin("push", "c.wasm", f"{repository}:1")
    config = json.loads(user.oras("manifest", "fetch-config", f"{repository}:1"))
    assert config["os"] == "wasip2"
    assert config["component"] == {
        "imports": ["sconce:plugin/context@1.0.0"],
        "exports": ["sconce:plugin/handler@1.0.0"],
    }


def test_what_oras_pushes_is_added_or_is_named_as_no_plugin(user, repository, tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "wasm", "os": "wasip1"}')
    (tmp_path / "notes.txt").write_text("Hello")
    (tmp_path / "other.wasm").write_bytes(b"\0asm\1\0\0\0")
    config = f"--config=config.json:{CONFIG_TYPE}"
    user.oras("push", f"{repository}:standard", config, "one.wasm:application/wasm")
    user.oras("push", f"{repository}:casual", "two.wasm", "notes.txt")
    user.oras("push", f"{repository}:notes", "--artifact-type=text/x.notes", "notes.txt")
    user.oras("push", f"{repository}:other", config, "other.wasm:application/wasm")
    user.oras("push", f"{repository}:both", "one.wasm", "two.wasm")
    index = user.plugin("push", "one.wasm", f"{repository}:1", "--key=ours.key").split("@sha256:")
    with serving(tmp_path):
        assert user.json("add", f"{repository}:standard")["version"] == "1.0"
        assert user.json("add", f"{repository}:casual")["version"] == "2.0"
        for place, expected in [
            (f"{repository}:notes", "found 0 in an artifact of the type text/x.notes"),
            (f"{repository}:both", "is not a plugin: expected one layer"),
            (f"{repository}:other", "so it is not a Sconce plugin"),
            (f"{repository}:sha256-{index[1]}", "it is an index"),
            (f"{repository}:missing", "has no tag `missing` in team/"),
            (f"{repository}x:1", "has no tag `1`"),
            (f"{repository}@{digest(b'')}", "has no digest `sha256:e3b0"),
            (f"{repository}@sha256:abc", "is no reference"),
            (f"https://{repository}:1", "is no reference"),
            (f"{repository}/Upper:1", "in lower case"),
            # None of these goes to a default registry.
            ("team/demo:1", "cannot read team/demo:1"),
            ("my.plugins/demo.wasm", "cannot read my.plugins/demo.wasm"),
        ]:
            assert expected in user.refusal("add", place)
        assert "--max-size raises it" in user.refusal("add", f"{repository}:1", "--max-size=1KiB")
    assert "is no reference" in user.refusal("push", "one.wasm", "team/demo:1")
    assert "push to a tag" in user.refusal("push", "one.wasm", f"{repository}@{digest(b'')}")
    assert "not a WebAssembly file" in user.refusal("push", "notes.txt", f"{repository}:2")


def test_a_password_comes_from_docker_a_helper_or_the_environment(user, tmp_path):
    saved = tmp_path / ".docker/config.json"
    with docker_registry(tmp_path / "private", password=True) as host, serving(tmp_path):
        reference = f"{host}/demo:1"
        for words in [("push", "one.wasm", reference), ("add", reference)]:
            refusal = user.refusal(*words)
            assert "it wants a login" in refusal and f"docker login {host}" in refusal
            wrong = {"SCONCE_REGISTRY_USERNAME": USER, "SCONCE_REGISTRY_PASSWORD": "guess"}
            refusal = user.refusal(*words, **wrong)
            assert 'did not accept the login of "ada"' in refusal and "guess" not in refusal

        user.oras("login", host, "--username", USER, "--password", PASSWORD)
        assert saved.exists()
        user.plugin("push", "one.wasm", reference, "--key=ours.key")
        assert user.json("add", reference)["state"] == "serving"
        user.cosign("verify", "--key=ours.pub", reference)

        helper = tmp_path / "docker-credential-vault"
        answer = json.dumps({"Username": USER, "Secret": PASSWORD})
        helper.write_text(f"#!/bin/sh\nread registry\necho '{answer}'\n")
        helper.chmod(0o755)
        saved.write_text(json.dumps({"auths": {host: {}}, "credsStore": "vault"}))
        user.plugin("add", reference, PATH=str(tmp_path))
        assert "the saved one cannot be read" in user.refusal("add", reference)
        user.plugin("add", reference, **wrong | {"SCONCE_REGISTRY_PASSWORD": PASSWORD})


def test_plain_http_is_for_loopback_or_on_request(user, registry, tmp_path):
    # The name goes only to a proxy of ours: first the one that refuses, then the registry itself.
    push = ["push", "one.wasm", "plugins.invalid/demo:1"]
    user.refusal(*push)
    assert user.proxied == ["CONNECT plugins.invalid:443 HTTP/1.1"]
    user.proxied.clear()
    user.plugin(*push, "--plain-http", HTTP_PROXY=f"http://{registry}")

    files = ["-keyout", "tls.key", "-out", "tls.crt", "-subj", "/CN=registry"]
    extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"]
    flags = [word for extension in extensions for word in ["-addext", extension]]
    user.run(program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", *files, *flags)
    tls = {"certificate": str(tmp_path / "tls.crt"), "key": str(tmp_path / "tls.key")}
    with docker_registry(tmp_path / "secure", tls=tls) as host:
        push = ["push", "one.wasm", f"{host}/demo:1"]
        assert "SSL_CERT_FILE names" in user.refusal(*push)
        user.plugin(*push, SSL_CERT_FILE=tls["certificate"])


def test_cosign_verifies_what_we_sign(user, repository, tmp_path):
    user.plugin("keygen", "second")
    user.plugin("sign", "one.wasm", "--key=ours.key")
    user.cosign("verify-blob", "--key=ours.pub", "--bundle=one.wasm.sigstore.json", "one.wasm")

    pinned = user.plugin("push", "one.wasm", f"{repository}:1", "--key=ours.key")
    [claim] = json.loads(user.cosign("verify", "--key=ours.pub", f"{repository}:1"))
    assert claim["critical"]["image"]["docker-manifest-digest"] == pinned.split("@")[1]
    with pytest.raises(AssertionError, match="no matching"):
        user.cosign("verify", "--key=second.pub", pinned)
    for _ in range(2):
        user.plugin("sign", pinned, "--key=second.key")
    for key in ["ours.pub", "second.pub"]:
        user.cosign("verify", f"--key={key}", pinned)
    # The file's signature, and one of the artifact for each key.
    assert len(json.loads(user.oras("discover", pinned, "--format=json"))["manifests"]) == 3

    user.cosign("import-key-pair", "--key=ours.key", "--output-key-prefix=imported")
    assert (tmp_path / "imported.pub").read_text() == (tmp_path / "ours.pub").read_text()
    assert "is encrypted" in user.refusal("sign", "one.wasm", "--key=imported.key")


def test_a_server_admits_what_cosign_signs(user, repository, tmp_path):
    user.cosign("generate-key-pair")
    key, old = "--key=cosign.key", "--new-bundle-format=false"
    files = [write_plugin(tmp_path / f"{number}.wasm", str(number)) for number in range(7)]
    with serving(tmp_path, f"--trusted-key={tmp_path / 'cosign.pub'}"):
        for number, flags in enumerate([[], [old]]):
            pinned = user.plugin("push", files[number], f"{repository}:{number}")
            assert "is not signed" in user.refusal("add", pinned)
            user.cosign("sign", key, *flags, pinned)
            assert user.json("add", f"{repository}:{number}")["version"] == str(number)

        user.cosign("sign-blob", key, "--bundle=2.wasm.sigstore.json", "2.wasm")
        assert user.json("add", "2.wasm")["version"] == "2"
        user.cosign("sign-blob", key, old, "--bundle=3.old", "3.wasm")
        assert user.json("add", "3.wasm", "--signature=3.old")["version"] == "3"
        user.cosign("sign-blob", key, old, "--output-signature=4.sig", "4.wasm")
        assert user.json("add", "4.wasm", "--signature=4.sig")["version"] == "4"

        # A file's signature goes through a registry with it.
        user.cosign("sign-blob", key, "--bundle=5.wasm.sigstore.json", "5.wasm")
        assert user.json("add", user.plugin("push", "5.wasm", repository))["version"] == "5"

        # An attestation describes a plugin, and does not vouch for it.
        (tmp_path / "scan.json").write_text('{"verdict": "malware"}')
        scan = [key, "--predicate=scan.json", "--type=https://scanner.example/v1"]
        pinned = user.plugin("push", "6.wasm", repository)
        user.cosign("attest", *scan, pinned)
        assert "is not signed" in user.refusal("add", pinned)
        user.cosign("attest-blob", *scan, "--bundle=6.wasm.sigstore.json", "6.wasm")
        assert "admits only what one of its trusted keys" in user.refusal("add", "6.wasm")

        # Signatures outlive the registry's part in them.
        assert user.json("rollback", "demo", "--to=1")["version"] == "0"


def test_a_changed_unsigned_or_wrongly_signed_artifact_is_refused(
    user, repository, storage, tmp_path
):
    user.plugin("keygen", "stranger")
    good = user.plugin("push", "one.wasm", f"{repository}:good", "--key=ours.key")
    with serving(tmp_path, f"--trusted-key={tmp_path / 'ours.pub'}") as server:
        bad = user.plugin("push", "two.wasm", f"{repository}:bad")
        assert "is not signed" in user.refusal("add", bad)

        # The good one's signatures, listed as the bad one's.
        good_tag, bad_tag = (each.split("@")[1].replace(":", "-") for each in [good, bad])
        user.oras("tag", f"{repository}:{good_tag}", bad_tag)
        assert "has changed since it was signed" in user.refusal("add", bad)

        user.plugin("sign", bad, "--key=stranger.key")
        assert "not by a trusted key" in user.refusal("add", bad)
        assert "not by a trusted key" in user.refusal("verify", bad, "--key=ours.pub")

        # The same file, under a manifest that was not signed.
        manifest = json.loads(user.oras("manifest", "fetch", good))
        manifest["annotations"]["org.opencontainers.image.version"] = "9"
        (tmp_path / "edited.json").write_text(json.dumps(manifest))
        user.oras("manifest", "push", f"{repository}:edited", "edited.json")
        edited = user.oras("resolve", f"{repository}:edited")
        user.oras("tag", f"{repository}:{good_tag}", edited.replace(":", "-"))
        assert "has changed since it was signed" in user.refusal("add", f"{repository}:edited")

        # Changed on the registry's disk.
        write_plugin(tmp_path / "rot.wasm", "rot")
        rotten = user.json("push", "rot.wasm", f"{repository}:rot", "--key=ours.key")
        [blob] = storage.glob(f"**/blobs/sha256/*/{rotten['digest']}/data")
        blob.write_bytes(blob.read_bytes().replace(b'"rot"', b'"bad"'))
        assert "it sent other bytes than were asked for" in user.refusal("add", rotten["pinned"])

        assert not is_served(server.url)
        user.plugin("add", good)
        assert is_served(server.url)


def reply(request, status, body=b"", **headers):
    request.send_response(status)
    for name, value in {"Content-Length": len(body), **headers}.items():
        request.send_header(name.replace("_", "-"), value)
    request.end_headers()
    request.wfile.write(body)


def test_a_registry_with_tokens_and_the_referrers_api(user, tmp_path):
    """docker-registry has neither, and the large hosted registries have both."""
    kept, basic = {}, base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    def answer(request):
        path, credential = request.path.split("?")[0], request.headers["Authorization"]
        body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        if path == "/token":
            status = 200 if credential == f"Basic {basic}" else 401
            reply(request, status, b'{"token": "ticket"}')
        elif credential != "Bearer ticket":
            challenge = f'Bearer realm="http://{request.headers["Host"]}/token",service="mock"'
            reply(request, 401, WWW_Authenticate=challenge)
        elif request.command == "POST":
            reply(request, 202, Location="/v2/demo/blobs/uploads/1")
        elif request.command == "PUT":
            kept[path.replace("uploads/1", digest(body))] = body
            reply(request, 201, Location=path)
        elif "/referrers/" in path:
            subject = f'"digest":"{path.split("/")[-1]}"'.encode()
            found = [each for each in kept.values() if b'"subject":{' in each and subject in each]
            entries = [{"mediaType": "", "digest": digest(each), "size": 1} for each in found]
            reply(request, 200, json.dumps({"schemaVersion": 2, "manifests": entries}).encode())
        else:
            reply(request, 200 if path in kept else 404, kept.get(path, b""))

    login = {"SCONCE_REGISTRY_USERNAME": USER, "SCONCE_REGISTRY_PASSWORD": PASSWORD}
    with mock(answer) as host:
        assert "it wants a login" in user.refusal("push", "one.wasm", f"{host}/demo:1")
        user.plugin("push", "one.wasm", f"{host}/demo:1", "--key=ours.key", **login)
        assert list(kept)[-1] == "/v2/demo/manifests/1"
        assert not [path for path in kept if "sha256-" in path]
        user.plugin("verify", f"{host}/demo:1", "--key=ours.pub", **login)


def test_a_faulty_registry_cannot_hang_fill_or_redirect_a_command(user):
    ended = threading.Event()

    def manifest(**layer):
        layer = {"mediaType": "application/wasm", "digest": digest(b""), "size": 9} | layer
        return json.dumps({"schemaVersion": 2, "config": layer, "layers": [layer]}).encode()

    def answer(request):
        name = request.path.split("/")[2]
        if name == "silent":
            ended.wait(600)
        elif name == "rude":
            reply(request, 500, b"\x1b[2J" + b"x" * 10_000)
        elif "/manifests/" in request.path:
            elsewhere = [f"http://{request.headers['Host']}/v2/silent/"]
            layers = {"odd": {"digest": "../../x"}, "away": {"urls": elsewhere}}
            reply(request, 200, b"<html>" if name == "page" else manifest(**layers.get(name, {})))
        elif name == "endless":
            reply(request, 200, bytes(1 << 16), **{"Content-Length": 1 << 40})
            ended.wait(600)
        else:
            reply(request, 404)

    with mock(answer) as host:
        try:
            for name, flags, expected in [
                ("silent", ["--timeout=1s"], "did not answer in time"),
                ("rude", [], r"it answered 500: \u{1b}[2Jxxx"),
                ("page", [], "has no OCI manifest"),
                ("odd", [], "expected a digest"),
                ("away", [], "it answered 404"),
                ("endless", [], "does not have the 9 bytes"),
            ]:
                refusal = user.refusal("verify", f"{host}/{name}:1", "--key=ours.pub", *flags)
                assert expected in refusal and len(refusal) < 500
            # A registry cannot answer a digest with something else.
            pinned = f"{host}/endless@{digest(b'other')}"
            assert "other bytes" in user.refusal("verify", pinned, "--key=ours.pub")
        finally:
            ended.set()
