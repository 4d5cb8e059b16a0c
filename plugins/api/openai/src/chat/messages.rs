//! Reading `messages`.

use sconce_sdk::{Fields, Message, Part, Result};

use crate::{content, options};

/// The messages of a request's body.
pub fn read(body: &Fields) -> Result<Vec<Message>> {
    let messages = body.require("messages", Fields::objects)?;
    if messages.is_empty() {
        return Err(body.error("messages", "must hold at least one message"));
    }
    messages.iter().map(message).collect()
}

fn message(message: &Fields) -> Result<Message> {
    let given = message.require("role", Fields::string)?;
    let role = match given.trim().to_ascii_lowercase().as_str() {
        "" => return Err(message.error("role", "must not be empty")),
        "function" => "tool".to_owned(),
        known @ ("system" | "developer" | "user" | "assistant" | "tool") => known.to_owned(),
        _ => given.to_owned(),
    };

    let mut parts = Vec::new();
    let reasoning = message.string("reasoning_content")?;
    let reasoning = reasoning.or_else(|| message.get("reasoning")?.as_str());
    parts.extend(
        reasoning
            .filter(|text| !text.is_empty())
            .map(|text| Part::Reasoning(text.into())),
    );
    match content::parts(message, "content")? {
        Some(content) => parts.extend(content),
        None if role == "assistant" || role == "tool" => {
            parts.extend(content::parts(message, "refusal")?.unwrap_or_default());
        }
        None => return Err(message.error("content", "is required")),
    }
    options::refuse(message, &["audio"])?;
    for call in message.objects("tool_calls")?.unwrap_or_default() {
        let id = call.string("id")?.unwrap_or_default();
        parts.push(tool_call(id, &call.require("function", Fields::object)?)?);
    }
    if let Some(function) = message.object("function_call")? {
        parts.push(tool_call("", &function)?);
    }
    Ok(Message::new(&role, parts)
        .with("name", message.string("name")?)
        .with("tool_call_id", message.string("tool_call_id")?))
}

fn tool_call(id: &str, function: &Fields) -> Result<Part> {
    content::call(id, function.require("name", Fields::string)?, function)
}

#[cfg(test)]
mod tests {
    use sconce_sdk::{ToolCall, Value, json};

    use super::*;

    fn read(one: Value) -> Result<Message> {
        message(&Fields::at("messages[0]".into(), &one)?)
    }

    #[test]
    fn content_may_be_parts_in_any_role() {
        for role in [
            "system",
            "developer",
            "user",
            "assistant",
            "tool",
            "ipython",
        ] {
            let content = json!([{"type": "text", "text": "a", "cache_control": {}}, "b"]);
            let message = read(json!({"role": role, "content": content})).unwrap();
            assert_eq!(message.role, role);
            assert_eq!(
                message.parts,
                [Part::Text("a".into()), Part::Text("b".into())]
            );
        }
    }

    #[test]
    fn every_reply_is_valid_history() {
        let call = |arguments| json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}});
        let message = read(json!({
            "role": "assistant", "content": null, "refusal": null, "audio": null, "annotations": [],
            "function_call": null, "reasoning_content": "hm",
            "tool_calls": [call(json!(r#"{"b": 1, "a": "é"}"#)), call(json!(r#"{"b": "cut o"#)), call(json!({"k": 1}))],
        }));
        let call = |arguments: &str| {
            let (id, name, extra) = ("c".into(), "f".into(), String::new());
            Part::ToolCall(ToolCall {
                id,
                name,
                arguments: arguments.into(),
                extra,
            })
        };
        let expected = [
            Part::Reasoning("hm".into()),
            call(r#"{"b":1,"a":"é"}"#),
            call("{}"),
            call(r#"{"k":1}"#),
        ];
        assert_eq!(message.unwrap().parts, expected);
    }

    #[test]
    fn a_result_keeps_its_call() {
        let message =
            read(json!({"role": "Function", "content": "", "name": "f", "tool_call_id": "c"}))
                .unwrap();
        assert_eq!(
            (&*message.role, &*message.extra),
            ("tool", r#"{"name":"f","tool_call_id":"c"}"#)
        );
    }

    #[test]
    fn a_bad_message_is_named() {
        let audio =
            json!([{"type": "text", "text": "a"}, {"type": "input_audio", "input_audio": {}}]);
        for (message, expected) in [
            (
                json!("Hi"),
                "`messages[0]` must be an object, but is a string",
            ),
            (json!({"content": "Hi"}), "`messages[0].role` is required"),
            (json!({"role": "user"}), "`messages[0].content` is required"),
            (
                json!({"role": "user", "content": 1}),
                "`messages[0].content` must be a string or a list of parts",
            ),
            (
                json!({"role": "user", "content": audio}),
                "`messages[0].content[1].type` is not supported: send text or an image",
            ),
        ] {
            assert_eq!(read(message).unwrap_err().message, expected);
        }
    }
}
