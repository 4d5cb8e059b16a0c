"""Answers `{"question": "..."}` in server-sent events."""

from sconce import Conversation, Finished, Message, Request, Response, Text, inference, route


@route("POST /my-plugin/ask")
def ask(request: Request, response: Response) -> None:
    body = request.json()
    question = Message("user", [Text(body.require("question", str))])
    model = inference.open(body.get("model", str))
    # The rest goes on as options, so `max_tokens` and every sampler's options just work.
    options = body.without("question", "model")
    generation = inference.chat(model, Conversation([question]), options)

    events = response.events()
    for event in generation:
        match event:
            case Text(text):
                events.send({"text": text})
            case Finished(reason):
                events.send({"reason": reason}, "done")
