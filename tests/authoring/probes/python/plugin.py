"""Uses each of the helpers, as probes/js does."""

import random

import inflection
from faults import explode
from sconce import (
    Conversation,
    Error,
    Finished,
    Message,
    Text,
    context,
    files,
    inference,
    jobs,
    key_value,
    outbound,
    route,
)


@route("GET /files/{*path}")
def read_file(request, response):
    path = request.params["path"]
    whole, part = files.read("docs", path).decode(), files.read("docs", path, 1, 2).decode()
    return [
        whole,
        part,
        files.size("docs", path),
        request.query.get("q"),
        request.headers.get("x-a"),
    ]


@route("GET /files/all")
def list_files(request, response):
    return files.entries("docs")


@route("POST /try/{what}")
def attempt(request, response):
    body = request.json()
    match request.params["what"]:
        case "echo":
            return body.values
        case "fields":
            return [one.require("n", int, within=(0, 9)) for one in body.objects("list")]
        case "setting":
            return context.config().get("count", int)
        case "random":
            return random.random()
        case "print":
            print("printed", 1)
            return context.tenant()
        case "modules":
            import late

            return [inflection.pluralize("sconce"), late.WORD]
        case "throw":
            explode()
        case "throw-late":
            response.events().send("a\nb")
            explode()
        case "fail-late":
            response.events().send("a\nb")
            raise Error(409, "late", "too late")
        case "busy":
            response.events()
            raise Error(429, "busy", "wait", retry_after=1.5)
        case "wrong-type":
            inference.open().tokenize([Text(5)])
        case "count":
            key_value.set("gone", "x", ttl_ms=60_000)
            key_value.delete("gone")
            key_value.set("stays", "x", None)
            return [key_value.update_json("n", lambda n: (n or 0) + 1), *key_value.keys()]
        case "fetch":
            reply = outbound.send("POST", body.require("url", str), json={"a": "é"})
            return [reply.status, reply.json().values]
        case "submit":
            jobs.submit({"a": "good", "b": "bad"})
            return True
        case "jobs":
            ended = [job for job in jobs.find() if job.result or job.error]
            return [job.error.code if job.error else job.result.decode() for job in ended]
        case "chats":
            return chats(body)
        case "cancel":
            both = [inference.complete(inference.open(), [Text("Hi")]) for _ in range(2)]
            dropped, ended = None, []
            for index, event in inference.interleave(both):
                dropped = 1 - index if dropped is None else dropped
                both[dropped].cancel()
                if isinstance(event, Finished):
                    ended.append(index == dropped)
            response.json(ended, 200, {"Content-Type": "application/x-own"})
        case "vectors":
            model = inference.open("vectors")
            [(vector, _)] = inference.embed(model, [[Text("a")]])
            return [len(vector), len(inference.rank(model, "a", ["b", "c"]))]
    return None


def chats(body):
    model = inference.open()
    parts = [Text("Hi"), inference.attach_url(body.require("image", str))]
    conversation = Conversation([Message("user", parts)])
    # More than a request may hold at once.
    texts = {inference.complete(model, [Text("Hi")]).text() for _ in range(130)}
    both = [inference.chat(model, conversation, {"max_tokens": n, "logprobs": 1}) for n in (1, 2)]
    kinds = [[], []]
    for index, event in inference.interleave(both):
        kinds[index].append(type(event).__name__.lower())
    return [*texts, kinds, model.detokenize(model.tokenize([Text("é")]))]


def run_job(id, input):
    if input == b"bad":
        raise Error.invalid("a bad job")
    return input.upper()
