"""Reads a `GenerateContentRequest` as a conversation and options."""

import json
import re
from collections.abc import Iterator
from typing import Any

from proto import Proto, json_schema
from sconce import Conversation, Message, Model, Part, Reasoning, Text, ToolCall, inference

Json = dict[str, Any]

# The contract's name for each field of `generationConfig` that is an option.
OPTIONS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "maxOutputTokens": "max_tokens",
    "stopSequences": "stop",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
    "seed": "seed",
}

# The rest of Google's fields that are read here. Any other goes on as an option.
READ_HERE = [
    "candidateCount",
    "logprobs",
    "responseJsonSchema",
    "responseLogprobs",
    "responseMimeType",
    "responseModalities",
    "responseSchema",
    "thinkingConfig",
]

ROLES = {"user": "user", "function": "user", "tool": "user", "model": "assistant"}
CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}


def read_question(model: Model, body: Proto) -> tuple[Conversation, Json]:
    if "cachedContent" in body:
        raise body.error("cachedContent", "is not supported; prefixes are cached without it")
    conversation = Conversation([])
    for content in body.objects("contents"):
        for message in messages(content):
            append(conversation.messages, message)
    if not conversation.messages:
        raise body.error("contents", "must have at least one part")
    if instructions := body.object("systemInstruction").objects("parts"):
        text = "\n".join(part.require("text", str) for part in instructions)
        conversation.messages.insert(0, Message("system", [Text(text)]))

    config = body.object("generationConfig")
    options = read_options(config)
    read_tools(body, conversation, options)
    read_thinking(config.object("thinkingConfig"), model, conversation, options)
    return conversation, options


def append(history: list[Message], message: Message) -> None:
    """Google's clients keep each chunk of a streamed reply as a content of its own."""
    if history and history[-1].role == message.role == "assistant":
        history[-1].parts += message.parts
    else:
        history.append(message)


def messages(content: Proto) -> Iterator[Message]:
    """Each function's result is a message of its own, before what else the user says."""
    role = ROLES.get((content.get("role", str) or "user").lower())
    if not role:
        raise content.error("role", "must be `user` or `model`")
    parts: list[Part] = []
    for part in content.objects("parts"):
        if "functionResponse" in part:
            yield function_result(part.object("functionResponse"))
        elif said := read_part(part):
            parts.append(said)
    if parts:
        yield Message(role, parts)


def read_part(part: Proto) -> Part | None:
    if (text := part.get("text", str)) is not None:
        return Reasoning(text) if part.get("thought", bool) else Text(text)
    if "inlineData" in part:
        return inference.attach(part.object("inlineData").data("data"))
    if "fileData" in part:
        return inference.attach_url(part.object("fileData").require("fileUri", str))
    if "functionCall" in part:
        call = part.object("functionCall")
        arguments = json.dumps(call.get("args", dict) or {}, ensure_ascii=False)
        return ToolCall(call.require("name", str), arguments, call.get("id", str) or "")
    if unknown := part.without("thought", "thoughtSignature"):
        raise part.error(min(unknown)[:64], "is not supported")
    return None


def function_result(result: Proto) -> Message:
    text = json.dumps(result.require("response", dict), ensure_ascii=False)
    extra = {"name": result.require("name", str)}
    if id := result.get("id", str):
        extra["tool_call_id"] = id
    return Message("tool", [Text(text)], extra)


def read_options(config: Proto) -> Json:
    if config.get("responseLogprobs", bool):
        raise config.error("responseLogprobs", "is not supported")
    if {name.upper() for name in config.strings("responseModalities")} - {"TEXT"}:
        raise config.error("responseModalities", "may have only `TEXT`")
    options = config.without(*OPTIONS, *READ_HERE)
    options |= {ours: config.values[theirs] for theirs, ours in OPTIONS.items() if theirs in config}
    if "topK" in config:
        # Google's Python client writes it as 40.0.
        options["top_k"] = config.require("topK", int)

    schema = schema_in(config, "responseSchema", "responseJsonSchema")
    match config.get("responseMimeType", str) or "text/plain":
        case "application/json":
            options["constraint"] = {"json_schema": schema or {}}
        case "text/x.enum" if schema and isinstance(schema.get("enum"), list):
            options["constraint"] = {"regex": "|".join(re.escape(str(x)) for x in schema["enum"])}
        case "text/plain" if schema is None:
            pass
        case _:
            allowed = (
                "`application/json`, `text/x.enum` with an enum, or `text/plain` with no schema"
            )
            raise config.error("responseMimeType", f"must be {allowed}")
    return options


def schema_in(holder: Proto, googles: str, standard: str) -> Json | None:
    return json_schema(holder.object(googles)) if googles in holder else holder.get(standard, dict)


def read_tools(body: Proto, conversation: Conversation, options: Json) -> None:
    calling = body.object("toolConfig").object("functionCallingConfig")
    allowed = set(calling.strings("allowedFunctionNames"))
    for tool in body.objects("tools"):
        if googles_own := tool.without("functionDeclarations"):
            raise tool.error(min(googles_own)[:64], "is not supported; declare functions instead")
        for function in tool.objects("functionDeclarations"):
            declared: Json = {"name": function.require("name", str)}
            if description := function.get("description", str):
                declared["description"] = description
            parameters = schema_in(function, "parameters", "parametersJsonSchema")
            declared["parameters"] = parameters or {"type": "object", "properties": {}}
            if not allowed or declared["name"] in allowed:
                conversation.tools.append(declared)

    mode = (calling.get("mode", str) or "").upper().removeprefix("MODE_UNSPECIFIED")
    if not mode:
        return
    if mode not in CHOICES:
        raise calling.error("mode", f"must be one of {', '.join(CHOICES)}")
    options["tool_choice"] = CHOICES[mode]
    if mode == "ANY":
        options["required_options"] = ["tool_choice"]
    if mode == "NONE":
        conversation.variables["tool_choice"] = "none"


def read_thinking(thinking: Proto, model: Model, conversation: Conversation, options: Json) -> None:
    level = (thinking.get("thinkingLevel", str) or "").lower().replace("minimal", "low")
    if level in ("low", "medium", "high"):
        conversation.variables["reasoning_effort"] = level
    # -1 leaves the length to the model.
    budget = thinking.get("thinkingBudget", int, within=(-1, 2**31 - 1))
    if budget is None:
        return
    conversation.variables["enable_thinking"] = budget != 0
    if budget > 0 or (budget == 0 and "enable_thinking" not in (model.chat_template() or "")):
        options["thinking_budget"] = budget
