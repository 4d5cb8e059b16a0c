"""The official `openai` client against the server."""

import math

import openai
import pytest
from openai_support import connect

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
def client(real_server):
    return connect(real_server)


@pytest.fixture
def request_for(model):
    return lambda **fields: (
        {"model": model, "messages": QUESTION, "temperature": 0, "max_tokens": 24} | fields
    )


def test_chat(client, model, request_for):
    reply = client.chat.completions.create(**request_for())
    (choice,) = reply.choices
    assert choice.message.role == "assistant"
    assert choice.message.content.startswith("The capital of France is Paris")
    assert reply.model == model
    assert reply.usage.prompt_tokens == 37
    assert reply.usage.total_tokens == 37 + reply.usage.completion_tokens
    assert reply._request_id.startswith("req_")


def test_a_stream_equals_the_whole_reply(client, request_for):
    whole = client.chat.completions.create(**request_for())
    fields = request_for(stream=True, stream_options={"include_usage": True})
    *chunks, last = client.chat.completions.create(**fields)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert len(chunks) > 5
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        == whole.choices[0].message.content
    )
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.choices == []
    assert last.usage.completion_tokens == whole.usage.completion_tokens


def test_the_stream_helper_gathers_several_choices(client, request_for):
    fields = request_for(n=2, temperature=1, seed=7, max_tokens=8, logprobs=True)
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields) as stream:
        stream.until_done()
        gathered = stream.current_completion_snapshot
    assert len(gathered.choices) == 2
    for streamed, expected in zip(gathered.choices, whole.choices, strict=True):
        assert streamed.message.content == expected.message.content
        assert streamed.logprobs.content == expected.logprobs.content


def test_a_reply_is_valid_as_history(client, request_for):
    first = client.chat.completions.create(**request_for())
    messages = [
        *QUESTION,
        first.choices[0].message,
        {"role": "user", "content": "And of Italy?"},
    ]
    second = client.chat.completions.create(**request_for(messages=messages))
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens > 0


def test_length_and_stop(client, request_for):
    (cut,) = client.chat.completions.create(**request_for(max_tokens=2)).choices
    assert (cut.message.content, cut.finish_reason) == ("The capital", "length")
    (stopped,) = client.chat.completions.create(**request_for(stop=["f Fr"])).choices
    assert (stopped.message.content, stopped.finish_reason) == ("The capital o", "stop")


def test_logprobs(client, request_for):
    (choice,) = client.chat.completions.create(
        **request_for(max_tokens=5, logprobs=True, top_logprobs=3)
    ).choices
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    assert len(entries) == 5
    for entry in entries:
        first, second, third = entry.top_logprobs
        assert (first.token, first.logprob) == (entry.token, entry.logprob)
        assert 0 >= first.logprob >= second.logprob >= third.logprob
        assert sum(math.exp(top.logprob) for top in entry.top_logprobs) <= 1.0001


def test_models(client, model):
    first, _embedder, _ranker, last = client.models.list()
    assert (first.id, first.max_model_len, last.id) == (model, 8192, "breaks")
    assert client.models.retrieve(model).id == model
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("absent")


@pytest.mark.parametrize("stream", [False, True])
def test_errors_are_typed(client, request_for, stream):
    with pytest.raises(openai.NotFoundError) as unknown:
        client.chat.completions.create(**request_for(model="absent", stream=stream))
    assert unknown.value.code == "model_not_found"

    with pytest.raises(openai.BadRequestError) as invalid:
        client.chat.completions.create(**request_for(temperature=-1, stream=stream))
    assert (invalid.value.param, invalid.value.type) == (
        "temperature",
        "invalid_request_error",
    )

    long = [{"role": "user", "content": "word " * 9000}]
    with pytest.raises(openai.BadRequestError, match="8192") as overlong:
        client.chat.completions.create(**request_for(messages=long, stream=stream))
    assert overlong.value.code == "context_length_exceeded"


def test_a_failure_part_way_is_raised(client, request_for):
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(**request_for(model="breaks"))

    text = ""
    with pytest.raises(openai.APIError) as failure:
        for chunk in client.chat.completions.create(**request_for(model="breaks", stream=True)):
            text += chunk.choices[0].delta.content or ""
    assert (text, failure.value.code) == ("So far", "model_failed")
