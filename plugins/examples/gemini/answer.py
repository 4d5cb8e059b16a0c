"""Writes generations as `GenerateContentResponse`s."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from proto import Proto
from question import OPTIONS, read_question
from sconce import (
    Arguments,
    Error,
    Event,
    Fields,
    Finished,
    Model,
    Reasoning,
    Text,
    ToolCall,
    context,
    inference,
)

Json = dict[str, Any]

MAX_CANDIDATES = 8
REASONS = {"end": "STOP", "stop": "STOP", "length": "MAX_TOKENS"}


class Answer:
    """The candidates of one request, which run at once."""

    def __init__(self, model: Model, body: Proto) -> None:
        conversation, options = read_question(model, body)
        config = body.object("generationConfig")
        count = config.get("candidateCount", int, within=(1, MAX_CANDIDATES)) or 1
        seed = config.get("seed", int)
        shows_thoughts = bool(config.object("thinkingConfig").get("includeThoughts", bool))

        self.names = {"modelVersion": model.description["name"], "responseId": context.request_id()}
        self.candidates = [Candidate(index, shows_thoughts) for index in range(count)]
        self.generations = []
        for index in range(count):
            own = options if seed is None else {**options, "seed": seed + index}
            try:
                self.generations.append(inference.chat(model, conversation, own))
            except Error as error:
                for theirs, ours in OPTIONS.items():
                    if error.extra.get("param") == ours:
                        error.message = error.message.replace(f"`{ours}`", f"`{theirs}`", 1)
                raise

    def chunks(self) -> Iterator[Json]:
        """The last one has the usage."""
        for index, event in inference.interleave(self.generations):
            candidate = self.candidates[index]
            if (parts := candidate.take(event)) or candidate.end:
                yield self.response([candidate.showing(parts)])

    def whole(self) -> Json:
        parts: list[list[Json]] = [[] for _ in self.candidates]
        for index, event in inference.interleave(self.generations):
            parts[index] += self.candidates[index].take(event)
        return self.response([one.showing(joined(parts[one.index])) for one in self.candidates])

    def response(self, candidates: list[Json]) -> Json:
        response = {"candidates": candidates, **self.names}
        ends = [candidate.end for candidate in self.candidates if candidate.end]
        if len(ends) == len(self.candidates):
            prompt, output = ends[0].prompt_tokens, sum(end.output_tokens for end in ends)
            usage = {"promptTokenCount": prompt, "candidatesTokenCount": output}
            if cached := ends[0].cached_tokens:
                usage["cachedContentTokenCount"] = cached
            response["usageMetadata"] = {**usage, "totalTokenCount": prompt + output}
        return response


class Candidate:
    """Turns one generation's events into parts. A call is one part, so it waits for its end."""

    def __init__(self, index: int, shows_thoughts: bool) -> None:
        self.index, self.shows_thoughts = index, shows_thoughts
        self.call: ToolCall | None = None
        self.arguments: list[str] = []
        self.held: list[Json] = []
        self.has_bad_call = False
        self.end: Finished | None = None

    def take(self, event: Event) -> list[Json]:
        match event:
            case Text(text) if text:
                return self.after_call({"text": text})
            case Reasoning(text) if text and self.shows_thoughts:
                return self.after_call({"text": text, "thought": True})
            case ToolCall():
                parts = self.close_call()
                self.call, self.arguments = event, [event.arguments]
                return parts
            case Arguments(text):
                self.arguments.append(text)
            case Finished():
                self.end = event
                return self.close_call()
        return []

    def after_call(self, part: Json) -> list[Json]:
        """More arguments may still come, so what follows a call waits with it."""
        if not self.call:
            return [part]
        self.held.append(part)
        return []

    def close_call(self) -> list[Json]:
        held, self.held = self.held, []
        if not self.call:
            return []
        arguments = "".join(self.arguments).strip()
        if not arguments and not (self.end and self.end.reason == "length"):
            arguments = "{}"
        try:
            call = {"name": self.call.name, "args": Fields.parse(arguments).values}
        except Error:
            self.has_bad_call = True
            return held
        return [{"functionCall": {**call, "id": self.call.id} if self.call.id else call}, *held]

    def showing(self, parts: list[Json]) -> Json:
        # Google's clients leave a turn out of a chat's history if any chunk of it has no parts.
        content = {"role": "model", "parts": parts or [{"text": ""}]}
        candidate: Json = {"content": content, "index": self.index}
        if self.end:
            reason = REASONS.get(self.end.reason, "OTHER")
            is_malformed = self.has_bad_call and reason == "STOP"
            candidate["finishReason"] = "MALFORMED_FUNCTION_CALL" if is_malformed else reason
        return candidate


def joined(parts: list[Json]) -> list[Json]:
    """Makes one part of each run of text, and of each run of thoughts."""
    whole: list[Json] = []
    for keys, run in groupby(parts, key=tuple):
        same = list(run)
        whole += [{**same[0], "text": "".join(p["text"] for p in same)}] if "text" in keys else same
    return whole
