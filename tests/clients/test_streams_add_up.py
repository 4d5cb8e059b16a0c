"""However a reply is cut into tokens, and wherever it ends, its stream adds up to the whole."""

import json
import random

import pytest
from scripted import (
    ANTHROPIC_WEATHER,
    OLLAMA_WEATHER,
    PLAIN,
    THINK,
    THINKING_MARKERS,
    UNTHINK,
    anthropic_client,
    call,
    ollama_client,
    user,
)

WORDS = [
    "sun",
    "é",
    "😀",
    "日本",
    '"',
    "\\",
    "{",
    "}",
    ",",
    "a\nb",
    "a\r\n\r\nb",
    "data:",
    "<tool",
    "END",
]


class Case:
    """A random reply, and a random way to end it."""

    def __init__(self, seed):
        chance = random.Random(seed)

        def words():
            return " ".join(chance.choices(WORDS, k=chance.randint(1, 6)))

        def cut(text):
            data = text.encode()
            ends = sorted(chance.sample(range(1, len(data) + 1), k=len(data) // 3))
            spans = zip([0, *ends], [*ends, len(data)], strict=True)
            return [{"bytes": list(data[start:end])} for start, end in spans if start < end]

        self.prompt = f"case {seed};"
        self.thinking = chance.choice(["", words()])
        self.text = words()
        self.calls = [{"place": words(), "at": [{"x": 1.5}]} for _ in range(chance.randint(0, 2))]
        calls = "".join(call(json.dumps(one, ensure_ascii=False)) for one in self.calls)
        thought = [THINK, *cut(self.thinking), UNTHINK] if self.thinking else []
        self.tokens = thought + cut(self.text + calls)
        self.stops = chance.choice([[], ["END", "日本 "]])
        self.limit = chance.choice([1000, chance.randint(1, len(self.tokens))])
        self.runs_out = not self.stops and self.limit == 1000


CASES = [Case(seed) for seed in range(60)]


@pytest.fixture(scope="module")
def server(serve):
    replies = [{"when": case.prompt, "tokens": case.tokens} for case in CASES]
    return serve(cases={"chat_template": PLAIN, "markers": THINKING_MARKERS, "replies": replies})


def test_anthropic(server):
    def essence(message):
        keys = ["type", "text", "thinking", "signature", "name", "input"]
        blocks = [[getattr(block, key, None) for key in keys] for block in message.content]
        return blocks, message.stop_reason, message.stop_sequence, message.usage.output_tokens

    client, reasons = anthropic_client(server), set()
    for case in CASES:
        fields = {
            "model": "cases",
            "messages": [user(case.prompt)],
            "tools": [ANTHROPIC_WEATHER],
            "thinking": {"type": "adaptive"},
            "stop_sequences": case.stops,
            "max_tokens": case.limit,
        }
        whole = client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            assert essence(stream.get_final_message()) == essence(whole), case.prompt
        reasons.add(whole.stop_reason)
        if case.runs_out:
            said = [getattr(b, "input" if b.type == "tool_use" else b.type) for b in whole.content]
            assert said == [*filter(None, [case.thinking]), case.text, *case.calls], case.prompt
    assert reasons == {"end_turn", "tool_use", "max_tokens", "stop_sequence"}


def test_ollama(server):
    def essence(*parts):
        calls = [call for part in parts for call in part.message.tool_calls or []]
        return (
            "".join(part.message.thinking or "" for part in parts),
            "".join(part.message.content for part in parts),
            [call.function.arguments for call in calls],
            [entry for part in parts for entry in part.logprobs or []],
            (parts[-1].done_reason, parts[-1].eval_count),
        )

    client = ollama_client(server)
    for case in CASES:
        fields = {
            "model": "cases",
            "messages": [user(case.prompt)],
            "tools": [OLLAMA_WEATHER],
            "logprobs": True,
            "options": {"stop": case.stops, "num_predict": case.limit},
        }
        whole = essence(client.chat(**fields))
        assert essence(*client.chat(**fields, stream=True)) == whole, case.prompt
        if case.runs_out:
            assert whole[:3] == (case.thinking, case.text, case.calls), case.prompt
