"""Tools, thinking, images and structured output in chat completions."""

import json
import re
from typing import Literal

import openai
import pydantic
import pytest
from openai_support import IMAGE_TOKENS, PNG, SCRIPTS, WEATHER, connect

TOOLS = [{"type": "function", "function": WEATHER}]


class Trip(pydantic.BaseModel):
    city: Literal["Oslo", "Rome"]
    is_warm: bool


@pytest.fixture
def scripted(serve):
    return connect(serve(**SCRIPTS))


@pytest.fixture
def client(real_server):
    return connect(real_server)


def ask(content, model="agent", **fields):
    messages = [{"role": "user", "content": content}]
    return {"model": model, "messages": messages, "temperature": 0} | fields


def test_a_round_trip_keeps_the_cache(scripted):
    request = ask("How warm is Oslo?", tools=TOOLS)
    first = scripted.chat.completions.create(**request)
    message = first.choices[0].message
    assert first.choices[0].finish_reason == "tool_calls"
    assert (message.content, message.reasoning_content) == (None, "Ask.")
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Oslo"},
    )

    result = {"role": "tool", "tool_call_id": call.id, "content": "17 degrees"}
    request["messages"] += [message, result]
    second = scripted.chat.completions.create(**request)
    assert second.choices[0].message.content == "It is mild."
    assert second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens - 32


def test_two_calls_stream_apart(scripted):
    chunks = list(scripted.chat.completions.create(**ask("Two cities", tools=TOOLS, stream=True)))
    assert chunks[0].choices[0].delta.role == "assistant"
    pieces = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    first, second = (piece for piece in pieces if piece.function.name)
    assert (first.index, second.index) == (0, 1)
    assert first.id != second.id
    for index, city in enumerate(["Oslo", "Rome"]):
        arguments = "".join(piece.function.arguments for piece in pieces if piece.index == index)
        assert json.loads(arguments) == {"city": city}
    assert chunks[-1].choices[0].finish_reason == "tool_calls"


def test_a_call_that_is_cut_off_ends_with_length_and_is_valid_history(scripted):
    request = ask("How warm?", tools=TOOLS)
    (choice,) = scripted.chat.completions.create(**request, max_tokens=59).choices
    assert choice.finish_reason == "length"
    assert choice.message.tool_calls[0].function.arguments.endswith('"O')
    request["messages"] += [choice.message, {"role": "user", "content": "17 degrees"}]
    assert scripted.chat.completions.create(**request).choices[0].message.content == "It is mild."


def test_functions_get_a_function_call(scripted):
    (choice,) = scripted.chat.completions.create(**ask("How warm?", functions=[WEATHER])).choices
    assert (choice.finish_reason, choice.message.function_call.name) == ("function_call", "weather")


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "Trip"}}])
def test_a_forced_call_is_valid_from_a_small_model(client, model, choice):
    tools = [openai.pydantic_function_tool(Trip)]
    request = ask("Hello!", model, tools=tools, tool_choice=choice, parallel_tool_calls=False)
    with client.chat.completions.stream(**request, max_tokens=80) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Trip)


def test_parse_gives_an_object(client, model):
    request = ask("Plan a trip.", model, response_format=Trip)
    reply = client.chat.completions.parse(**request, max_tokens=60)
    assert isinstance(reply.choices[0].message.parsed, Trip)
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**request, max_tokens=2)


@pytest.mark.parametrize(
    ("extra", "pattern"),
    [
        ({"guided_regex": r"\d{3}-x"}, r"\d{3}-x"),
        ({"structured_outputs": {"choice": ["a.b (é)", "$5"]}}, r"a\.b \(é\)|\$5"),
        ({"json_schema": {"enum": [41, 42]}}, r"4[12]"),
        ({"guided_grammar": 'start: "<" /[ab]{2}/ ">"'}, r"<[ab]{2}>"),
        ({"grammar": 'root ::= w "/" w\nw ::= [x-z]{1,2} ( | "!")'}, r"[x-z]{1,2}!?/[x-z]{1,2}!?"),
        ({"grammar": 'root ::= "(" in ")"\nin ::= [0-9] ws | root\nws ::= | " "'}, r"\(+\d ?\)+"),
    ],
)
def test_the_ways_of_vllm_and_llama_cpp(client, model, extra, pattern):
    request = ask("What is 2+2?", model, max_tokens=30, extra_body=extra)
    assert re.fullmatch(
        pattern, client.chat.completions.create(**request).choices[0].message.content
    )


def test_a_schema_that_cannot_be_used_names_its_field_and_part(scripted):
    schema = {"properties": {"tags": {"type": "array", "uniqueItems": True}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    with pytest.raises(openai.BadRequestError, match="tags") as refused:
        scripted.chat.completions.create(**ask("Hi", response_format=wanted, stream=True))
    assert refused.value.param == "response_format"


def test_a_tools_schema_that_cannot_be_used_is_about_the_tools(scripted):
    schema = {"properties": {"tags": {"type": "array", "uniqueItems": True}}}
    function = {"name": "tag", "strict": True, "parameters": schema}
    tools = [{"type": "function", "function": function}]
    for fields, param in [
        ({"tools": tools}, "tools"),
        ({"tools": tools, "response_format": {"type": "json_object"}}, "tools"),
        ({"functions": [function]}, "functions"),
    ]:
        with pytest.raises(openai.BadRequestError, match="tags") as refused:
            scripted.chat.completions.create(**ask("Hi", **fields))
        assert refused.value.param == param
    with pytest.raises(openai.BadRequestError, match="tags") as refused:
        scripted.responses.create(
            model="agent", input="Hi", tools=[{"type": "function", **function}]
        )
    assert refused.value.param == "tools"


def test_no_effort_closes_thinking_that_the_template_cannot_turn_off(scripted):
    for effort, thinks in [("low", True), ("none", False)]:
        reply = scripted.chat.completions.create(**ask("Ponder", reasoning_effort=effort))
        assert hasattr(reply.choices[0].message, "reasoning_content") == thinks
        response = scripted.responses.create(
            model="agent", input="Ponder", reasoning={"effort": effort}
        )
        assert any(item.type == "reasoning" for item in response.output) == thinks


def test_images(scripted):
    def tokens(model, *urls):
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        request = ask([{"type": "text", "text": "What is this?"}, *images], model)
        return scripted.chat.completions.create(**request).usage.prompt_tokens

    assert tokens("viewer", PNG, PNG) == tokens("viewer") + 2 * IMAGE_TOKENS
    with pytest.raises(openai.BadRequestError, match="image"):
        tokens("agent", PNG)
    with pytest.raises(openai.BadRequestError) as refused:
        tokens("viewer", PNG, "data:image/png;base64,AAAA")
    assert refused.value.param == "messages[0].content[2].image_url"
