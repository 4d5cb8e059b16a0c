"""A short guidellm run against each endpoint that it can load."""

import json
import subprocess
import sys

import pytest

REQUESTS, OUTPUT_TOKENS = 8, 16


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions", "/v1/responses"])
def test_guidellm(small, route, tmp_path):
    report = tmp_path / "report.json"
    options = {
        "--backend": f"kind=openai_http,target={small.url},request_format={route}",
        "--profile": "kind=concurrent,streams=4",
        "--constraint": f"kind=max_requests,count={REQUESTS}",
        "--data": f"kind=synthetic_text,prompt_tokens=32,output_tokens={OUTPUT_TOKENS}",
        "--output": f"kind=json,path={report}",
    }
    words = [word for option in options.items() for word in option]
    command = [sys.executable, "-m", "guidellm", "run", *words, "--disable-console"]
    subprocess.run(command, cwd=tmp_path, timeout=300, check=True)

    (benchmark,) = json.loads(report.read_text())["benchmarks"]
    metrics = benchmark["metrics"]
    totals = metrics["request_totals"]
    print(route, totals)
    assert (totals["successful"], totals["errored"]) == (REQUESTS, 0)
    lengths = metrics["output_token_count"]["successful"]
    assert lengths["min"] == lengths["max"] == OUTPUT_TOKENS
    assert metrics["time_to_first_token_ms"]["successful"]["min"] > 0
    assert metrics["inter_token_latency_ms"]["successful"]["mean"] > 0
