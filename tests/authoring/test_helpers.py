"""The helpers for Python and JavaScript behave alike, in the plugins of probes/."""

import base64
import http.server
import json
import shutil
import subprocess
import threading
import time
from pathlib import Path

import httpx
import pytest
from projects import PATIENCE_SECONDS, Author
from scripted import SCRIPTS, png
from servers import serving

pytestmark = pytest.mark.slow

PROBES = Path(__file__).parent / "probes"


class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(201)
        self.end_headers()
        self.wfile.write(json.dumps({**sent, "type": self.headers["content-type"]}).encode())


class Probe:
    def __init__(self, author, project, server, upstream):
        self.author, self.project, self.server, self.upstream = author, project, server, upstream
        self.client = httpx.Client(base_url=server.url, timeout=PATIENCE_SECONDS)

    def __call__(self, what, content=None, **body):
        return self.client.post(f"/try/{what}", content=content or json.dumps(body))

    def logs(self):
        return self.server.run("plugin", "logs", "probe")


@pytest.fixture(scope="module", params=["python", "js"])
def probe(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    author, project = Author(folder), shutil.copytree(PROBES / request.param, folder / "a project")
    shutil.copy(PROBES / "plugin.json", project)
    if request.param == "js":
        subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=project, check=True)
    built = author.build(project)
    (folder / "docs").mkdir()
    (folder / "docs/a b+c").write_text("wxyz")
    vectors = {"tasks": ["embed", "rank"], "embedding_length": 4}
    with (
        http.server.HTTPServer(("127.0.0.1", 0), Echo) as echo,
        serving(folder, seer=SCRIPTS["seer"], vectors=vectors) as server,
    ):
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        upstream = f"http://127.0.0.1:{echo.server_port}"
        grants = ["key-value", "jobs", f"files=docs:{folder / 'docs'}", f"http-private={upstream}"]
        server.run("plugin", "add", str(built), *(f"--grant={grant}" for grant in grants))
        yield Probe(author, project, server, upstream)
        echo.shutdown()


def test_bodies_are_read_as_people_write_them(probe):
    text = '\ufeff{\r\n"a": "é😀 \\ud83d\\ude00 \\ud83d \\\\ud83d"\r\n}'
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        assert probe("echo", text.encode(encoding)).json() == {"a": "é😀 😀 \ufffd \\ud83d"}
    within = {"a": '\\"' + "[," * 300_000, "b": json.loads("[" * 99 + "]" * 99)}
    assert probe("echo", **within).json() == within


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"[]", "must be a JSON object"),
        (b'{"a": NaN}', "is not valid JSON"),
        (b'{"caf\xe9": 1}', "is not valid UTF-8"),
        (b'{"a":' + b"[" * 100 + b"]" * 100 + b"}", "nests more than 100 levels"),
        (b'{"a":[' + b"0," * 250_000 + b"0]}", "more than 250000 values"),
        (b'"' * (8 << 20), "more than 250000 values"),
        (b"]" * (8 << 20), "is not valid JSON"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_a_bad_body_is_a_400(probe, body, complaint):
    response = probe("echo", body)
    assert response.status_code == 400
    assert complaint in response.json()["error"]["message"]


def test_a_bad_field_is_named_by_its_path(probe):
    def complaint(value):
        return probe("fields", list=[{"n": 1}, {"n": value}]).json()["error"]["message"]

    assert probe("fields", list=[{"n": 3.0}]).json() == [3]
    assert complaint(None) == "`list[1].n` is required"
    assert complaint("secret") == "`list[1].n` must be an integer, but is a string"
    assert complaint(True) == "`list[1].n` must be an integer, but is true"
    assert complaint(10) == "`list[1].n` must be from 0 to 9, but is 10"
    setting = probe("setting")
    assert setting.status_code == 500 and "bad plugin setting: `count`" in setting.text


def test_each_request_has_randomness_of_its_own(probe):
    assert len({probe("random").json() for _ in range(5)}) == 5


def test_other_files_and_packages_are_built_in(probe):
    assert probe("modules").json() == ["sconces", "late"]


def test_printing_reaches_the_log(probe):
    assert probe("print").json() == "default"
    assert "printed 1" in probe.logs()


def test_an_exception_is_logged_with_its_place_and_kept_from_the_client(probe):
    response = probe("throw")
    assert response.status_code == 500 and "secret" not in response.text
    logs, (source,) = probe.logs(), probe.project.glob("plugin.[pj][ys]")
    assert "Error: a secret boom" in logs and f"at faults{source.suffix}:2 in explode" in logs

    assert probe("wrong-type").status_code == 500
    line = source.read_text().lower().split("text(5)")[0].count("\n") + 1
    logs = probe.logs()
    assert "TypeError: expected a string" in logs and f"at {source.name}:{line}" in logs
    assert probe("echo").json() == {}


def test_a_failure_has_a_status_before_the_first_byte_and_an_event_after_it(probe):
    busy = probe("busy")
    assert (busy.status_code, busy.headers["retry-after"]) == (429, "2")
    for what, code in ("fail-late", "late"), ("throw-late", "plugin_failed"):
        start = f'data: a\ndata: b\n\nevent: error\ndata: {{"error":{{"code":"{code}"'
        assert probe(what).text.startswith(start)
    # The host's own refusal.
    assert probe.client.get("/try/echo").json()["error"]["code"] == "method_not_allowed"


def test_routes_and_files(probe):
    assert probe.client.get("/files/all").json() == ["a b+c"]
    response = probe.client.get("/files/a%20b+c?q=1+%C3%A9", headers=[("x-a", "1"), ("x-a", "2")])
    assert response.json() == ["wxyz", "xy", 4, "1 é", "1, 2"]
    assert probe.client.get("/files/no/%ff").json()["error"]["code"] == "file_not_found"


def test_storage_and_outbound_requests(probe):
    assert [probe("count").json(), probe("count").json()] == [[n, "n", "stays"] for n in (1, 2)]
    assert probe("fetch", url=probe.upstream).json() == [
        201,
        {"a": "é", "type": "application/json"},
    ]


def test_jobs(probe):
    assert probe("submit").json() is True
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(ended := probe("jobs").json()) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert ended == ["GOOD", "invalid_request"]


def test_inference(probe):
    image = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
    token = ["score", "text"]
    kinds = [["other", *token, "finished"], ["other", *token, *token, "finished"]]
    assert probe("chats", image=image).json() == ["A dot.", kinds, "é"]
    assert probe("vectors").json() == [4, 2]


def test_one_of_two_generations_is_cancelled_and_a_content_type_is_replaced(probe):
    response = probe("cancel")
    assert response.json() == [False]
    assert response.headers.get_list("content-type") == ["application/x-own"]


def test_unchanged_sources_are_not_built_again(probe):
    before = (probe.project / "probe.wasm").read_bytes()
    assert probe.author.build(probe.project).read_bytes() == before
