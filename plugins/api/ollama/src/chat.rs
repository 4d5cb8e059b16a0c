//! `POST /api/chat`.

use sconce_sdk::{
    Conversation, Fields, Message, Part, Response, Result, ToolCall, Value, agents, json,
};

use crate::ask::{self, Ask};
use crate::reply::{Shape, Writer};

pub fn serve(body: &Fields, response: &Response) -> Result<()> {
    let mut ask = Ask::read(body)?;
    let given = body.objects("messages")?.unwrap_or_default();
    if given.is_empty() {
        return Writer::new(&ask, Shape::Chat).send_loaded(body, response);
    }
    let mut messages = agents::steady(given.iter().map(message).collect::<Result<_>>()?);
    messages.pop_if(|last| last.role == "assistant" && last.parts.is_empty());
    let ends_in_text = |last: &Message| matches!(last.parts.last(), Some(Part::Text(_)));
    if (messages.last()).is_some_and(|last| last.role == "assistant" && ends_in_text(last)) {
        (ask.variables.entry("continue_final_message")).or_insert(true.into());
    }

    let mut conversation = Conversation::new(messages);
    for tool in body.objects("tools")?.unwrap_or_default() {
        let function = tool.require("function", Fields::object)?;
        function.require("name", Fields::string)?;
        let definition = Value::Object(function.except(&[]));
        conversation.tools.push(definition.to_string());
    }
    let generation = ask.chat(&mut conversation)?;
    Writer::new(&ask, Shape::Chat).send(&generation, response)
}

fn message(message: &Fields) -> Result<Message> {
    let role = message.require("role", Fields::string)?.trim();
    if role.is_empty() {
        return Err(message.error("role", "must not be empty"));
    }
    let filled = |key| -> Result<_> { Ok(message.string(key)?.filter(|text| !text.is_empty())) };
    let mut parts = Vec::new();
    parts.extend(filled("thinking")?.map(|text: &str| Part::Reasoning(text.into())));
    parts.extend(ask::images(message)?.into_iter().map(Part::Media));
    let content = message.read("content", "a string or a list of text parts", text)?;
    parts.extend(content.filter(|text| !text.is_empty()).map(Part::Text));
    for call in message.objects("tool_calls")?.unwrap_or_default() {
        parts.push(Part::ToolCall(tool_call(&call)?));
    }
    Ok(Message::new(&role.to_lowercase(), parts)
        .with("name", filled("tool_name")?.or(filled("name")?))
        .with("tool_call_id", filled("tool_call_id")?))
}

/// Ollama has only the string. Clients that were first written for OpenAI send the list.
fn text(content: &Value) -> Option<String> {
    fn piece(part: &Value) -> Option<&str> {
        part.as_str().or(part["text"].as_str())
    }
    match content {
        Value::Array(parts) => parts.iter().map(piece).collect(),
        _ => content.as_str().map(str::to_owned),
    }
}

fn tool_call(call: &Fields) -> Result<ToolCall> {
    let function = call.require("function", Fields::object)?;
    let arguments = function.read("arguments", "an object", |arguments| match arguments {
        Value::String(text) => json::from_client(text.as_bytes(), "").ok(),
        _ => arguments.as_object().cloned(),
    })?;
    Ok(ToolCall::new(
        call.string("id")?.unwrap_or_default(),
        function.require("name", Fields::string)?,
        arguments.unwrap_or_default(),
    ))
}
