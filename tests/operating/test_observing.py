"""Metrics and the Grafana dashboard in a real Prometheus; spans, by OpenTelemetry's own schema."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from programs import program
from publishing import mock
from replicas import CHAT, free_port, is_listening
from servers import serving, until

DASHBOARD = Path(__file__).parents[2] / "deploy/grafana/sconce.json"
SCRIPT = {
    "chat_template": "{{ messages[0].content }}",
    "replies": [
        {"when": "break", "tokens": ["So", {"logits": "nan"}]},
        {"tokens": ["A", " private", " reply"]},
    ],
}
TRACE_ID, CALLER_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

# No built-in plugin fails on request, so this is checked by its name and labels alone.
FAILURES = "Failures/s"


def chat(server, text="A private question", headers=None, **fields):
    request = {"messages": [{"role": "user", "content": text}], **fields}
    return httpx.post(server.url + CHAT, json=request, headers=headers, timeout=60)


@contextmanager
def prometheus(folder, server):
    """Scrapes the server with its admin token, and gives a function that runs a query."""
    job = {
        "job_name": "sconce",
        "scrape_interval": "250ms",
        "authorization": {"credentials_file": str(server.data_dir / "admin-token")},
        "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
    }
    config, port = folder / "prometheus.json", free_port()
    config.write_text(json.dumps({"scrape_configs": [job]}))
    command = [program("prometheus"), f"--config.file={config}", "--log.level=error"]
    command += [f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path={folder}/tsdb"]

    def query(expression):
        url = f"http://127.0.0.1:{port}/api/v1/query"
        reply = httpx.get(url, params={"query": expression}, timeout=60)
        if reply.status_code == 503:
            return []
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]["result"]

    with subprocess.Popen(command) as process:
        try:
            until(lambda: is_listening(port))
            yield query
        finally:
            process.kill()


def test_every_panel_of_the_dashboard_has_data(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    targets = [(panel["title"], each) for panel in panels for each in panel.get("targets", [])]
    assert len(targets) > 30
    with (
        serving(tmp_path, "--max-response=2KiB", "--auth=optional", script=SCRIPT) as server,
        prometheus(tmp_path, server) as query,
    ):

        def work():
            assert chat(server).status_code == 200
            assert chat(server, "break").status_code == 500
            assert chat(server, headers={"x-api-key": "sk-sconce-wrong"}).status_code == 401
            assert chat(server, n=64).status_code == 500
            assert chat(server, headers={"x-api-key": spent}).status_code == 429

        def shows(title, target):
            expression = target["expr"].replace("$__rate_interval", "1m")
            for variable in ["$job", "$instance", "$model"]:
                expression = expression.replace(variable, ".*")
            if title == FAILURES:
                expression = expression.replace('"failed"', '"ok"')
            series = [each for each in query(expression) if each["value"][1] != "NaN"]
            legend = target.get("legendFormat", "")
            for label in series[0]["metric"] if series else []:
                legend = legend.replace("{{" + label + "}}", "")
            return series and "{{" not in legend

        server.run("tenant", "add", "spent", "--monthly-tokens=0")
        spent = server.run("key", "add", "spent")
        work()
        until(lambda: query("sconce_tenant_refusals_total"))
        work()
        until(lambda: query("rate(sconce_tenant_refusals_total[1m]) > 0"))
        assert [title for title, target in targets if not shows(title, target)] == []
        assert query("vllm:kv_cache_usage_perc")


@pytest.fixture
def collector():
    """An OTLP/HTTP endpoint, and the bodies that it was sent."""
    bodies = []

    def take(request):
        assert request.path == "/v1/traces"
        assert request.headers["content-type"] == "application/x-protobuf"
        bodies.append(request.rfile.read(int(request.headers["content-length"])))
        request.send_response(200)
        request.send_header("content-length", "0")
        request.end_headers()

    with mock(take) as address:
        yield f"http://{address}", bodies


def stop(server):
    """The spans that are waiting go out as it stops."""
    server.process.terminate()
    assert server.process.wait(60) == 0


def resources(bodies):
    requests = map(ExportTraceServiceRequest.FromString, bodies)
    return [each for request in requests for each in request.resource_spans]


def spans(bodies):
    return [span for each in resources(bodies) for s in each.scope_spans for span in s.spans]


def attributes(owner):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in owner.attributes}


def test_a_request_joins_its_callers_trace_and_no_text_leaves(tmp_path, collector):
    url, bodies = collector
    with serving(tmp_path, f"--otlp-endpoint={url}", script=SCRIPT) as server:
        parent = {"traceparent": f"00-{TRACE_ID}-{CALLER_ID}-01", "x-sconce-trace": "1"}
        reply = chat(server, headers=parent, temperature=0.5)
        chat(server, headers={"traceparent": f"00-{'1' * 32}-{CALLER_ID}-00"})
        stop(server)

    assert {span.trace_id.hex() for span in spans(bodies)} == {TRACE_ID}
    named = {span.name: span for span in spans(bodies)}
    root, generation = named[f"POST {CHAT}"], named["chat script"]
    assert (root.parent_span_id.hex(), root.kind) == (CALLER_ID, Span.SPAN_KIND_SERVER)
    assert attributes(root)["sconce.request.id"] == reply.headers["x-request-id"]
    assert attributes(root)["http.response.status_code"] == 200
    assert generation.parent_span_id == named["plugin openai"].parent_span_id == root.span_id
    for name in ["queue", "prefill", "decode", "plugin jinja", "plugin standard"]:
        assert named[name].parent_span_id == generation.span_id
        assert named[name].start_time_unix_nano >= generation.start_time_unix_nano

    usage, said = reply.json()["usage"], attributes(generation)
    assert said["gen_ai.usage.input_tokens"] == usage["prompt_tokens"]
    assert said["gen_ai.usage.output_tokens"] == usage["completion_tokens"]
    assert said["gen_ai.request.temperature"] == 0.5
    assert attributes(resources(bodies)[0].resource)["service.name"] == "sconce"
    assert b"private" not in b"".join(bodies)


def test_the_standard_variables_work_and_a_failure_is_marked(tmp_path, collector, monkeypatch):
    url, bodies = collector
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ours")
    with serving(tmp_path, script=SCRIPT) as server:
        assert chat(server, "break").status_code == 500
        stop(server)
    failed = {span.name for span in spans(bodies) if span.status.code == Status.STATUS_CODE_ERROR}
    assert failed == {f"POST {CHAT}", "chat script"}
    assert attributes(resources(bodies)[0].resource)["service.name"] == "ours"


def test_a_collector_that_is_down_costs_no_request(tmp_path):
    flag = f"--otlp-endpoint=http://127.0.0.1:{free_port()}"
    with serving(tmp_path, flag, script=SCRIPT) as server:
        assert {chat(server).status_code for _ in range(20)} == {200}
        stop(server)
