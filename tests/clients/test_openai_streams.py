"""However a reply is cut into tokens, and wherever it ends, its stream adds up to the whole."""

import random

import pytest
from openai_support import MARKERS, TEMPLATE, WEATHER, call, connect

SEEDS = range(40)
WORDS = ["a", " DE", "FG", " é", "€🕯", "\n\n", '"\\', "data: ", "<", "<tool", "\r\n"]


def reply(seed):
    pick = random.Random(seed)

    def words():
        return "".join(pick.choices(WORDS, k=pick.randrange(8)))

    def cut(text):
        rest = list(text.encode())
        while rest:
            length = pick.randint(1, 6)
            yield {"bytes": rest[:length]}
            del rest[:length]

    thinking = [{"marker": "<think>"}, *cut(words()), {"marker": "</think>"}]
    calls = "".join(call("weather", city=words()) + words() for _ in range(pick.randrange(3)))
    tokens = pick.choice([thinking, []]) + list(cut(words() + calls))
    return {"when": f"case {seed};", "tokens": tokens}


SCRIPT = {"chat_template": TEMPLATE, "markers": MARKERS, "replies": list(map(reply, SEEDS))}


@pytest.fixture
def server(serve):
    return serve(cases=SCRIPT)


def cases():
    """A generator of choices, a prompt, and the fields that end a reply early."""
    for seed in SEEDS:
        pick = random.Random(-seed)
        limit = pick.choice([None, None, pick.randrange(30)])
        yield pick, f"case {seed};", {"max_tokens": limit, "stop": pick.choice([None, "DEFG", "🕯"])}


def counts(usage):
    return usage.prompt_tokens, usage.completion_tokens


def test_chat_completions(server):
    chat, reasons = connect(server).chat.completions, set()

    def essence(choice):
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
        scores = choice.logprobs and choice.logprobs.content
        thinking = getattr(message, "reasoning_content", None)
        return message.content or "", thinking, calls, choice.finish_reason, scores

    for pick, prompt, endings in cases():
        request = endings | {
            "model": "cases",
            "messages": [{"role": "user", "content": prompt}],
            "tools": [{"type": "function", "function": WEATHER}],
            "n": pick.randint(1, 2),
            "logprobs": pick.random() < 0.5,
        }
        whole = chat.create(**request)
        with chat.stream(**request, stream_options={"include_usage": True}) as stream:
            stream.until_done()
            gathered = stream.current_completion_snapshot
        assert list(map(essence, gathered.choices)) == list(map(essence, whole.choices)), request
        assert counts(gathered.usage) == counts(whole.usage)
        reasons.add(whole.choices[0].finish_reason)
    assert reasons == {"stop", "length", "tool_calls"}


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions(server):
    completions = connect(server, strict=False).completions
    for pick, prompt, endings in cases():
        request = endings | {
            "model": "cases",
            "prompt": [prompt, "case 0;"],
            "n": pick.randint(1, 2),
            "echo": pick.random() < 0.5,
            "logprobs": pick.choice([None, 0, 2]),
        }
        whole = completions.create(**request)
        streamed = completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
        *chunks, last = streamed
        assert (last.choices, counts(last.usage)) == ([], counts(whole.usage))
        for choice in whole.choices:
            pieces = [
                chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index
            ]
            assert "".join(piece.text for piece in pieces) == choice.text, request
            *going, ended = (piece.finish_reason for piece in pieces)
            assert (any(going), ended) == (False, choice.finish_reason)
            for key, column in choice.logprobs or []:
                assert [x for piece in pieces for x in getattr(piece.logprobs, key)] == column


def test_responses(server):
    responses, kinds = connect(server).responses, set()
    for pick, prompt, endings in cases():
        request = {
            "model": "cases",
            "input": prompt,
            "tools": [{"type": pick.choice(["function", "custom"]), **WEATHER}],
            "top_logprobs": pick.randrange(2),
            "store": False,
            "extra_body": endings,
        }
        whole = responses.create(**request)
        *events, last = responses.create(**request, stream=True)
        assert [event.sequence_number for event in [*events, last]] == list(range(len(events) + 1))
        assert last.type == f"response.{whole.status}"
        assert last.response.usage.total_tokens == whole.usage.total_tokens
        done = [event.item for event in events if event.type == "response.output_item.done"]
        assert done == last.response.output
        for item, expected in zip(done, whole.output, strict=True):
            ids = {"id", "call_id"}
            assert item.model_dump(exclude=ids) == expected.model_dump(exclude=ids), request
            deltas = [e for e in events if e.type.endswith(".delta") and e.item_id == item.id]
            assert "".join(delta.delta for delta in deltas) == text_of(item)
            if item.type == "message":
                scored = [score.token for delta in deltas for score in delta.logprobs]
                assert scored == [score.token for score in item.content[0].logprobs]
            kinds.add(item.type)
    assert kinds == {"message", "reasoning", "function_call", "custom_tool_call"}


def text_of(item):
    if item.type == "function_call":
        return item.arguments
    return item.input if item.type == "custom_tool_call" else item.content[0].text
