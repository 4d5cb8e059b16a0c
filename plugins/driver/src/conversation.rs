//! A conversation from JSON. Any JSON gives one that keeps the contract, since the checks make odd
//! conversations by spoiling sound ones.

use sconce_sdk::{Conversation, Message, Part, Result, ToolCall, Value, inference};

pub fn read(chat: &Value) -> Result<Conversation> {
    let messages = items(&chat["messages"]).map(message);
    Ok(Conversation {
        messages: messages.collect::<Result<_>>()?,
        tools: items(&chat["tools"]).map(object).collect(),
        variables: object(&chat["variables"]),
    })
}

fn message(message: &Value) -> Result<Message> {
    Ok(Message {
        role: text(&message["role"]),
        parts: match &message["content"] {
            Value::String(text) => vec![Part::Text(text.clone())],
            parts => items(parts).map(part).collect::<Result<_>>()?,
        },
        extra: object(&message["extra"]),
    })
}

fn part(part: &Value) -> Result<Part> {
    let entry = part.as_object().and_then(|part| part.iter().next());
    Ok(match entry.map(|(kind, value)| (kind.as_str(), value)) {
        Some(("reasoning", value)) => Part::Reasoning(text(value)),
        Some(("tool_call", call)) => Part::ToolCall(ToolCall {
            id: text(&call["id"]),
            name: text(&call["name"]),
            arguments: object(&call["arguments"]),
            extra: object(&call["extra"]),
        }),
        Some(("image", url)) => Part::Media(inference::attach_base64(&text(url))?),
        Some(("other", value)) if value["type"].is_string() => Part::Other(object(value)),
        _ => Part::Text(text(&part["text"])),
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn object(value: &Value) -> String {
    match value {
        Value::Object(_) => value.to_string(),
        _ => "{}".to_owned(),
    }
}
