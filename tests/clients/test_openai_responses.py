"""The Responses API."""

import json
import secrets
import subprocess
import time
from itertools import pairwise
from typing import Literal

import openai
import pydantic
import pytest
from openai_support import IMAGE_TOKENS, PNG, SCRIPTS, WEATHER, connect

TOOLS = [{"type": "function", **WEATHER}]


@pytest.fixture
def scripted(serve):
    return connect(serve(**SCRIPTS)).responses


@pytest.fixture
def real(real_server):
    return connect(real_server).responses


def test_a_conversation_goes_on_from_a_stored_response(real, model):
    request = {"model": model, "temperature": 0, "max_output_tokens": 24}
    first = real.create(**request, input="What is the capital of France?")
    assert first.output_text.startswith("The capital of France is Paris")
    assert first.usage.input_tokens == 37
    assert real.input_tokens.count(input="What is the capital of France?").input_tokens == 37
    assert real.retrieve(first.id) == first

    with real.stream(**request, input="And of Italy?", previous_response_id=first.id) as stream:
        text = "".join(event.delta for event in stream if event.type.endswith("text.delta"))
    assert "Rome" in text


def test_parse_gives_an_object(real, model):
    class Answer(pydantic.BaseModel):
        city: Literal["Oslo", "Rome"]

    request = {"model": model, "input": "Name a city.", "max_output_tokens": 40}
    assert isinstance(real.parse(**request, text_format=Answer).output_parsed, Answer)


def test_events_are_typed_and_numbered(scripted):
    events = list(scripted.create(model="agent", input="Ponder", stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))

    def item(kind):
        content = ["content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done"]
        return ["output_item.added", *content, "output_item.done"]

    expected = [
        "created",
        "in_progress",
        *item("reasoning_text"),
        *item("output_text"),
        "completed",
    ]
    assert [event.type for event in events] == [f"response.{kind}" for kind in expected]
    response = events[-1].response
    assert (response.output[0].content[0].text, response.output_text) == ("Hmm.", "Yes")
    assert response.usage.output_tokens_details.reasoning_tokens == 4
    assert scripted.retrieve(response.id) == response


def test_a_reply_that_is_cut_off_is_incomplete(scripted):
    *_, last = scripted.create(model="agent", input="Hi", max_output_tokens=1, stream=True)
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert (last.response.output[0].status, last.response.output_text) == ("incomplete", "Hello")


def test_a_failure_part_way_is_raised(real):
    with pytest.raises(openai.InternalServerError):
        real.create(model="breaks", input="Hi")
    with pytest.raises(openai.APIError) as failure:
        list(real.create(model="breaks", input="Hi", stream=True))
    assert failure.value.code == "model_failed"

    with real.with_streaming_response.create(model="breaks", input="Hi", stream=True) as raw:
        events = [json.loads(line[6:]) for line in raw.iter_lines() if line.startswith("data: ")]
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


def test_history_is_the_same_however_it_is_given(scripted):
    request = {"model": "agent", "tools": TOOLS, "include": ["reasoning.encrypted_content"]}
    question = {"role": "user", "content": "How warm is Oslo?"}
    first = scripted.create(**request, input=[question])
    thinking, call = first.output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "17 degrees"}
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": thinking.encrypted_content}
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    replies = [
        scripted.create(**request, input=[result], previous_response_id=first.id),
        scripted.create(**request, input=[question, thinking, call, result]),
        scripted.create(**request, input=[question, sealed, call, result]),
        scripted.create(**request, input=[question, *references, result]),
    ]
    assert {reply.output_text for reply in replies} == {"It is mild."}
    assert len({reply.usage.input_tokens for reply in replies}) == 1
    listed = scripted.input_items.list(replies[0].id, order="asc")
    assert [item.type for item in listed] == ["message", "reasoning", call.type, result["type"]]


def test_a_coding_agent_keeps_its_cache(scripted):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    find = {"type": "function", "name": "find", "strict": False, "parameters": {"type": "object"}}
    request = {
        "model": "agent",
        "instructions": "You are a coding agent.",
        "tools": [
            {"type": "custom", "name": "apply_patch", "description": "Edit", "format": grammar},
            {"type": "namespace", "name": "mcp__docs__", "description": "Docs", "tools": [find]},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "reasoning": {"effort": "medium", "summary": "auto"},
        "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "store": False,
        "extra_body": {"client_metadata": {"installation": "x"}},
    }
    history, usages = [], []

    def turn(*items):
        history.extend(items)
        *events, last = scripted.create(**request, input=history, stream=True)
        (item,) = (event.item for event in events if event.type == "response.output_item.done")
        history.append(item.model_dump(exclude={"id", "status"}, exclude_none=True))
        usages.append(last.response.usage)
        return item

    def said(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    found = turn(said("developer", "Ask first."), said("user", "cwd=/"), said("user", "Look it up"))
    assert (found.namespace, found.name) == ("mcp__docs__", "find")
    output = [{"type": "input_text", "text": "Patch it"}]
    patch = turn({"type": "function_call_output", "call_id": found.call_id, "output": output})
    assert (patch.type, patch.input) == ("custom_tool_call", '+ "é"\n')
    end = turn(
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "17 degrees"}
    )
    assert end.content[0].text == "It is mild."
    for before, after in pairwise(usages):
        assert after.input_tokens_details.cached_tokens > before.input_tokens - 32


def test_instructions_are_not_inherited_and_old_turns_go_on_request(scripted):
    request = {"model": "parrot", "max_output_tokens": 60}
    first = scripted.create(**request | {"max_output_tokens": 3}, instructions="Old", input="a")
    second = scripted.create(**request, input="b", previous_response_id=first.id)
    assert second.output_text == "user: a;assistant: sys;user: b;"

    long = [{"role": "user", "content": text} for text in ["x" * 400, "y", "z"]]
    with pytest.raises(openai.BadRequestError) as refused:
        scripted.create(**request, input=long)
    assert refused.value.code == "context_length_exceeded"
    cut = scripted.create(**request, instructions="Keep", input=long, truncation="auto")
    assert cut.output_text == "system: Keep;user: y;user: z;"


def test_an_image_is_kept_with_its_conversation(scripted):
    def second_turn(*content):
        first = scripted.create(model="viewer", input=[{"role": "user", "content": content}])
        assert len(scripted.input_items.list(first.id).data[0].content) == len(content)
        return scripted.create(model="viewer", input="More", previous_response_id=first.id)

    text, image = {"type": "input_text", "text": "Look"}, {"type": "input_image", "image_url": PNG}
    plain = second_turn(text).usage.input_tokens
    assert second_turn(text, image).usage.input_tokens == plain + IMAGE_TOKENS


def test_input_items_come_in_pages(scripted):
    texts = [str(number) for number in range(25)]
    items = [{"role": ["user", "assistant"][int(text) % 2], "content": text} for text in texts]
    response = scripted.create(model="agent", input=items)
    page = scripted.input_items.list(response.id)
    assert (len(page.data), page.has_more, page.data[0].content[0].text) == (20, True, "24")
    every = scripted.input_items.list(response.id, order="asc", limit=7)
    assert [item.content[0].text for item in every] == texts


def test_what_is_not_stored_is_not_found(scripted):
    unstored = scripted.create(model="agent", input="Hi", store=False)
    deleted = scripted.create(model="agent", input="Hi")
    later = scripted.create(model="agent", input="Hi", previous_response_id=deleted.id)
    scripted.delete(deleted.id)
    for id in [unstored.id, deleted.id, "resp_", "x" * 1000]:
        for look in [scripted.retrieve, scripted.delete, scripted.input_items.list]:
            with pytest.raises(openai.NotFoundError):
                look(id)
        with pytest.raises(openai.BadRequestError) as refused:
            scripted.create(model="agent", input="Hi", previous_response_id=id)
        assert refused.value.code == "previous_response_not_found"
    assert scripted.create(model="agent", input="Hi", previous_response_id=later.id).output


def test_tenants_cannot_reach_each_others_responses(shared_server):
    def tenant():
        name = secrets.token_hex(4)
        shared_server.run("tenant", "add", name)
        return connect(shared_server, shared_server.run("key", "add", name)).responses

    owner, other = tenant(), tenant()
    response = owner.create(input="Secret", max_output_tokens=1)
    for look in [other.retrieve, other.delete, other.input_items.list]:
        with pytest.raises(openai.NotFoundError):
            look(response.id)
    for fields in [
        {"previous_response_id": response.id},
        {"input": [{"id": response.output[0].id}]},
    ]:
        with pytest.raises(openai.BadRequestError, match="no stored"):
            other.create(**{"input": "Hi", "max_output_tokens": 1} | fields)
    assert owner.retrieve(response.id) == response


@pytest.fixture
def server(serve):
    """One with little storage, that is quick to keep a stream alive."""
    settings = "--plugin-storage=4MiB", "--plugin-config=openai.keep_alive_ms=10"
    return serve(*settings, agent=SCRIPTS["agent"], slow=SCRIPTS["agent"] | {"step_ms": 100})


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_slow_stream_is_kept_alive(server):
    client, request = connect(server), {"model": "slow", "stream": True}
    for endpoint, fields in [
        (client.responses, {"input": "Hi"}),
        (client.completions, {"prompt": "Hi"}),
    ]:
        with endpoint.with_streaming_response.create(**request, **fields) as raw:
            assert ": keep-alive" in raw.iter_lines()
    *_, last = client.responses.create(**request, input="Hi")
    assert last.response.output_text == "Hello there, world"


def test_storage_is_bounded_and_expires(server):
    responses = connect(server).responses

    def create(size):
        return responses.create(input="Hi", metadata={"padding": "x" * size})

    oldest, *_, newest = (create(1_500_000) for _ in range(3))
    assert responses.retrieve(newest.id) == newest
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(oldest.id)
    too_large = create(9_000_000)
    assert (too_large.store, too_large.output_text) == (False, "Hello there, world")
    assert responses.retrieve(newest.id).store is True

    server.run("plugin", "configure", "openai", "store_seconds=1")
    brief = create(1)
    assert brief.store is True
    time.sleep(1.1)
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(brief.id)
    server.run("plugin", "configure", "openai", "store_seconds=0")
    assert create(1).store is False


def test_storage_is_a_grant_like_any_other(server):
    server.run("plugin", "disable", "openai")
    server.run("plugin", "revoke", "openai", "key-value")
    with pytest.raises(subprocess.CalledProcessError):
        server.run("plugin", "enable", "openai")
    server.run("plugin", "grant", "openai", "key-value")
    server.run("plugin", "enable", "openai")
    assert connect(server).responses.create(input="Hi").status == "completed"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"input": []}, "input"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
            "input[0].content[0].type",
        ),
        ({"tools": [{"type": "file_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format.type"),
        ({"extra_body": {"response_format": {"type": "yaml"}}}, "response_format.type"),
        ({"reasoning": {"effort": 1}}, "reasoning.effort"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_a_refusal_has_a_real_status_and_names_the_field(scripted, fields, param):
    with pytest.raises(openai.BadRequestError) as refused:
        scripted.create(**{"model": "agent", "input": "Hi", "stream": True} | fields)
    assert refused.value.param == param
