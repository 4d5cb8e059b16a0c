"""Scripted models and small helpers for the tests of the Anthropic and Ollama protocols."""

import json
import struct
import urllib.error
import urllib.request
import zlib

import anthropic
import ollama

PLAIN = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"
THINKING_MARKERS = ["<|end|>", "<think>", "</think>"]
THINK, UNTHINK = {"marker": "<think>"}, {"marker": "</think>"}

PLACE = {"type": "object", "properties": {"place": {"type": "string"}}, "required": ["place"]}
WEATHER = {"name": "weather", "description": "The weather in a place.", "parameters": PLACE}
ANTHROPIC_WEATHER = {
    "name": "weather",
    "description": WEATHER["description"],
    "input_schema": PLACE,
}
OLLAMA_WEATHER = {"type": "function", "function": WEATHER}

# No grammar can express this.
UNIQUE_TAGS = {"properties": {"tags": {"type": "array", "uniqueItems": True}}}

# With these options, `mirror` replies with what its template was given, as JSON.
UNFORMATTED = {"use_plugins": {"formatters": []}}


def call(arguments):
    return f'<tool_call>\n{{"name": "weather", "arguments": {arguments}}}\n</tool_call>'


SCRIPTS = {
    "actor": {
        "chat_template": PLAIN,
        "markers": THINKING_MARKERS,
        "replies": [
            {"when": "Sunny", "text": "It is sunny."},
            {
                "when": "two calls",
                "text": call('{"place": "Oslo", "days": 2}') + "\n" + call('{"place": "Rome"}'),
            },
            {"when": "call first", "text": call('{"place": "Oslo"}') + "Done."},
            {"when": "bad call", "text": call('{"place": "Oslo", days: 2}')},
            {"when": "ponder", "tokens": [THINK, "One", " two", " three", UNTHINK, "Yes"]},
            {"when": "alphabet", "tokens": ["ABC", "DE", "F", "G", "H"]},
            {
                "when": "bytes",
                "tokens": [{"bytes": [226, 130]}, {"bytes": [172]}, {"bytes": [128]}, "!"],
            },
            {"text": "Hello there."},
        ],
    },
    "echo": {"chat_template": PLAIN, "context_length": 200, "replies": [{"echo": True}]},
    "mirror": {
        "chat_template": "{{ {'messages': messages, 'tools': tools, 'thinks': enable_thinking"
        " | default(none), 'effort': reasoning_effort | default(none)} | tojson }}",
        "replies": [{"echo": True}],
    },
    "coder": {
        "markers": ["<|end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
        "replies": [{"echo": True}],
    },
    "seer": {
        "chat_template": PLAIN,
        "images": {"tokens": 40},
        "replies": [{"text": "A dot."}],
    },
    "vectors": {"tasks": ["embed"], "embedding_length": 4, "context_length": 16},
    "slow": {"chat_template": PLAIN, "step_ms": 150, "replies": [{"text": "Late."}]},
}

SETTINGS = [
    f"--plugin-config={setting}"
    for setting in [
        "anthropic.keep_alive_ms=50",
        "ollama.keep_alive_ms=50",
        "jinja.write_tools=false",
    ]
]


def anthropic_client(server, key="unused"):
    return anthropic.Anthropic(
        base_url=server.url,
        api_key=key,
        max_retries=0,
        timeout=120,
        # Without this the client accepts replies that do not fit its own types.
        _strict_response_validation=True,
    )


def ollama_client(server, key="unused"):
    return ollama.Client(server.url, timeout=120, headers={"authorization": f"Bearer {key}"})


def user(content):
    return {"role": "user", "content": content}


def post(server, path, body):
    """Sends JSON as curl does, with a form's content type. Returns status, headers and text."""
    request = urllib.request.Request(server.url + path, json.dumps(body).encode())
    try:
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers, response.read().decode()


def png():
    """One red pixel."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\0\xff\0\0")
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")
