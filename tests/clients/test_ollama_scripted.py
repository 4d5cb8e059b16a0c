"""The Ollama protocol's edge cases, on scripted models."""

import json
import math
import urllib.request

import ollama
import pytest
from scripted import OLLAMA_WEATHER, UNFORMATTED, UNIQUE_TAGS, ollama_client, post, user

TOOLS = [OLLAMA_WEATHER]
UNUSABLE = {"function": {"name": "a", "strict": True, "parameters": UNIQUE_TAGS}}


@pytest.fixture
def client(scripted_server):
    return ollama_client(scripted_server)


@pytest.fixture
def send(scripted_server):
    """For what the official client cannot say."""

    def send(path, **fields):
        status, _, text = post(scripted_server, path, {"stream": False} | fields)
        assert status == 200, text
        return json.loads(text)

    return send


def lines(server, **fields):
    status, headers, text = post(server, "/api/chat", fields)
    assert (status, headers["content-type"], text[-1]) == (200, "application/x-ndjson", "\n")
    return [json.loads(line) for line in text[:-1].split("\n")]


def test_a_stream_is_the_default_and_holds_what_is_not_settled(scripted_server):
    def pieces(prompt, **options):
        found = lines(scripted_server, model="actor", messages=[user(prompt)], options=options)
        assert all(line["message"]["role"] == "assistant" for line in found)
        return [line["message"]["content"] for line in found if line["message"]["content"]]

    assert pieces("bytes") == ["€", "\ufffd", "!"]
    assert pieces("alphabet", stop=["DEFG"]) == ["ABC"]
    assert "".join(pieces("alphabet", stop=["DEFX", "HI"])) == "ABCDEFGH"


def test_a_long_wait_has_empty_lines_unless_they_are_off(scripted_server, serve):
    fields = {"model": "slow", "messages": [user("Hi")]}
    first = lines(scripted_server, **fields)[0]
    assert (first["message"]["content"], first["done"]) == ("", False)
    slow = {"chat_template": "Hi", "step_ms": 150}
    assert len(lines(serve("--plugin-config=ollama.keep_alive_ms=0", slow=slow), **fields)) == 1


def test_a_failure_before_the_first_token_has_a_status(serve):
    broken = serve(actor={"chat_template": "Hi", "replies": [{"tokens": [{"logits": "nan"}]}]})
    status, _, text = post(broken, "/api/generate", {"prompt": "Hi"})
    assert (status, list(json.loads(text))) == (500, ["error"])


def test_a_tool_round_trip(client, scripted_server):
    fields = {"model": "actor", "messages": [user("two calls")], "tools": TOOLS}
    found = lines(scripted_server, **fields)
    oslo, rome = [call for line in found for call in line["message"].get("tool_calls", [])]
    assert rome["function"] == {"index": 1, "name": "weather", "arguments": {"place": "Rome"}}
    assert oslo["id"] != rome["id"]
    assert found[-1]["done_reason"] == "stop"

    first = client.chat(**fields)
    assert first.message.tool_calls[0].function.arguments == {"place": "Oslo", "days": 2}
    results = [{"role": "tool", "tool_name": "weather", "content": "Sunny"}] * 2
    second = client.chat("actor", [user("two calls"), first.message, *results], tools=TOOLS)
    assert second.message.content == "It is sunny."


def test_a_cut_off_call_is_dropped_and_a_bad_one_shown(client):
    cut = client.chat("actor", [user("two calls")], tools=TOOLS, options={"num_predict": 7})
    assert (cut.message.tool_calls, cut.done_reason) == (None, "length")
    (bad,) = client.chat("actor", [user("bad call")], tools=TOOLS).message.tool_calls
    assert bad.function.arguments == {"INVALID_JSON": '{"place": "Oslo", days: 2}'}


def test_think(client):
    message = client.chat("actor", [user("ponder")], think=True).message
    assert (message.thinking, message.content) == ("One two three", "Yes")
    reply = client.generate("actor", "ponder")
    assert (reply.thinking, reply.response) == ("One two three", "Yes")
    assert client.chat("actor", [user("ponder")], think=False).message.thinking is None
    raw = client.generate("actor", "ponder", raw=True)
    assert raw.response == "<think>One two three</think>Yes"


def test_messages_reach_the_template(send):
    call = {"id": "c1", "function": {"name": "weather", "arguments": {"b": 1, "a": 2}}}
    messages = [
        {"role": "Developer", "content": [{"type": "text", "text": "Be "}, "brief."]},
        user("Hi") | {"images": None, "tool_calls": None},
        {"role": "assistant", "content": None, "thinking": "Hm", "tool_calls": [call]},
        {"role": "tool", "content": "Sunny", "tool_name": "weather", "tool_call_id": "c1"},
    ]
    fields = {"messages": messages, "tools": TOOLS, "think": "low", "options": UNFORMATTED}
    given = json.loads(send("/api/chat", model="mirror", **fields)["message"]["content"])
    assert (given["tools"], given["thinks"], given["effort"]) == (TOOLS, True, "low")
    system, _, assistant, result = given["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    assert assistant["reasoning_content"] == "Hm"
    assert list(assistant["tool_calls"][0]["function"]["arguments"]) == ["b", "a"]
    assert (result["name"], result["tool_call_id"]) == ("weather", "c1")


def test_the_template_learns_that_calls_are_forbidden(serve):
    server = serve(told={"chat_template": "{{ tool_choice }}", "replies": [{"echo": True}]})
    options = UNFORMATTED | {"tool_choice": "none"}
    reply = ollama_client(server).chat("told", [user("Hi")], options=options)
    assert reply.message.content == "none"


def test_generates_prompts(client):
    first = client.generate("echo", "a", system="S")
    assert first.response == "[system]S[user]a"
    second = client.generate("echo", "b", system="T", context=first.context)
    assert second.response == "[system]T[user]a[assistant][system]S[user]a[user]b"
    assert client.generate("echo", "a", template="{{ .Prompt }}").response == "a"
    filled = client.generate("coder", "def f(", suffix="):").response
    assert filled == "<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"


def test_an_empty_request_only_loads(client):
    assert client.generate("actor").done_reason == client.chat("actor").done_reason == "load"
    for zero in [0, "0s"]:
        assert client.generate("actor", keep_alive=zero).done_reason == "unload"


def test_old_turns_are_dropped_only_on_request(scripted_server, send):
    def turns(*letters):
        roles = ["user", "assistant"] * len(letters)
        return [{"role": role, "content": c * 30} for role, c in zip(roles, letters, strict=False)]

    system = {"role": "system", "content": "S"}
    fields = {"model": "echo", "messages": [system, *turns(*"abcdefg")]}
    assert post(scripted_server, "/api/chat", fields)[0] == 400
    reply = send("/api/chat", **fields, truncate=True)
    kept = send("/api/chat", model="echo", messages=[system, *turns(*"efg")])
    assert reply["message"] == kept["message"]
    assert reply["prompt_eval_count"] == kept["prompt_eval_count"]


def test_embed(client):
    reply = client.embed("vectors", ["ab", "dddd"])
    assert reply.embeddings[0] == pytest.approx([0, math.sqrt(0.5), math.sqrt(0.5), 0])
    assert (reply.embeddings[1], reply.prompt_eval_count) == ([1, 0, 0, 0], 6)
    assert client.embed("vectors", "ab", dimensions=2).embeddings == [[0, 1]]
    assert client.embeddings("vectors", "ab").embedding == reply.embeddings[0]
    assert client.embed("vectors", "").embeddings == client.embeddings("vectors").embedding == []
    assert client.embed("vectors", "a" * 17).prompt_eval_count == 16
    with pytest.raises(ollama.ResponseError, match="17.*16"):
        client.embed("vectors", "a" * 17, truncate=False)


def test_capabilities(client):
    for model, expected in [
        ("coder", ["completion", "tools", "insert"]),
        ("mirror", ["completion", "tools", "thinking"]),
        ("vectors", ["embedding"]),
    ]:
        assert client.show(model).capabilities == expected


def test_names_may_have_the_latest_tag_in_every_protocol(client, scripted_server, send):
    scripted_server.run("model", "alias", "llama3.2:3b", "actor")
    for name in ["actor:latest", "ACTOR", "llama3.2:3b"]:
        reply = client.generate(name, "Hi")
        assert (reply.model, reply.response) == (name, "Hello there.")
    listed = {entry.model: entry.digest for entry in client.list().models}
    assert listed["llama3.2:3b"] == listed["actor:latest"] != listed["echo:latest"]
    assert "llama3.2:3b" not in [entry.model for entry in client.ps().models]
    for path in ["/v1/chat/completions", "/v1/messages"]:
        reply = send(path, model="actor:latest", messages=[user("Hi")], max_tokens=1)
        assert reply["model"] == "actor"
    with urllib.request.urlopen(f"{scripted_server.url}/v1/models/actor:latest") as response:
        assert json.load(response)["id"] == "actor"


def test_the_probes(scripted_server):
    def get(path, method="GET"):
        request = urllib.request.Request(scripted_server.url + path, method=method)
        with urllib.request.urlopen(request) as response:
            return response.read()

    assert (get("/"), get("/", "HEAD")) == (b"Ollama is running", b"")
    assert json.loads(get("/api/version")) == {"version": "0.24.0"}


def test_managing_models_names_the_command(client):
    assert client.pull("actor:latest").status == "success"
    assert [part.status for part in client.pull("actor", stream=True)] == ["success"]
    for command, attempt in [
        ("load", lambda: client.pull("absent")),
        ("load", lambda: client.create("new", from_="actor")),
        ("load", lambda: client.push("actor")),
        ("alias", lambda: client.copy("actor", "new")),
        ("unload", lambda: client.delete("actor")),
    ]:
        with pytest.raises(ollama.ResponseError, match=f"`sconce model {command} "):
            attempt()


def test_nulls_and_unknown_fields_change_nothing(send):
    keys = "model system suffix template context raw images format think options keep_alive"
    options = {"num_ctx": 2, "num_gpu": 99, "mirostat": 0, "tfs_z": 1, "stop": None, "seed": -1}
    for fields in [dict.fromkeys(keys.split()), {"options": options, "novel": 1, "format": ""}]:
        assert send("/api/generate", prompt="Hi", **fields)["response"] == "Hello there."


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        ("generate", {"template": "{{ .System }}"}, "template"),
        ("generate", {"suffix": "a"}, "suffix"),
        ("generate", {"raw": True, "system": "a"}, "raw"),
        ("generate", {"context": [1, 2, 3]}, "context"),
        ("generate", {"images": ["!"]}, "images[0]"),
        ("generate", {"format": "yaml"}, "format"),
        ("generate", {"format": UNIQUE_TAGS}, "format"),
        ("generate", {"think": "hard"}, "think"),
        ("generate", {"options": {"num_predict": "a"}}, "num_predict"),
        ("generate", {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ("chat", {"messages": [{"content": "a"}]}, "messages[0].role"),
        ("chat", {"messages": [user([{"type": "image_url"}])]}, "messages[0].content"),
        ("chat", {"messages": [user("a")], "tools": [{}]}, "tools[0].function"),
        ("chat", {"messages": [user("a")], "tools": [UNUSABLE]}, "tools"),
        ("embed", {"input": [1]}, "input"),
    ],
)
def test_what_cannot_be_honoured_is_named(scripted_server, path, fields, named):
    status, _, text = post(scripted_server, f"/api/{path}", {"prompt": "Hi"} | fields)
    assert status == 400
    assert json.loads(text)["error"].startswith(f"`{named}`")
