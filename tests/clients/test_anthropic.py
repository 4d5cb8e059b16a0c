"""The official `anthropic` client against a real model."""

import json
import secrets
import shutil
from pathlib import Path
from typing import Literal

import anthropic
import pydantic
import pytest
from scripted import anthropic_client, user

QUESTION = [user("What is the capital of France?")]


@pytest.fixture
def client(real_server):
    return anthropic_client(real_server)


@pytest.fixture
def request_for(model):
    usual = {"model": model, "messages": QUESTION, "max_tokens": 8}
    return lambda **fields: usual | {"extra_body": {"temperature": 0}} | fields


def prompt_tokens(message):
    usage = message.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_a_message_its_stream_and_its_count_agree(client, model, request_for):
    whole = client.messages.create(**request_for(max_tokens=24))
    assert whole.content[0].text.startswith("The capital of France is Paris")
    assert (whole.model, whole.role, whole.id[:4]) == (model, "assistant", "msg_")
    assert whole._request_id.startswith("req_")
    count = client.messages.count_tokens(model=model, messages=QUESTION)
    assert count.input_tokens == prompt_tokens(whole) == 37

    with client.messages.stream(**request_for(max_tokens=24)) as stream:
        start = next(stream).message
        assert (start.usage.input_tokens, start.usage.cache_read_input_tokens) == (5, 32)
        pieces = list(stream.text_stream)
        gathered = stream.get_final_message()
        assert stream.request_id.startswith("req_")
    assert len(pieces) > 5
    assert gathered.content[0].text == "".join(pieces) == whole.content[0].text
    assert gathered.stop_reason == whole.stop_reason
    assert gathered.usage.output_tokens == whole.usage.output_tokens


def test_a_reply_is_valid_as_history(client, request_for):
    first = client.messages.create(**request_for())
    messages = [*QUESTION, first.to_param(), user("And of Italy?")]
    second = client.beta.messages.create(**request_for(messages=messages))
    assert "Rome" in second.content[0].text
    assert second.usage.cache_read_input_tokens > 0


def test_length_and_stop_sequences(client, request_for):
    cut = client.messages.create(**request_for(max_tokens=2))
    assert (cut.content[0].text, cut.stop_reason) == ("The capital", "max_tokens")
    stopped = client.messages.create(**request_for(stop_sequences=["x", "f Fr"]))
    assert stopped.content[0].text == "The capital o"
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "f Fr")


def test_no_tokens_only_fill_the_cache(client, request_for):
    system = "Answer in few words. " * 8
    warm = client.messages.create(**request_for(system=system, max_tokens=0))
    assert (warm.content, warm.stop_reason, warm.usage.output_tokens) == ([], "max_tokens", 0)
    later = client.messages.create(**request_for(system=system, max_tokens=1))
    assert later.usage.cache_read_input_tokens >= 32


def test_a_prefill_is_continued(client, request_for):
    messages = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    reply = client.messages.create(**request_for(messages=messages, max_tokens=1))
    assert reply.content[0].text == " Paris"


def test_a_prefill_keeps_the_space_that_sentencepiece_drops_from_a_reply(serve, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/tiny-llama", tmp_path / "tiny")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    tokenizer["decoder"] = {"type": "Sequence", "decoders": [tokenizer["decoder"], strip]}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    vocabulary = tokenizer["model"]["vocab"]
    word = next(token for token in vocabulary if token.startswith("Ġ") and token[1:].isalpha())
    client = anthropic_client(serve(str(folder)))

    def reply(*messages):
        bias = {"logit_bias": {vocabulary[word]: 100}}
        made = client.messages.create(model="", messages=messages, max_tokens=1, extra_body=bias)
        return made.content[0].text

    assert reply(user("Hi")) == word[1:]
    assert reply(user("Hi"), {"role": "assistant", "content": "So"}) == " " + word[1:]


def test_structured_output(client, request_for):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]
        is_large: bool

    reply = client.messages.parse(**request_for(output_format=Capital, max_tokens=40))
    assert (reply.parsed_output.city, reply.stop_reason) == ("Paris", "end_turn")


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "answer"}])
def test_a_forced_call_is_valid_from_a_small_model(client, request_for, choice):
    city = {"properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    schema = {"type": "object", "additionalProperties": False} | city
    fields = request_for(
        tools=[{"name": "answer", "input_schema": schema, "strict": True}],
        tool_choice=choice | {"disable_parallel_tool_use": True},
        max_tokens=60,
    )
    with client.messages.stream(**fields) as stream:
        reply = stream.get_final_message()
    (call,) = reply.content
    assert (call.name, call.input, reply.stop_reason) == ("answer", {"city": "Paris"}, "tool_use")


def test_models(client, model):
    assert model in [entry.id for entry in client.models.list()]


@pytest.mark.parametrize("stream", [False, True])
def test_errors_are_typed(client, request_for, stream):
    with pytest.raises(anthropic.NotFoundError) as unknown:
        client.messages.create(**request_for(model="absent", stream=stream))
    assert unknown.value.body["error"]["type"] == "not_found_error"
    assert unknown.value.body["request_id"] == unknown.value.request_id

    with pytest.raises(anthropic.BadRequestError, match="`top_p`") as invalid:
        client.messages.create(**request_for(extra_body={"top_p": 7}, stream=stream))
    assert invalid.value.body["error"]["type"] == "invalid_request_error"

    too_long = r"prompt is too long: 90\d\d tokens > 8192 maximum"
    with pytest.raises(anthropic.BadRequestError, match=too_long):
        client.messages.create(**request_for(messages=[user("word " * 9000)], stream=stream))


def test_a_failure_part_way_is_raised(client, request_for):
    with pytest.raises(anthropic.InternalServerError):
        client.messages.create(**request_for(model="breaks"))

    text = ""
    streaming = client.messages.stream(**request_for(model="breaks"))
    with pytest.raises(anthropic.APIStatusError) as failure, streaming as stream:
        for piece in stream.text_stream:
            text += piece
    assert (text, failure.value.body["error"]["type"]) == ("So far", "api_error")


def test_a_tenants_refusals_are_typed(shared_server, request_for):
    name = secrets.token_hex(4)
    shared_server.run("tenant", "add", name, "--requests-per-minute=1")
    client = anthropic_client(shared_server, shared_server.run("key", "add", name))
    fields = request_for(model="endless", max_tokens=1)
    assert client.messages.create(**fields).content[0].text == "la"
    with pytest.raises(anthropic.RateLimitError) as limited:
        client.messages.create(**fields)
    assert limited.value.body["error"]["type"] == "rate_limit_error"
    assert int(limited.value.response.headers["retry-after"]) >= 1
    with pytest.raises(anthropic.AuthenticationError) as unknown:
        anthropic_client(shared_server).messages.create(**fields)
    assert unknown.value.body["error"]["type"] == "authentication_error"
