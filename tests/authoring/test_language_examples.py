"""The examples in Python and JavaScript. Google's own client talks to the Gemini adapter."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
from google import genai
from google.genai import errors, types
from projects import PATIENCE_SECONDS, Author
from scripted import PLAIN, SCRIPTS, png
from servers import serving

EXAMPLES = Path(__file__).parents[2] / "plugins/examples"

COIN = {"chat_template": PLAIN, "replies": [{"tokens": [{"logits": {"H": 2, "T": 1}}] * 16}]}


def copy_of(example, author):
    left_over = shutil.ignore_patterns(".sconce", "*.wasm")
    return shutil.copytree(EXAMPLES / example, author.folder / example, ignore=left_over)


def test_code_only_passes_its_cases_and_the_checks(tmp_path):
    author = Author(tmp_path)
    author.run("plugin", "test", copy_of("code-only", author))


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    return Author(tmp_path_factory.mktemp("gemini"))


@pytest.fixture(scope="module")
def built(author):
    return author.build(copy_of("gemini", author))


@pytest.fixture(scope="module")
def server(author, built):
    scripts = {name: SCRIPTS[name] for name in ("actor", "echo", "mirror", "seer")}
    scripts["coin"] = {**COIN, "name": "org/coin:small"}
    with serving(author.folder, "--plugin-config=jinja.write_tools=false", **scripts) as server:
        server.run("plugin", "add", str(built))
        yield server


@pytest.fixture
def client(server):
    options = types.HttpOptions(base_url=server.url, timeout=1000 * PATIENCE_SECONDS)
    with genai.Client(api_key="unused", vertexai=False, http_options=options) as client:
        yield client


def ask(client, model, contents, **config):
    return client.models.generate_content(model=model, contents=contents, config=config)


def test_gemini_passes_its_cases_and_the_checks(author, built):
    author.run("plugin", "test", built.parent)


def test_googles_client_streams(client):
    chunks = list(client.models.generate_content_stream(model="actor", contents="alphabet"))
    assert [chunk.text for chunk in chunks] == ["ABC", "DE", "F", "G", "H", ""]
    assert [chunk.candidates[0].finish_reason for chunk in chunks] == [None] * 5 + ["STOP"]
    usage = chunks[-1].usage_metadata
    counted = client.models.count_tokens(model="actor", contents="alphabet").total_tokens
    assert (usage.prompt_token_count, usage.candidates_token_count) == (counted, 6)
    assert usage.total_token_count == counted + 6


def test_googles_client_is_known_by_its_key(built, tmp_path):
    with serving(tmp_path, actor=SCRIPTS["actor"]) as server:
        server.run("plugin", "add", str(built))
        key, options = server.run("key", "add", "default"), {"base_url": server.url}
        with genai.Client(api_key=key, vertexai=False, http_options=options) as client:
            assert ask(client, "actor", "alphabet").text == "ABCDEFGH"
        with (
            genai.Client(api_key="wrong", vertexai=False, http_options=options) as client,
            pytest.raises(errors.ClientError, match="401 UNAUTHENTICATED"),
        ):
            ask(client, "actor", "alphabet")


def test_a_stream_without_sse_is_one_list(server):
    body = {"contents": {"parts": {"text": "Hi"}}}
    url = f"{server.url}/v1beta/models/actor:streamGenerateContent"
    chunks = httpx.post(url, json=body, timeout=PATIENCE_SECONDS).json()
    texts = [chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks]
    assert texts == ["Hello", " there.", ""]


def test_a_chat_has_its_instruction_and_its_history(client):
    chat = client.chats.create(model="echo", config={"system_instruction": "Be brief."})
    first = "".join(chunk.text for chunk in chat.send_message_stream("é"))
    assert first == "[system]Be brief.[user]é"
    assert chat.send_message("More").text == f"{first}[assistant]{first}[user]More"


def test_limits_and_stops_give_their_reasons(client):
    cut = ask(client, "actor", "alphabet", max_output_tokens=2)
    assert (cut.text, cut.candidates[0].finish_reason) == ("ABCDE", "MAX_TOKENS")
    stopped = ask(client, "actor", "alphabet", stop_sequences=["EF"])
    assert (stopped.text, stopped.candidates[0].finish_reason) == ("ABCD", "STOP")


def test_candidates_follow_the_sampling_settings(client):
    def tosses(**config):
        reply = ask(client, "models/org/coin:small", "Toss", candidate_count=3, seed=7, **config)
        assert [candidate.index for candidate in reply.candidates] == [0, 1, 2]
        return [candidate.content.parts[0].text for candidate in reply.candidates]

    assert tosses(temperature=2) == tosses(temperature=2)
    assert len(set(tosses(temperature=2))) == 3
    for greedy in {"temperature": 0}, {"top_k": 1}, {"top_p": 0.1}:
        assert tosses(**greedy) == ["H" * 16] * 3


def test_thoughts_are_shown_if_they_are_asked_for(client):
    def parts(**thinking):
        reply = ask(client, "actor", "ponder", thinking_config=thinking)
        return [(part.text, part.thought) for part in reply.parts]

    assert parts(include_thoughts=True) == [("One two three", True), ("Yes", None)]
    assert parts() == [("Yes", None)]


def test_the_client_runs_the_functions_that_the_model_calls(client):
    calls = []

    def weather(place: str, days: int = 1) -> str:
        """The weather in a place."""
        calls.append((place, days))
        return "Sunny"

    assert ask(client, "actor", "two calls", tools=[weather]).text == "It is sunny."
    assert calls == [("Oslo", 2), ("Rome", 1)]
    bad = ask(client, "actor", "bad call", tools=[weather])
    assert bad.candidates[0].finish_reason == "MALFORMED_FUNCTION_CALL"


def test_text_stays_after_the_call_that_it_follows(client):
    tools = [{"function_declarations": [{"name": "weather"}]}]
    call, text = ask(client, "actor", "call first", tools=tools).parts
    assert (call.function_call.args, text.text) == ({"place": "Oslo"}, "Done.")


def test_declarations_and_results_reach_the_template(client):
    days = {"type": "ARRAY", "items": {"type": "INTEGER"}, "max_items": 2, "nullable": True}
    declared = {"name": "f", "parameters": {"type": "OBJECT", "properties": {"some_days": days}}}
    contents = [
        types.ModelContent(types.Part.from_function_call(name="f", args={"some_days": [1]})),
        types.UserContent(types.Part.from_function_response(name="f", response={"a": "é"})),
    ]
    tools = [{"function_declarations": [declared, {"name": "g"}]}]
    calling = {"function_calling_config": {"mode": "NONE", "allowed_function_names": ["f"]}}
    seen = json.loads(ask(client, "mirror", contents, tools=tools, tool_config=calling).text)
    call, result = seen["messages"]
    assert call["tool_calls"][0]["function"] == {"name": "f", "arguments": {"some_days": [1]}}
    assert (result["role"], result["name"], result["content"]) == ("tool", "f", '{"a": "é"}')
    [tool] = seen["tools"]
    listed = {"type": "array", "maxItems": 2, "items": {"type": "integer"}}
    expected = {"some_days": {"anyOf": [listed, {"type": "null"}]}}
    assert tool["function"]["parameters"]["properties"] == expected


def test_a_schema_holds_the_answer(client):
    fields = {"word": {"type": "STRING", "enum": ["a b"]}}
    schema = {"type": "OBJECT", "properties": fields, "required": ["word"]}
    reply = ask(
        client, "actor", "Hi", response_mime_type="application/json", response_schema=schema
    )
    assert reply.parsed == {"word": "a b"}
    reply = ask(
        client, "actor", "Hi", response_mime_type="text/x.enum", response_schema=fields["word"]
    )
    assert reply.text == "a b"


def test_an_inline_image_is_in_the_prompt(client):
    image = types.Part.from_bytes(data=png(), mime_type="image/png")
    plain, seeing = (ask(client, "seer", parts) for parts in (["What?"], ["What?", image]))
    # Its 40 tokens are on a line of their own.
    assert seeing.usage_metadata.prompt_token_count == plain.usage_metadata.prompt_token_count + 41


def test_models_are_listed(client):
    beta = {"http_options": {"api_version": "v1beta"}}
    assert "models/org/coin:small" in [model.name for model in client.models.list(config=beta)]
    assert client.models.get(model="echo", config=beta).input_token_limit == 200
    assert ask(client, "actor", "alphabet", **beta).text == "ABCDEFGH"


@pytest.mark.parametrize(
    ("model", "contents", "config", "expected"),
    [
        ("absent", "Hi", {}, (404, "NOT_FOUND", "absent")),
        ("echo", "x" * 300, {}, (400, "INVALID_ARGUMENT", "200")),
        ("echo", "Hi", {"top_p": 7}, (400, "INVALID_ARGUMENT", "`topP`")),
        (
            "echo",
            "Hi",
            {"tools": [{"google_search": {}}]},
            (400, "INVALID_ARGUMENT", "googleSearch"),
        ),
    ],
    ids=["model", "length", "option", "tool"],
)
def test_errors_are_in_googles_shape(client, model, contents, config, expected):
    with pytest.raises(errors.ClientError) as caught:
        next(client.models.generate_content_stream(model=model, contents=contents, config=config))
    assert (caught.value.code, caught.value.status) == expected[:2]
    assert expected[2] in caught.value.message
