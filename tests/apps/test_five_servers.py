"""The config file of docs/migrating.md, on real models.

It needs two files in the benchmark's folder: the GGUF that tests/bench/setup makes, and the ONNX
export that tests/bench/onnx_graphs.py describes.
"""

import json
import os
import re
import time
from pathlib import Path

import httpx
from servers import serving

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
MODELS = Path(os.environ.get("SCONCE_BENCH_DIR", CACHE / "sconce/bench")) / "models"
QUESTION = "What is the capital of France? Answer in one sentence."


def test_one_process_serves_all_five(tmp_path):
    config = (ROOT / "docs/migrating.md").read_text().split("```")[1].removeprefix("toml")
    (tmp_path / "sconce.toml").write_text(re.sub(r":800\d", ":0", config))
    (tmp_path / "pictures").mkdir()
    for name, source in {
        "smollm2-q4_0.gguf": MODELS / "135M-Q4_0.gguf",
        "smollm2-int8.onnx": MODELS / "135M-onnx/bare_int8.onnx",
        "pictures/image.jpg": ROOT / "tests/fixtures/images/shapes.png",
    }.items():
        (tmp_path / name).write_bytes(source.read_bytes())

    with serving(tmp_path, "--config", str(tmp_path / "sconce.toml")) as server:

        def post(plugin, path, **body):
            reply = httpx.post(server.port_of(plugin) + path, json=body, timeout=300)
            print(plugin, reply.text[-300:])
            return reply.raise_for_status()

        ticket = post("prompt-queue", "/prompt/", prompt=QUESTION).json()
        while (result := post("prompt-queue", "/prompt-result/", **ticket).json())[
            "status"
        ] == "pending":
            time.sleep(1)
        assert "Paris" in result["output"][0]["generated_text"][1]["content"]

        reply = post("gpt4all", "/v1/completions/", model="m", prompt="Monday, Tuesday, Wednesday,")
        assert "Thursday" in reply.json()["choices"][0]["text"]

        messages = [{"role": "user", "content": QUESTION}]
        fields = {"model": "chatglm-6b-int4", "stream": True, "max_tokens": 64}
        events = post("chatglm", "/chat/completions", messages=messages, **fields).text.split(
            "\r\n\r\n"
        )
        assert "Paris" in json.loads(events[-3].removeprefix("data: "))["response"]

        reply = post("vision-infer", "/infer", prompt="What are the two shapes?").json()
        assert "circle" in reply["output_text"] and reply["dtype"] == "bfloat16"

        reply = post("simple-chat", "/v1/chat/completions", messages=messages, temperature=0)
        assert "Paris" in reply.json()["choices"][0]["message"]["content"]

        served = json.loads(server.run("model", "list", "--json"))["models"]
        assert [model["format"] for model in served] == [
            "bf16",
            "q4_0",
            "q4_0",
            "bf16",
            "onnx-int8",
        ]
