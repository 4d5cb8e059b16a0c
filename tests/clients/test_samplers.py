"""Each step-by-step sampler takes its options from every protocol, though none knows of them."""

import json

import openai
import pytest
from scripted import (
    PLAIN,
    THINK,
    THINKING_MARKERS,
    UNTHINK,
    anthropic_client,
    ollama_client,
    post,
    user,
)

KEYS = [
    f'--plugin-config={name}.key="a key for these tests"'
    for name in ["watermark", "watermark-detector"]
]
LETTERS = {"logits": dict.fromkeys("abcdefghijklmnopqrstuvwxyz", 0)}
REPLIES = [
    {"when": "lean", "tokens": [{"logits": {"a": 1, "b": 0}}], "repeat": True},
    {"when": "toss", "tokens": [LETTERS], "repeat": True},
    {"when": "ponder", "tokens": [THINK, "1", "2", "3", "4", UNTHINK, "Yes"]},
]


@pytest.fixture(scope="module")
def server(serve):
    script = {"chat_template": PLAIN, "markers": THINKING_MARKERS, "replies": REPLIES}
    return serve(*KEYS, "--plugin-config=watermark.optional=true", dice=script)


def by_openai(server, prompt, count, options):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    fields = {"model": "dice", "messages": [user(prompt)], "max_tokens": count}
    message = client.chat.completions.create(**fields, extra_body=options).choices[0].message
    return getattr(message, "reasoning_content", None) or message.content


def by_anthropic(server, prompt, count, options):
    fields = {"model": "dice", "messages": [user(prompt)], "max_tokens": count}
    block = anthropic_client(server).messages.create(**fields, extra_body=options).content[0]
    return getattr(block, block.type)


def by_ollama(server, prompt, count, options):
    options = options | {"num_predict": count}
    message = ollama_client(server).chat("dice", [user(prompt)], options=options).message
    return message.thinking or message.content


@pytest.fixture(params=[by_openai, by_anthropic, by_ollama])
def ask(request, server):
    """Returns the thinking, if there is any, or else the answer."""
    usual = {"seed": 1, "watermark": False}
    return lambda prompt, count, **options: request.param(server, prompt, count, usual | options)


def test_mirostat(ask):
    assert set(ask("lean", 40)) == {"a", "b"}
    assert set(ask("lean", 40, mirostat=2, mirostat_tau=0.1, mirostat_eta=0.01)) == {"a"}


def test_dry(ask):
    assert ask("lean", 12, temperature=0) == "a" * 12
    assert "aaaaaa" not in ask("lean", 12, temperature=0, dry_multiplier=2)


def test_xtc(ask):
    assert ask("lean", 12, xtc_probability=1, xtc_threshold=0.1) == "b" * 12


def test_thinking_budget(ask):
    assert ask("ponder", 12) == "1234"
    assert ask("ponder", 12, thinking_budget=2) == "12"


def test_watermark(ask, server):
    for is_marked in [False, True]:
        text = ask("toss", 200, watermark=is_marked)
        _, _, verdict = post(server, "/watermark/detect", {"text": text})
        assert json.loads(verdict)["watermarked"] is is_marked
