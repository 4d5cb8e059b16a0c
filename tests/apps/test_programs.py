"""Ollama's and Claude Code's own programs as clients. OLLAMA_BIN and CLAUDE_BIN name them."""

import json
import os
import subprocess

import pytest
from scripted import PLAIN
from servers import serving


def run(variable, words, home, **settings):
    """Runs a program with none of the user's settings or keys."""
    program = os.environ.get(variable) or pytest.skip(f"{variable} is not set")
    return subprocess.run(
        [program, *words],
        env={"PATH": os.defpath, "HOME": str(home)} | settings,
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def test_ollamas_command_line(small, tmp_path):
    def ollama(*words):
        return run("OLLAMA_BIN", words, tmp_path, OLLAMA_HOST=small.url)

    assert f"{small.model}:latest" in ollama("list").stdout
    assert "Forever" in ollama("ps").stdout
    assert "8192" in ollama("show", small.model).stdout
    answer = ollama("run", small.model, "--verbose", "What is the capital of France?")
    assert answer.stdout.strip() and "tokens/s" in answer.stderr
    assert "sconce model load" in ollama("run", "absent", "Hi").stderr
    assert "sconce model unload" in ollama("rm", small.model).stderr


def test_claude_code_reads_a_file_and_keeps_its_cache(tmp_path):
    note = tmp_path / "note.txt"
    note.write_text("The bird is a heron.")
    call = json.dumps({"name": "Read", "arguments": {"file_path": str(note)}})
    # Its prompt is too long for a small model's context, so a script plays the model.
    script = {
        "chat_template": PLAIN,
        "context_length": 200_000,
        "replies": [
            {"when": "The bird is a heron.", "text": "A heron."},
            {"text": f"<tool_call>\n{call}\n</tool_call>"},
        ],
    }
    with serving(tmp_path, agent=script) as server:
        done = run(
            "CLAUDE_BIN",
            ["--print", "--output-format=json", "--max-turns=3", "Which bird is in note.txt?"],
            tmp_path,
            ANTHROPIC_BASE_URL=server.url,
            ANTHROPIC_API_KEY="unused",
            ANTHROPIC_MODEL="agent",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        )
    outcome = json.loads(done.stdout)
    assert (outcome["result"], outcome["num_turns"]) == ("A heron.", 2)
    # The first turn computes the prompt, and the second finds it.
    assert outcome["usage"]["cache_read_input_tokens"] > 0.98 * outcome["usage"]["input_tokens"]
