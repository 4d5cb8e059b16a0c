//! From items to messages. The reasoning, text and calls of one reply are items of their own, and
//! templates expect them as one message.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use sconce_sdk::{Fields, Message, Object, Part, Result, ToolCall, json};

use super::tools::{CUSTOM_INPUT, Toolbox};
use crate::content;

/// Tells this server's `encrypted_content` from another's.
const CARRIED_PREFIX: &str = "sconce:";

/// What another server's own tools left in a conversation, or what is read elsewhere.
const SKIPPED: [&str; 6] = [
    "additional_tools",
    "configuration_update",
    "image_generation_call",
    "tool_search_call",
    "tool_search_output",
    "web_search_call",
];

pub fn read(instructions: Option<&str>, items: &[Fields]) -> Result<Vec<Message>> {
    let instructions = instructions.filter(|text| !text.is_empty());
    let mut messages = Vec::from_iter(instructions.map(|text| Message::text("system", text)));
    let mut called = HashMap::new();
    for item in items {
        match item.require("type", Fields::string)? {
            "message" => add_message(&mut messages, item)?,
            "reasoning" => {
                let text = reasoning(item)?;
                if !text.is_empty() {
                    add_to_reply(&mut messages, vec![Part::Reasoning(text)]);
                }
            }
            kind @ ("function_call" | "custom_tool_call") => {
                let (id, name) = (
                    item.require("call_id", Fields::string)?,
                    Toolbox::name_of(item)?,
                );
                let call = if kind == "function_call" {
                    content::call(id, &name, item)?
                } else {
                    let input = json!(item.require("input", Fields::string)?);
                    let arguments = Object::from_iter([(CUSTOM_INPUT.to_owned(), input)]);
                    Part::ToolCall(ToolCall::new(id, &name, arguments))
                };
                add_to_reply(&mut messages, vec![call]);
                called.insert(id, name);
            }
            "function_call_output" | "custom_tool_call_output" => {
                let id = item.string("call_id")?;
                let name = id.and_then(|id| called.get(id).cloned());
                let result = Message::new("tool", item.require("output", content::parts)?);
                messages.push(result.with("name", name).with("tool_call_id", id));
            }
            kind if SKIPPED.contains(&kind) => {}
            _ => {
                let fix = "is not supported: send messages, reasoning, calls and their outputs";
                return Err(item.error("type", fix));
            }
        }
    }
    Ok(messages)
}

fn add_message(messages: &mut Vec<Message>, item: &Fields) -> Result<()> {
    let role = item.require("role", Fields::string)?;
    let parts = match role {
        "assistant" => content::parts(item, "content")?.unwrap_or_default(),
        "system" | "developer" | "user" => item.require("content", content::parts)?,
        _ => {
            return Err(item.error(
                "role",
                "must be \"system\", \"developer\", \"user\" or \"assistant\"",
            ));
        }
    };
    let instructs = |role: &str| matches!(role, "system" | "developer");
    let follows_text = messages
        .last()
        .is_some_and(|last| matches!(last.parts.last(), Some(Part::Text(_))));
    match &mut messages[..] {
        // Many templates read only the first message as instructions.
        [first] if instructs(&first.role) && instructs(role) => {
            first.parts.push(Part::Text("\n\n".to_owned()));
            first.parts.extend(parts);
        }
        _ if role == "assistant" && !follows_text => add_to_reply(messages, parts),
        _ => messages.push(Message::new(role, parts)),
    }
    Ok(())
}

fn add_to_reply(messages: &mut Vec<Message>, parts: Vec<Part>) {
    match messages.last_mut() {
        Some(last) if last.role == "assistant" => last.parts.extend(parts),
        _ => messages.push(Message::new("assistant", parts)),
    }
}

/// Thinking as `encrypted_content`, which is all that some clients send back. It hides nothing.
pub fn carried(thinking: &str) -> String {
    format!("{CARRIED_PREFIX}{}", BASE64_STANDARD.encode(thinking))
}

/// The fullest form of an item's thinking.
fn reasoning(item: &Fields) -> Result<String> {
    let joined = |key, joint| -> Result<String> {
        let parts = item.objects(key)?.unwrap_or_default();
        let texts = parts
            .iter()
            .map(|part| part.require("text", Fields::string));
        Ok(texts.collect::<Result<Vec<_>>>()?.join(joint))
    };
    let carried = item.string("encrypted_content")?.and_then(|text| {
        String::from_utf8(
            BASE64_STANDARD
                .decode(text.strip_prefix(CARRIED_PREFIX)?)
                .ok()?,
        )
        .ok()
    });
    match joined("content", "")? {
        text if text.is_empty() => carried.map_or_else(|| joined("summary", "\n\n"), Ok),
        text => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use sconce_sdk::Value;

    use super::*;

    fn messages(instructions: Option<&str>, items: Value) -> Result<Vec<Message>> {
        let body = json!({"input": items});
        let items = Fields::new(body.as_object().unwrap()).require("input", Fields::objects)?;
        read(instructions, &items)
    }

    fn message(role: &str, text: &str) -> Value {
        json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]})
    }

    #[test]
    fn the_items_of_one_reply_are_one_message() {
        let items = json!([
            message("developer", "Rules"),
            message("user", "Go"),
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
            message("assistant", "Sure"),
            {"type": "web_search_call"},
            {"type": "function_call", "call_id": "a", "namespace": "n", "name": "f", "arguments": "{\"x\": 1}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+"},
            {"type": "custom_tool_call_output", "call_id": "b", "output": "ok"},
            message("assistant", "One"),
            message("assistant", "Two"),
        ]);
        let text = |text: &str| Part::Text(text.into());
        let call = |id, name, arguments| {
            Part::ToolCall(ToolCall::new(id, name, json::object(arguments).unwrap()))
        };
        let reply = vec![
            Part::Reasoning("hm".into()),
            text("Sure"),
            call("a", "n__f", r#"{"x":1}"#),
            call("b", "patch", r#"{"input":"+"}"#),
        ];
        let expected = [
            Message::new(
                "system",
                vec![text("Be brief"), text("\n\n"), text("Rules")],
            ),
            Message::text("user", "Go"),
            Message::new("assistant", reply),
            Message::text("tool", "ok")
                .with("name", "patch")
                .with("tool_call_id", "b"),
            Message::text("assistant", "One"),
            Message::text("assistant", "Two"),
        ];
        assert_eq!(messages(Some("Be brief"), items).unwrap(), expected);
    }

    #[test]
    fn thinking_is_read_from_whatever_the_client_kept() {
        let summary = json!([{"type": "summary_text", "text": "short"}]);
        for (encrypted, expected) in [(carried("full é"), "full é"), ("gAAAA".into(), "short")] {
            let item =
                json!({"type": "reasoning", "summary": summary, "encrypted_content": encrypted});
            let read = messages(None, json!([item])).unwrap();
            assert_eq!(read[0].parts, [Part::Reasoning(expected.into())]);
        }
    }

    #[test]
    fn a_bad_item_is_named() {
        for (item, param) in [
            (json!({"type": "compaction"}), "input[0].type"),
            (message("tool", ""), "input[0].role"),
            (
                json!({"type": "function_call_output", "call_id": "a"}),
                "input[0].output",
            ),
        ] {
            assert_eq!(
                messages(None, json!([item])).unwrap_err().detail("param"),
                param
            );
        }
    }
}
