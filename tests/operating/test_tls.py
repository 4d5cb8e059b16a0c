"""HTTPS, as OpenSSL and the official client see it."""

import json
import os
import signal
import socket
import ssl
import subprocess
import time
from urllib.parse import urlsplit

import httpx
import openai
import pytest
from programs import program
from servers import serving

HELLO = {"chat_template": "{{ messages[0].content }}", "replies": [{"text": "Hello there"}]}


def certificate(folder, name, kind=("ec", "-pkeyopt", "ec_paramgen_curve:P-256")):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = [program("openssl"), "req", "-x509", "-nodes", "-days", "1", "-newkey", *kind]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


def served_certificate(url):
    return ssl.get_server_certificate(("127.0.0.1", urlsplit(url).port)).strip()


def test_every_port_speaks_tls_and_commands_still_reach_the_server(tmp_path):
    cert, key = certificate(tmp_path, "server")
    flags = [f"--tls-cert={cert}", f"--tls-key={key}", "--mount=anthropic=:0"]
    with serving(tmp_path, *flags, hello=HELLO) as server:
        assert server.url.startswith("https://")
        trusting = httpx.Client(verify=ssl.create_default_context(cafile=cert))
        secret = server.run("key", "add", "default")
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=secret, http_client=trusting)
        messages = [{"role": "user", "content": "Hi"}]
        chunks = client.chat.completions.create(model="hello", messages=messages, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello there"
        assert served_certificate(server.port_of("anthropic")) == cert.read_text().strip()

        plain = httpx.post(server.url.replace("https", "http"), content="x" * 100_000)
        assert (plain.status_code, plain.json()["error"]["code"]) == (400, "https_required")
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(f"{server.url}/health")

        # A handshake that never begins does not hold up the end.
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)):
            assert trusting.get(f"{server.url}/health").status_code == 200
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(20) == 0


def test_a_renewed_certificate_is_served_once_both_files_are_there(tmp_path):
    cert, key = certificate(tmp_path, "old")
    new_cert, new_key = certificate(tmp_path, "new", ["rsa:2048"])
    old = cert.read_text().strip()
    with serving(tmp_path, f"--tls-cert={cert}", f"--tls-key={key}") as server:
        cert.write_bytes(new_cert.read_bytes())
        time.sleep(1.1)
        assert served_certificate(server.url) == old
        key.write_bytes(new_key.read_bytes())
        time.sleep(1.1)
        assert served_certificate(server.url) == new_cert.read_text().strip()


def test_one_file_from_a_windows_editor_may_hold_both(tmp_path):
    cert, key = certificate(tmp_path, "server")
    both = tmp_path / "both.pem"
    both.write_text(key.read_text() + cert.read_text(), encoding="utf-8-sig", newline="\r\n")
    config = tmp_path / "sconce.toml"
    config.write_text(f"tls_cert = {json.dumps(both.name)}")
    with serving(tmp_path, f"--config={config}") as server:
        assert served_certificate(server.url) == cert.read_text().strip()


def test_wrong_files_are_named_at_the_start(tmp_path):
    (cert, key), (_, other_key) = certificate(tmp_path, "a"), certificate(tmp_path, "b")
    for flags, complaint in [
        ([f"--tls-key={key}"], "needs --tls-cert"),
        ([f"--tls-cert={cert}"], "a.crt has no PEM private key"),
        ([f"--tls-cert={key}"], "a.key has no whole PEM certificate"),
        ([f"--tls-cert={cert}", f"--tls-key={other_key}"], "b.key is not that of"),
        ([f"--tls-cert={tmp_path / 'none'}"], "cannot read"),
    ]:
        command = [os.environ["SCONCE_BIN"], "serve", "--port=0", f"--data-dir={tmp_path}", *flags]
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and complaint in done.stderr
