"""The official `ollama` client against a real model."""

import json
import secrets

import ollama
import pytest
from scripted import ollama_client, user

QUESTION = "What is the capital of France?"
GREEDY = {"temperature": 0, "num_predict": 8}


@pytest.fixture
def client(real_server):
    return ollama_client(real_server)


def test_a_chat_and_its_stream_agree(client, model):
    fields = {"model": model, "messages": [user(QUESTION)], "options": GREEDY}
    whole = client.chat(**fields, logprobs=True, top_logprobs=2)
    assert whole.message.content.startswith("The capital of France is Paris")
    assert (whole.model, whole.done, whole.prompt_eval_count) == (model, True, 37)
    assert whole.total_duration >= whole.prompt_eval_duration + whole.eval_duration > 2
    assert "".join(entry.token for entry in whole.logprobs) == whole.message.content
    for entry in whole.logprobs:
        assert 0 >= entry.logprob == entry.top_logprobs[0].logprob > entry.top_logprobs[1].logprob

    parts = list(client.chat(**fields, logprobs=True, top_logprobs=2, stream=True))
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    assert len(parts) > 5
    assert "".join(part.message.content for part in parts) == whole.message.content
    assert [entry for part in parts for entry in part.logprobs or []] == whole.logprobs
    assert (parts[-1].done_reason, parts[-1].eval_count) == (whole.done_reason, whole.eval_count)


def test_a_reply_is_valid_as_history_and_a_last_one_is_continued(client, model):
    first = client.chat(model, [user(QUESTION)], options=GREEDY)
    messages = [user(QUESTION), first.message, user("And of Italy?")]
    assert "Rome" in client.chat(model, messages, options=GREEDY).message.content
    begun = [user(QUESTION), {"role": "assistant", "content": "The capital of France is"}]
    assert client.chat(model, begun, options=GREEDY).message.content.startswith(" Paris")


def test_generate_goes_on_from_its_context(client, model):
    first = client.generate(model, QUESTION, options=GREEDY)
    assert first.response.startswith("The capital of France is Paris")
    *_, last = client.generate(model, QUESTION, options=GREEDY, stream=True)
    assert last.context == first.context
    second = client.generate(model, "And of Italy?", context=first.context, options=GREEDY)
    assert "Rome" in second.response
    assert second.prompt_eval_count > first.prompt_eval_count


def test_a_raw_prompt_has_no_template(client, model):
    reply = client.generate(model, "1, 2, 3, 4,", raw=True, options=GREEDY | {"num_predict": 2})
    assert (reply.response, reply.done_reason, reply.context) == (" 5", "length", None)
    assert reply.prompt_eval_count == 11


def test_format(client, model):
    city = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    schema = {"type": "object", "additionalProperties": False} | city
    options = GREEDY | {"num_predict": 30}
    reply = client.chat(model, [user(QUESTION)], format=schema, options=options)
    assert json.loads(reply.message.content) == {"city": "Paris"}
    assert client.generate(model, QUESTION, format="json", options=GREEDY).response[0] == "{"


def test_models_are_described(client, model):
    listed = client.list().models[0]
    assert (listed.model, len(listed.digest)) == (f"{model}:latest", 64)
    assert (listed.details.family, listed.details.parameter_size) == ("llama", "134.52M")
    assert listed.details.quantization_level == "BF16"
    assert 2 * 134e6 < listed.size < 5 * 134e6

    running = client.ps().models[0]
    assert (running.digest, running.context_length) == (listed.digest, 8192)
    assert running.size_vram in [0, running.size]

    shown = client.show(listed.model)
    assert (shown.details, shown.capabilities) == (listed.details, ["completion", "tools"])
    assert shown.modelinfo["llama.context_length"] == 8192
    assert "<|im_start|>" in shown.template


@pytest.mark.parametrize("stream", [False, True])
def test_errors_have_a_status(client, model, stream):
    def refusal(model, prompt, **options):
        with pytest.raises(ollama.ResponseError) as raised:
            list(client.generate(model, prompt, options=options, stream=stream))
        return raised.value.status_code, raised.value.error

    status, message = refusal("absent", "Hi")
    assert status == 404 and "not found" in message and model in message
    status, message = refusal(model, "Hi", repeat_penalty=-1)
    assert status == 400 and message.startswith("`repeat_penalty` must be")
    status, message = refusal(model, "word " * 9000)
    assert status == 400 and "8192" in message and "90" in message


def test_a_failure_part_way_is_raised(client):
    with pytest.raises(ollama.ResponseError) as failure:
        client.chat("breaks", [user("Hi")])
    assert failure.value.status_code == 500

    text = ""
    with pytest.raises(ollama.ResponseError) as late:
        for part in client.chat("breaks", [user("Hi")], stream=True):
            text += part.message.content
    assert (text, late.value.error) == ("So far", failure.value.error)


def test_a_tenant_needs_its_key_and_sees_only_its_models(shared_server):
    name = secrets.token_hex(4)
    shared_server.run("tenant", "add", name, "--models=another")
    client = ollama_client(shared_server, shared_server.run("key", "add", name))
    assert client.list().models == client.ps().models == []
    with pytest.raises(ollama.ResponseError) as unknown:
        ollama_client(shared_server).list()
    assert unknown.value.status_code == 401
