"""The Anthropic protocol's edge cases, on scripted models."""

import json

import anthropic
import pytest
from scripted import (
    ANTHROPIC_WEATHER,
    UNFORMATTED,
    UNIQUE_TAGS,
    WEATHER,
    anthropic_client,
    post,
    user,
)

TOOLS = [ANTHROPIC_WEATHER]
CALL = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"place": "Oslo", "days": 2}}


@pytest.fixture
def client(scripted_server):
    return anthropic_client(scripted_server)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def ask(*messages, **fields):
        messages = [user(message) if isinstance(message, str) else message for message in messages]
        fields = {"model": "actor", "max_tokens": 3000, "messages": messages} | fields
        if request.param == "whole":
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


@pytest.fixture
def seen(client):
    """What the template is given."""

    def seen(*messages, **fields):
        fields |= {"model": "mirror", "max_tokens": 3000, "extra_body": UNFORMATTED}
        return json.loads(client.messages.create(messages=messages, **fields).content[0].text)

    return seen


def text(words):
    return {"type": "text", "text": words}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def result(content, **fields):
    return {"type": "tool_result", "tool_use_id": "c1", "content": content} | fields


def events(server, **fields):
    body = {"model": "actor", "max_tokens": 99, "stream": True} | fields
    status, headers, stream = post(server, "/v1/messages", body)
    assert (status, headers.get_content_type()) == (200, "text/event-stream")
    found = []
    for event in stream.removesuffix("\n\n").split("\n\n"):
        name, data = event.split("\n")
        found.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {found[-1]['type']}"
    return found


def test_characters_are_whole_and_stop_sequences_held(ask):
    assert ask("bytes").content[0].text == "€\ufffd!"
    assert ask("alphabet", stop_sequences=["DEFG"]).content[0].text == "ABC"
    released = ask("alphabet", stop_sequences=["DEFX", "HI"])
    assert (released.content[0].text, released.stop_reason) == ("ABCDEFGH", "end_turn")


def test_the_end_of_the_context_is_its_own_reason(ask):
    assert ask("a" * 150, model="echo").stop_reason == "model_context_window_exceeded"


def test_events_come_in_order(scripted_server):
    found = events(scripted_server, messages=[user("ponder")], thinking={"type": "adaptive"})
    found = [event for event in found if event["type"] != "ping"]
    kinds = [event.get("delta", {}).get("type", event["type"]) for event in found]
    assert [kind for kind, last in zip(kinds, ["", *kinds], strict=False) if kind != last] == [
        "message_start",
        *["content_block_start", "thinking_delta", "signature_delta", "content_block_stop"],
        *["content_block_start", "text_delta", "content_block_stop"],
        *["message_delta", "message_stop"],
    ]
    assert found[0]["message"]["role"] == "assistant"


def test_a_long_wait_has_pings_unless_they_are_off(scripted_server, serve, ask):
    fields = {"model": "slow", "messages": [user("Hi")]}
    assert {"type": "ping"} in events(scripted_server, **fields)
    assert ask("Hi", model="slow").content[0].text == "Late."
    slow = {"chat_template": "Hi", "step_ms": 150}
    quiet = serve("--plugin-config=anthropic.keep_alive_ms=0", slow=slow)
    assert {"type": "ping"} not in events(quiet, **fields)


def test_a_failure_before_the_first_token_has_a_status(serve):
    broken = serve(actor={"chat_template": "Hi", "replies": [{"tokens": [{"logits": "nan"}]}]})
    with pytest.raises(anthropic.InternalServerError):
        anthropic_client(broken).messages.create(
            model="actor", max_tokens=9, messages=[user("Hi")], stream=True
        )


def test_a_tool_round_trip(ask):
    first = ask("two calls", tools=TOOLS)
    oslo, rome = first.content
    assert (oslo.input, rome.input) == ({"place": "Oslo", "days": 2}, {"place": "Rome"})
    assert oslo.id != rome.id and oslo.id.startswith("toolu_")
    assert first.stop_reason == "tool_use"
    results = [result("Sunny", tool_use_id=call.id) for call in first.content]
    second = ask("two calls", first.to_param(), user(results), tools=TOOLS)
    assert (second.content[0].text, second.stop_reason) == ("It is sunny.", "end_turn")


def test_a_calls_input_is_always_an_object(ask):
    cut = ask("two calls", tools=TOOLS, max_tokens=7)
    assert (cut.content[0].input, cut.stop_reason) == ({"place": "Oslo"}, "max_tokens")
    (bad,) = ask("bad call", tools=TOOLS).content
    assert bad.input == {"place": "Oslo", "INVALID_JSON": "days: 2}"}


def test_eager_input_is_streamed_as_written(scripted_server):
    tools = [ANTHROPIC_WEATHER | {"eager_input_streaming": True}]
    found = events(scripted_server, messages=[user("two calls")], tools=tools, max_tokens=7)
    pieces = [event.get("delta", {}).get("partial_json", "") for event in found]
    assert "".join(pieces) == '{"place": "Oslo", "days":'


def test_thinking_is_shown_as_asked(ask):
    thought, answer = ask("ponder", thinking={"type": "enabled", "budget_tokens": 1024}).content
    assert (thought.thinking, answer.text) == ("One two three", "Yes")
    assert thought.signature
    assert [block.type for block in ask("ponder", thinking={"type": "disabled"}).content] == [
        "text"
    ]
    short = ask("ponder", thinking={"type": "enabled", "budget_tokens": 1})
    assert short.content[0].thinking == "One"
    assert "think>" not in short.content[1].text


def test_omitted_thinking_comes_back_in_its_signature(ask, seen):
    first = ask("ponder", thinking={"type": "adaptive", "display": "omitted"})
    assert (first.content[0].thinking, first.content[1].text) == ("", "Yes")
    history = seen(user("Hi"), first.to_param(), user("More"))["messages"]
    assert history[1]["reasoning_content"] == "One two three"

    foreign = {"type": "thinking", "thinking": "Hm", "signature": "EqQBCkYIBxgC"}
    moved = assistant(foreign, {"type": "redacted_thinking", "data": "x"}, text("Yes"))
    assert seen(user("Hi"), moved, user("More"))["messages"][1]["reasoning_content"] == "Hm"


def test_thinking_and_effort_reach_the_template(seen):
    assert seen(user("Hi"))["thinks"] is False
    asked = seen(user("Hi"), thinking={"type": "adaptive"}, output_config={"effort": "max"})
    assert (asked["thinks"], asked["effort"]) == (True, "high")


def test_blocks_become_messages(seen):
    source = {"type": "text", "media_type": "text/plain", "data": "Rain."}
    document = {"type": "document", "title": "Log", "source": source}
    given = seen(
        user([document, text("a"), text("b")]),
        user("c"),
        assistant(text("Looking."), CALL),
        user([result([text("No such place")], is_error=True), text("Try again.")]),
        system=[text("Be "), text("brief.") | {"cache_control": {"type": "ephemeral"}}],
        tools=TOOLS,
    )
    assert given["tools"] == [{"type": "function", "function": WEATHER}]
    assert [(message["role"], message["content"]) for message in given["messages"]] == [
        ("system", "Be brief."),
        ("user", "<document>\ntitle: Log\nRain.\n</document>\nab\n\nc"),
        ("assistant", "Looking."),
        ("tool", "Error: No such place"),
        ("user", "Try again."),
    ]
    (call,), answer = given["messages"][2]["tool_calls"], given["messages"][3]
    assert list(call["function"]["arguments"].items()) == [("place", "Oslo"), ("days", 2)]
    assert (answer["tool_call_id"], answer["name"]) == (call["id"], "weather")


def test_a_later_system_message_stays_where_it_is(seen):
    def note(words, **fields):
        return {"role": "system", "content": words} | fields

    given = seen(
        {"role": "developer", "content": "First."},
        user("Hi"),
        note("Fleeting.", clear_at="next_user_message"),
        assistant(CALL),
        user([result("Sunny")]),
        note("Hurry.", clear_at="next_user_message"),
    )
    assert [message["content"] for message in given["messages"]] == [
        *["First.", "Hi", ""],
        "Sunny\n\n<system-reminder>\nHurry.\n</system-reminder>",
    ]


def test_deferred_tools_wait_until_they_are_found(seen):
    tools = [*TOOLS, {"name": "tides", "input_schema": {"type": "object"}, "defer_loading": True}]

    def names(*messages, tools=tools):
        given = seen(user("Hi"), *messages, tools=tools)
        return [tool["function"]["name"] for tool in given["tools"]]

    def change(kind, name):
        return {"type": kind, "tool": {"type": "tool_reference", "name": name}}

    assert names() == ["weather"]
    found = result([{"type": "tool_reference", "tool_name": "tides"}])
    assert names(assistant(CALL), user([found])) == ["weather", "tides"]
    swap = [change("tool_addition", "tides"), change("tool_removal", "weather")]
    assert names({"role": "system", "content": swap}) == ["tides"]
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert names(tools=[search, *tools]) == ["weather", "tides"]


def test_nulls_and_unknown_fields_change_nothing(scripted_server):
    keys = "system tools tool_choice thinking stop_sequences output_config stream container top_k"
    fields = dict.fromkeys(keys.split()) | {"mcp_servers": [], "novel": 1, "logprobs": True}
    body = {"model": "actor", "max_tokens": 9.0, "messages": [user("Hi") | {"name": None}]}
    status, _, reply = post(scripted_server, "/v1/messages?beta=true", body | fields)
    assert (status, json.loads(reply)["content"]) == (200, [text("Hello there.")])


def block(**fields):
    return {"messages": [user([fields])]}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"max_tokens": None}, "`max_tokens`"),
        ({"messages": []}, "`messages`"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "`messages[0].role`"),
        ({"messages": [user(None)]}, "`messages[0].content`"),
        ({"messages": [user("Hi"), assistant(CALL)]}, "`tool_result`"),
        (block(type="container_upload"), "`messages[0].content[0].type`"),
        (block(type="document", source={"type": "base64"}), "PDF"),
        (block(type="image", source={"type": "file"}), "`messages[0].content[0].source.type`"),
        (block(type="image", source={"type": "base64", "data": "!"}), "source.data`"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "`tools[0].type`"),
        ({"tools": [{"name": "a"}]}, "`tools[0].input_schema`"),
        ({"tools": TOOLS * 2}, "`tools[1].name`"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "absent"}}, "`tool_choice`"),
        ({"thinking": {"type": "deep"}}, "`thinking.type`"),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": UNIQUE_TAGS}}},
            "`output_config.format`: the schema cannot be used at `#/properties/tags`",
        ),
        ({"tools": [{"name": "a", "strict": True, "input_schema": UNIQUE_TAGS}]}, "`tools`: "),
        ({"mcp_servers": [{"name": "a"}]}, "`mcp_servers`"),
        ({"thread": {"type": "create"}}, "`thread`"),
        ({"stop_sequences": [1]}, "`stop_sequences`"),
    ],
)
def test_what_cannot_be_honoured_is_named(scripted_server, fields, named):
    body = {"model": "actor", "max_tokens": 9, "messages": [user("Hi")]} | fields
    status, _, reply = post(scripted_server, "/v1/messages", body)
    error = json.loads(reply)["error"]
    assert (status, error["type"]) == (400, "invalid_request_error")
    assert named in error["message"]
