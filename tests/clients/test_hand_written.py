"""The five plugins that stand in for hand-written servers, each on a port of its own."""

import base64
import json
import time
import uuid
from pathlib import Path
from typing import Literal

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel

FIXTURES = Path(__file__).parent.parent / "fixtures"
PLUGINS = ["prompt-queue", "gpt4all", "chatglm", "vision-infer", "simple-chat"]
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
TOSS = {"logits": {"a": 0.1, "b": 0.0}}
RIVALS = {"logits": {"Q": 1.1, "R": 1.0}}
SCRIPT = {
    "chat_template": "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}",
    "images": {"tokens": 4},
    "context_length": 8192,
    "replies": [
        {"when": "echo", "echo": True},
        {"when": "forever", "tokens": ["la"], "repeat": True},
        {"when": "toss", "tokens": [TOSS] * 40},
        {"when": "tail", "tokens": [{"logits": {f"<{n}>": -n / 99 for n in range(30)}}]},
        {"when": "window", "tokens": [RIVALS] * 2 + ["-"] * 9 + [RIVALS] * 2},
        {"when": "break", "tokens": ["So", {"logits": "nan"}]},
        {"when": "euro", "tokens": [" ", {"bytes": [226, 130]}, {"bytes": [172]}, "\n"]},
        {"text": "Hello there, world"},
    ],
}


@pytest.fixture(scope="module")
def server(serve):
    return serve(*(f"--mount={name}=:0" for name in PLUGINS), script=SCRIPT)


@pytest.fixture(scope="module")
def on(server):
    return {name: httpx.Client(base_url=server.port_of(name), timeout=60) for name in PLUGINS}


@pytest.fixture
def configure(server):
    """Changes a plugin's settings until the test ends."""
    changed = []

    def change(name, /, **settings):
        server.run(
            "plugin", "configure", name, *(f"{k}={json.dumps(v)}" for k, v in settings.items())
        )
        changed.append((name, settings))

    yield change
    for name, settings in changed:
        server.run("plugin", "configure", name, *(f"{key}=null" for key in settings))


def user(content):
    return {"role": "user", "content": content}


# What the originals declared, for FastAPI itself to validate.
class Turn(BaseModel):
    role: str
    content: str


class Prompt(BaseModel):
    prompt: str


class Ticket(BaseModel):
    id: str


class Completion(BaseModel):
    model: str
    prompt: str
    max_tokens: int = 7
    temperature: float = 0
    top_p: float = 1.0
    n: int = 1
    stream: bool = False


class Glm(BaseModel):
    messages: list[Turn]
    model: str
    stream: bool
    max_tokens: int


class Generation(BaseModel):
    max_new_tokens: int = 128
    temperature: float = 0.0
    top_p: float = 1.0
    do_sample: bool = False


class Infer(BaseModel):
    prompt: str
    generation: Generation = Generation()
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = "auto"
    warmup_runs: int = 1
    measure_token_times: bool = False


class Chat(BaseModel):
    messages: list[Turn]
    model: str = "jirack"
    temperature: float = 0.7
    top_p: float = 0.9
    max_tokens: int = 512


ROUTES = [
    ("prompt-queue", "/prompt", Prompt),
    ("prompt-queue", "/prompt-result", Ticket),
    ("gpt4all", "/completions", Completion),
    ("chatglm", "/chat/completions", Glm),
    ("vision-infer", "/infer", Infer),
    ("simple-chat", "/v1/chat/completions", Chat),
]
VALUES = [7, 1, 7.0, 7.5, True, "7", " 7 ", "7.0", "7.5", "1e2", "1_0", "_1", "", "YES", "off", "x"]
VALUES += [[], {}, [1, {}, {"role": 1, "content": "a"}], {"top_p": "x", "do_sample": 2}]


@pytest.mark.parametrize("plugin, path, model", ROUTES)
def test_bodies_are_refused_exactly_as_fastapi_refuses_them(on, plugin, path, model):
    app = FastAPI()

    @app.post("/")
    def accept(body: model):
        return {}

    original = TestClient(app)
    # The first field is always missing or wrong, so that nothing is generated.
    first, *others = model.model_fields
    bodies = [{}, [1], "text", {first: None}, {first: [1, {}], "unknown": 1}]
    bodies += [{key: value} for key in others for value in VALUES]
    bodies.append({key: {} for key in model.model_fields})
    for raw in ["", *map(json.dumps, bodies)]:
        expected = original.post("/", content=raw, headers={"content-type": "application/json"})
        for slash in ["", "/"]:
            found = on[plugin].post(path + slash, content=raw)
            assert (found.status_code, found.json()) == (422, expected.json()), raw

    for raw in ["{", '{"é":\n }']:
        expected = original.post("/", content=raw, headers={"content-type": "application/json"})
        [found] = on[plugin].post(path, content=raw).json()["detail"]
        assert found | {"ctx": None} == expected.json()["detail"][0] | {"ctx": None}
    for method, where in [("PUT", "/"), ("GET", "/nowhere")]:
        expected = original.request(method, where)
        found = on[plugin].request(method, path if where == "/" else where)
        assert (found.status_code, found.json()) == (expected.status_code, expected.json())


def test_they_are_off_until_mounted(real_server):
    for path in ["/prompt/", "/completions/", "/chat/completions", "/infer"]:
        assert httpx.post(real_server.url + path, json={}).status_code == 404


def result(queue, prompt):
    ticket = queue.post("/prompt/", json={"prompt": prompt}).json()
    assert ticket == {"id": ticket["id"], "status": "queued"} and len(ticket["id"]) == 32
    pending = {"id": ticket["id"], "status": "pending"}
    for _ in range(3000):
        if (found := queue.post("/prompt-result/", json=ticket).json()) != pending:
            assert queue.post("/prompt-result", json=ticket).json() == pending
            assert found.pop("id") == ticket["id"]
            return found
        time.sleep(0.02)
    pytest.fail("the job never ended")


def test_the_queue_hands_out_a_pipeline_s_output_once(on):
    queue = on["prompt-queue"]
    assert queue.get("/").json() == {"status": "ok"}
    chat = [user("Hi"), {"role": "assistant", "content": "Hello there, world"}]
    assert result(queue, "Hi") == {"status": "processed", "output": [{"generated_text": chat}]}
    for unknown in ["1712345678.9", "", "\0", "x" * 999]:
        found = queue.post("/prompt-result/", json={"id": unknown}).json()
        assert found == {"id": unknown, "status": "pending"}
    failed = result(queue, "x" * 9000)
    assert failed["status"] == "failed" and "8192" in failed["error"]


def test_the_queue_follows_the_model_s_generation_config(serve, on):
    def reply(queue, prompt):
        return result(queue, prompt)["output"][0]["generated_text"][1]["content"]

    assert reply(on["prompt-queue"], "forever") == "la" * 256
    assert set(reply(on["prompt-queue"], "toss")) == {"a", "b"}
    config = {"max_length": len("[user:toss]") + 30, "do_sample": False}
    other = serve("--mount=prompt-queue=/q", script=SCRIPT | {"generation_config": config})
    assert reply(httpx.Client(base_url=f"{other.url}/q"), "toss") == "a" * 30


def complete(on, prompt, **fields):
    return on["gpt4all"].post("/completions/", json={"model": "any", "prompt": prompt, **fields})


def test_gpt4all_completes_with_no_template(on):
    found = complete(on, "forever").json()
    assert uuid.UUID(found.pop("id")).version == 4
    assert abs(found.pop("created") - time.time()) < 600
    assert found == {
        "object": "text_completion",
        "model": "any",
        "choices": [{"text": "la" * 7, "index": 0, "logprobs": -1.0, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 7, "total_tokens": 14},
    }
    found = complete(on, "echo <|end|>", max_tokens="99", n=2.0, temperature=None).json()
    assert [(c["index"], c["text"]) for c in found["choices"]] == list(
        enumerate(["echo <|end|>"] * 2)
    )
    assert found["usage"]["prompt_tokens"] == 12
    assert complete(on, "a", n=0).json() == {"detail": "`n` must be from 1 to 128"}


def test_gpt4all_samples_with_its_own_top_k_and_penalty(on):
    choices = complete(on, "tail", temperature=5, n=128).json()["choices"]
    assert (
        12 < len({c["text"] for c in choices}) and max(int(c["text"][1:-1]) for c in choices) < 20
    )
    # `Q` leads by less than the penalty, so it comes back only when it has left the last ten tokens.
    assert (
        complete(on, "window", max_tokens=13).json()["choices"][0]["text"] == "QR" + "-" * 9 + "QR"
    )


def test_gpt4all_streams_one_event_a_token_and_no_done(on):
    reply = complete(on, "Hi", stream=True)
    assert reply.headers["content-type"].startswith("text/event-stream")
    *events, rest = reply.text.split("\n\n")
    events = [json.loads(event.removeprefix("data: ")) for event in events]
    assert rest == "" and len({event["id"] for event in events}) == 1
    assert [set(event) for event in events] == [{"id", "object", "created", "model", "choices"}] * 3
    assert [event["choices"] for event in events] == [
        [{"text": text, "index": 0, "logprobs": -1.0, "finish_reason": ""}]
        for text in ["Hello", " there,", " world"]
    ]
    assert complete(on, "Hi", stream=True, n=2).text.count('"index":1') == 3
    assert '"detail"' in complete(on, "break", stream=True).text


def glm(messages, **fields):
    return {
        "messages": messages,
        "model": "chatglm-6b-int4",
        "stream": True,
        "max_tokens": 9,
    } | fields


def last_response(on, body):
    text = on["chatglm"].post("/chat/completions", json=body).text
    return json.loads(text.split("\r\n\r\n")[-3].removeprefix("data: "))["response"]


def test_chatglm_streams_all_the_text_so_far(on):
    assert on["chatglm"].get("/").json() == {"Hello": "World!"}
    reply = on["chatglm"].post("/chat/completions", json=glm([user("Hi")]))
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.text == (
        'data: {"response": "Hello"}\r\n\r\n'
        'data: {"response": "Hello there,"}\r\n\r\n'
        'data: {"response": "Hello there, world"}\r\n\r\n'
        "data: [DONE]\r\n\r\n"
    )


def test_chatglm_refuses_in_its_own_words(on, configure):
    for body, detail in [
        (glm([user("Hi")], stream=False), "Not Implemented"),
        (glm([user("Hi")], model="other"), "Not Implemented"),
        (glm([user("Hi"), {"role": "assistant", "content": "Yes"}]), "No Question Found"),
        (glm([]), "No Question Found"),
    ]:
        reply = on["chatglm"].post("/chat/completions", json=body)
        assert (reply.status_code, reply.json()) == (400, {"detail": detail})
    configure("chatglm", name="other")
    assert last_response(on, glm([user("Hi")], model="other")) == "Hello there, world"


def test_chatglm_s_history_is_pairs(on):
    roles = ["system", "user", "user", "assistant", "tool", "system", "user"]
    messages = [
        {"role": role, "content": text}
        for role, text in zip(roles, [*"123456", "echo"], strict=True)
    ]
    assert last_response(on, glm(messages)) == (
        "[user:][assistant:1][user:3][assistant:4][user:3][assistant:6][user:echo]"
    )


def test_chatglm_bounds_prompt_and_reply_together(on):
    question = [user("forever".ljust(2040 - len("[user:]")))]
    assert last_response(on, glm(question)) == "la" * 8
    assert last_response(on, glm(question, max_tokens=2050)) == "la" * 10
    refused = on["chatglm"].post("/chat/completions", json=glm([user("x" * 2048)]))
    assert refused.status_code == 400 and "2048" in refused.json()["detail"]


def test_chatglm_stops_when_its_client_leaves(serve):
    server = serve("--mount=chatglm=/glm", script=SCRIPT | {"step_ms": 50})
    body = glm([user("forever")], max_tokens=8000)
    with httpx.stream("POST", f"{server.url}/glm/chat/completions", json=body) as reply:
        assert next(reply.iter_lines()) == 'data: {"response": "la"}'
    deadline = time.monotonic() + 60
    while httpx.get(f"{server.url}/ready").json()["models"][0]["stats"]["running"]:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("plugin", PLUGINS)
def test_cors_is_open_where_it_was(on, plugin):
    headers = {"origin": "https://a.test", "access-control-request-method": "POST"}
    path = next(path for name, path, _ in ROUTES if name == plugin)
    reply = on[plugin].options(path, headers=headers)
    allowed = [
        reply.headers.get(f"access-control-allow-{name}") for name in ["origin", "credentials"]
    ]
    is_open = plugin in ["chatglm", "simple-chat"]
    assert allowed == (["https://a.test", "true"] if is_open else [None, None])


def infer(on, prompt, **fields):
    image = base64.b64encode(PIXEL).decode()
    return (
        on["vision-infer"].post("/infer", json={"prompt": prompt, "image": image} | fields).json()
    )


def test_vision_takes_the_image_from_the_body_or_a_granted_file(on, server, tmp_path: Path):
    assert infer(on, "Hi", dtype="float16")["output_text"] == "Hello there, world"
    url = "data:image/png;base64," + base64.b64encode(PIXEL).decode()
    assert set(infer(on, "Hi", image=url)) == {"output_text", "dtype"}
    assert "base64" in infer(on, "Hi", image="!")["detail"]
    assert "files=images" in infer(on, "Hi", image=None)["detail"]
    server.run("plugin", "grant", "vision-infer", f"files=images:{tmp_path}")
    assert "detail" in infer(on, "Hi", image=None)
    (tmp_path / "image.jpg").write_bytes(PIXEL)
    assert infer(on, "Hi", image=None)["output_text"] == "Hello there, world"


def test_vision_honours_only_what_a_client_sends(on):
    def text(prompt, **generation):
        return infer(on, prompt, generation=generation)["output_text"]

    assert text("forever") == "la" * 1024
    assert text("forever", max_new_tokens=3) == "la" * 3
    assert text("toss", temperature=1) == "a" * 40
    assert set(text("toss", temperature=1, do_sample=True)) == {"a", "b"}
    assert text("toss", temperature=1, do_sample=True, top_p=0.1) == "a" * 40


def test_vision_times_tokens_after_a_capped_warm_up(on, server):
    def generations():
        return sum(row["generations"] for row in json.loads(server.run("usage", "--json"))["usage"])

    for fields, runs in [({}, 1), ({"warmup_runs": 0}, 0), ({"warmup_runs": 99}, 3)]:
        before = generations()
        found = infer(on, "Hi", measure_token_times=True, **fields)
        assert (found["warmup_runs"], generations() - before) == (runs, runs + 1)
        assert len(found["token_times_ms"]) == 3
        assert found["first_token_ms"] == found["token_times_ms"][0]
    before = generations()
    infer(on, "Hi", warmup_runs=3)
    assert generations() == before + 1


def chat(on, *contents, **fields):
    body = {"messages": [user(content) for content in contents], **fields}
    return on["simple-chat"].post("/v1/chat/completions", json=body).json()


def said(completion):
    return completion["choices"][0]["message"]["content"]


def test_simple_chat_answers_with_a_trimmed_completion(on):
    assert on["simple-chat"].get("/health/").json() == {"status": "ok", "model": "script"}
    found = chat(on, "euro")
    assert found.pop("id").startswith("chatcmpl-") and found.pop("created") > 0
    message = {"role": "assistant", "content": "€"}
    assert found == {
        "object": "chat.completion",
        "model": "jirack",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 5, "total_tokens": 16},
    }
    found = chat(on, "forever", model="mine", stream=True)
    assert (found["model"], said(found)) == ("mine", "la" * 512)
    assert found["choices"][0]["finish_reason"] == "length"
    assert set(said(chat(on, "toss"))) == {"a", "b"}
    assert said(chat(on, "toss", temperature=0)) == "a" * 40
    assert "at least one" in chat(on)["detail"]


def test_simple_chat_shows_the_model_the_end_of_the_last_message(on, configure):
    assert said(chat(on, "old", "echo")) == "[user:echo]"
    long = "x" * 2000 + "echo"
    assert said(chat(on, long, max_tokens=2000)) == f"{long}]"[-1024:]
    configure("simple-chat", full_history=True)
    assert said(chat(on, "old", "echo")) == "[user:old][user:echo]"


def test_simple_chat_can_have_a_bare_prompt_and_more_stop_tokens(on, configure):
    configure("simple-chat", prompt_format="<|end|>{content}!?", stop_tokens=[ord("?")])
    found = chat(on, "echo <|end|>")
    assert said(found) == "<|end|>echo <|end|>!"
    assert found["usage"]["prompt_tokens"] == 1 + len("echo <|end|>!?")


def test_chatglm_runs_on_a_tiny_chatglm_6b(serve):
    folder = FIXTURES / "tiny-chatglm"
    server = serve(str(folder), "--mount=chatglm=/glm", "--plugin-config=chatglm.temperature=0")
    messages = [user("the"), {"role": "assistant", "content": "his"}, user("her")]
    found = last_response({"chatglm": httpx.Client(base_url=f"{server.url}/glm")}, glm(messages))
    # The ids are those that the sentencepiece library gives the publisher's prompt.
    ids = json.loads((folder / "prompt.json").read_text())
    body = {"prompt": ids, "temperature": 0, "max_tokens": 2048}
    expected = httpx.post(f"{server.url}/v1/completions", json=body).json()
    assert len(found) > 20 and found.strip() == expected["choices"][0]["text"].strip()


def test_vision_runs_on_a_tiny_minicpm_v(serve):
    server = serve(str(FIXTURES / "tiny-minicpm-v"), "--mount=vision-infer=/v")
    on = {"vision-infer": httpx.Client(base_url=f"{server.url}/v")}
    texts = set()
    for name in ["tall.png", "wide.png"]:
        image = base64.b64encode((FIXTURES / "images" / name).read_bytes()).decode()
        found = infer(on, "What?", image=image, generation={"max_new_tokens": 24})
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        question = user([picture, {"type": "text", "text": "What?"}])
        body = {"messages": [question], "temperature": 0, "max_tokens": 24}
        expected = httpx.post(f"{server.url}/v1/chat/completions", json=body).json()
        assert found == {"output_text": said(expected), "dtype": "float16"}
        texts.add(found["output_text"])
    assert len(texts) == 2
