//! Reshaping a conversation that every protocol allows, but that a template refuses.

use std::mem::take;

use sconce_sdk::{Object, Value, json};

use crate::context::{append, content, is_system, messages, said};

/// From the least change to the most. Each builds on those before it, and returns whether it found
/// anything to change.
pub const REPAIRS: [fn(&mut Object) -> bool; 5] = [
    complete_tools,
    single_types,
    gather_system,
    alternate,
    fold_system,
];

/// Whether a prompt has the conversation's instructions. Many templates drop a second system
/// message without a word, and some drop every one, with the tools that were written into it.
pub fn shows_system(prompt: &str, context: &mut Object, is_taught: bool) -> bool {
    let messages = messages(context);
    let last = messages.iter().skip(1).rfind(|message| is_system(message));
    let first = messages
        .first()
        .filter(|first| is_system(first) && (is_taught || last.is_some()));
    let is_shown =
        |message| prompt.contains(content(message).trim().lines().last().unwrap_or_default());
    first.into_iter().chain(last).all(is_shown)
}

/// Some templates count on a description and parameters.
fn complete_tools(context: &mut Object) -> bool {
    let tools = context.get_mut("tools").and_then(Value::as_array_mut);
    let mut has_changed = false;
    let mut fill = |value: &mut Value, default: Value| {
        if value.is_null() {
            (*value, has_changed) = (default, true);
        }
    };
    for tool in tools.into_iter().flatten() {
        let function = &mut tool["function"];
        fill(&mut function["description"], "".into());
        fill(&mut function["parameters"], json!({"type": "object"}));
        if function["parameters"].is_object() {
            fill(&mut function["parameters"]["properties"], json!({}));
        }
    }
    has_changed
}

/// Hermes 3's template never ends on a list of types, as in `["string", "null"]`.
fn single_types(context: &mut Object) -> bool {
    let tools = context.get_mut("tools").and_then(Value::as_array_mut);
    let properties = (tools.into_iter().flatten()).filter_map(|tool| {
        tool.pointer_mut("/function/parameters/properties")?
            .as_object_mut()
    });
    let mut has_changed = false;
    for types in properties
        .flatten()
        .filter_map(|(_, schema)| schema.get_mut("type"))
    {
        if let Some(first) = types
            .as_array()
            .and_then(|list| list.iter().find(|name| *name != "null"))
        {
            (*types, has_changed) = (first.clone(), true);
        }
    }
    has_changed
}

/// Joins the system messages at the start. Later ones become a user's, and stay in their place.
fn gather_system(context: &mut Object) -> bool {
    let messages = messages(context);
    let has_more = messages.iter().skip(1).any(is_system);
    for mut message in take(messages) {
        match &mut messages[..] {
            [first] if is_system(first) && is_system(&message) => {
                append(first, "\n\n", content(&message));
                continue;
            }
            [_, ..] if is_system(&message) => message["role"] = "user".into(),
            _ => {}
        }
        messages.push(message);
    }
    has_more
}

/// Has user and assistant take turns, by joining neighbours and by adding empty turns.
fn alternate(context: &mut Object) -> bool {
    let messages = messages(context);
    let mut has_changed = false;
    for mut message in take(messages) {
        let role = message["role"].as_str().unwrap_or_default().to_owned();
        let last = messages.last().filter(|last| !is_system(last));
        let is_plain = last.is_some_and(|last| last.get("tool_calls").is_none());
        match (last.and_then(|last| last["role"].as_str()), role.as_str()) {
            (None, "assistant") => messages.push(said("user", "")),
            (Some("tool"), "user") => messages.push(said("assistant", "")),
            (Some("user"), "user") | (Some("assistant"), "assistant") if is_plain => {
                let mut earlier = messages.pop().unwrap_or_default();
                append(&mut earlier, "\n\n", content(&message));
                message["content"] = earlier["content"].take();
            }
            _ => {
                messages.push(message);
                continue;
            }
        }
        messages.push(message);
        has_changed = true;
    }
    has_changed
}

/// Puts the system message at the start of the user's first.
fn fold_system(context: &mut Object) -> bool {
    let messages = messages(context);
    if !messages.first().is_some_and(is_system) {
        return false;
    }
    if messages.get(1).is_some_and(|next| next["role"] == "user") {
        let user = messages.remove(1);
        append(&mut messages[0], "\n\n", content(&user));
    }
    messages[0]["role"] = "user".into();
    true
}
