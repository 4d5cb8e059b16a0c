"""The archive and the .deb, unpacked outside the checkout."""

import configparser
import os
import subprocess
from pathlib import Path

import httpx
import pytest
from programs import program

DEPLOY = Path(__file__).parents[2] / "deploy"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def output(*command, **options):
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT, **options)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run([DEPLOY / "package", folder], check=True)
    output("shasum", "--check", "SHA256SUMS", cwd=folder)
    return folder


def capital_of_france(command, folder):
    environment = {**os.environ, "SCONCE_DATA_DIR": f"{folder}/data"}
    environment["SCONCE_CACHE_DIR"] = f"{folder}/cache"
    with subprocess.Popen(
        [*command, "--port=0"], cwd="/", env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            messages = [{"role": "user", "content": "What is the capital of France?"}]
            request = {"messages": messages, "temperature": 0, "max_tokens": 20}
            reply = httpx.post(f"{url}/v1/chat/completions", json=request, timeout=120)
        finally:
            server.terminate()
    assert server.returncode == 0
    return reply.json()["choices"][0]["message"]["content"]


def test_the_archive_serves_a_model(packages, tmp_path):
    (archive,) = packages.glob("*.tar.gz")
    output("tar", "-xzf", archive, "-C", tmp_path, "--strip-components=1")
    assert "Paris" in capital_of_france([tmp_path / "bin/sconce", "serve", MODEL], tmp_path)
    notices = (tmp_path / "share/doc/sconce/NOTICES").read_text()
    assert "crates/wasmtime/" in notices and "crates/minijinja/" in notices


def test_the_debs_unit_serves_the_model_in_its_config_file(packages, tmp_path):
    dpkg = program("dpkg-deb")
    (deb,) = packages.glob("*.deb")
    output(dpkg, "--extract", deb, tmp_path)
    assert "libc6 (>= 2." in output(dpkg, "--field", deb, "Depends")
    config = tmp_path / "etc/sconce/sconce.toml"
    config.write_text(config.read_text().replace("# models", "models").replace("360M", "135M"))

    unit_file = tmp_path / "usr/lib/systemd/system/sconce.service"
    unit_file.write_text(unit_file.read_text().replace("=/usr/", f"={tmp_path}/usr/"))
    assert "sconce" not in output(program("systemd-analyze"), "verify", "--man=no", unit_file)
    unit = configparser.ConfigParser()
    unit.read(unit_file)
    command = unit["Service"]["ExecStart"].replace(" /etc/", f" {tmp_path}/etc/").split()
    assert "Paris" in capital_of_france(command, tmp_path)
