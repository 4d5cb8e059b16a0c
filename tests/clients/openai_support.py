"""What the tests of the official `openai` client share."""

import json

import openai

# It shows thinking, so that a turn's prompt goes on from the turn before and its reply.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: "
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|end|>{% endfor %}assistant: "
)
MARKERS = ["<|end|>", "<think>", "</think>"]

# One grey pixel.
PNG = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81y"
    "tgAAAABJRU5ErkJggg=="
)

# What an image adds to the prompt of `viewer`: its own four, and the line break that sets it apart.
IMAGE_TOKENS = 5

WEATHER = {
    "name": "weather",
    "description": "The weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}


def thought(text):
    return [{"marker": "<think>"}, text, {"marker": "</think>"}]


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


SCRIPTS = {
    "agent": {
        "chat_template": TEMPLATE,
        "markers": MARKERS,
        "replies": [
            {"when": "17 degrees", "text": "It is mild."},
            {"when": "Patch it", "text": call("apply_patch", input='+ "é"\n')},
            {"when": "Look it up", "text": call("mcp__docs__find", word="sconce")},
            {
                "when": "Two cities",
                "text": call("weather", city="Oslo") + "\n" + call("weather", city="Rome"),
            },
            {"when": "How warm", "tokens": [*thought("Ask."), *call("weather", city="Oslo")]},
            {"when": "Ponder", "tokens": [*thought("Hmm."), "Yes"]},
            {"when": "Silence", "tokens": []},
            {"text": "Hello there, world"},
        ],
    },
    "parrot": {
        "chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}",
        "context_length": 400,
        "replies": [{"echo": True}],
    },
    "viewer": {
        "chat_template": TEMPLATE,
        "images": {"tokens": 4},
        "replies": [{"text": "Grey."}],
    },
    "embedder": {"tasks": ["embed"], "embedding_length": 8, "context_length": 64},
    "ranker": {"tasks": ["rank"], "context_length": 64},
}


def connect(server, key="unused", strict=True):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        timeout=120,
        # Without this the client accepts replies that do not fit its own types.
        _strict_response_validation=strict,
    )


def post(client, path, **body):
    """For the routes that the client has no method for. `path` starts at the server's root."""
    return client.post(str(client.base_url.join(path)), body=body, cast_to=object)
