"""Google's Gemini API, for any model."""

import json
from typing import Any

from answer import Answer
from proto import Proto
from question import read_question
from sconce import Error, EventStream, Request, Response, inference, route

# Google's name for each HTTP status, where it is not that of 400 or 500.
STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


# A model's name may have slashes and colons of its own.
@route("POST /v1/models/{*call}")
@route("POST /v1beta/models/{*call}")
def call_model(request: Request, response: Response) -> object:
    name, _, method = request.params["call"].rpartition(":")
    if method not in ("generateContent", "streamGenerateContent", "countTokens"):
        raise Error(
            404, "not_found", "use :generateContent, :streamGenerateContent or :countTokens"
        )
    model, body = inference.open(name), Proto(request.json().values)
    if method == "countTokens":
        whole = "generateContentRequest"
        conversation, _ = read_question(model, body.object(whole) if whole in body else body)
        return {"totalTokens": len(model.tokenize(inference.render(model, conversation)))}

    answer = Answer(model, body)
    if method == "generateContent":
        return answer.whole()
    if request.query.get("alt") == "sse":
        # Google's clients take a comment for a piece of JSON, so there are no keep-alives.
        events = response.events(lambda error: EventStream.frame(worded(error)), keep_alive_ms=0)
        for chunk in answer.chunks():
            events.send(chunk)
    else:
        response.stream("application/json", lambda error: f",\n{json.dumps(worded(error))}]")
        for index, chunk in enumerate(answer.chunks()):
            response.write((",\n" if index else "[") + json.dumps(chunk))
        response.finish("]")
    return None


@route("GET /v1beta/models")
def list_models(request: Request, response: Response) -> object:
    return {"models": [listed(one) for one in inference.models() if "generate" in one["tasks"]]}


@route("GET /v1beta/models/{*name}")
def get_model(request: Request, response: Response) -> object:
    return listed(inference.open(request.params["name"]).description)


def fail(request: Request, error: Error, response: Response) -> object:
    return worded(error)


def worded(error: Error) -> dict[str, Any]:
    status = STATUSES.get(error.status, "INVALID_ARGUMENT" if error.status < 500 else "INTERNAL")
    return {"error": {"code": error.status, "message": error.message, "status": status}}


def listed(description: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": f"models/{description['name']}",
        "displayName": description["name"],
        "inputTokenLimit": description["context_length"],
        "outputTokenLimit": description["context_length"],
        "supportedGenerationMethods": ["generateContent", "countTokens"],
    }
