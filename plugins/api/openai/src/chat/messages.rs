//! Reading `messages`.

use sconce_sdk::{Fields, Message, Object, Part, Result, ToolCall, Value, json};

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
    match message.get("content") {
        Some(Value::String(text)) => parts.push(Part::Text(text.clone())),
        Some(Value::Array(list)) => {
            for (index, part) in list.iter().enumerate() {
                let name = message.name(&format!("content[{index}]"));
                parts.push(Part::Text(text_of(name, part)?.to_owned()));
            }
        }
        Some(_) => return Err(message.error("content", "must be a string or a list of parts")),
        None if role == "assistant" || role == "tool" => {
            parts.extend(
                message
                    .string("refusal")?
                    .map(|text| Part::Text(text.into())),
            );
        }
        None => return Err(message.error("content", "is required")),
    }
    if message.get("audio").is_some() {
        return Err(message.error("audio", "is not supported: send text"));
    }
    for call in message.objects("tool_calls")?.unwrap_or_default() {
        let id = call.string("id")?.unwrap_or_default();
        parts.push(tool_call(id, &call.require("function", Fields::object)?)?);
    }
    if let Some(function) = message.object("function_call")? {
        parts.push(tool_call("", &function)?);
    }

    let mut extra = Object::new();
    for key in ["name", "tool_call_id"] {
        extra.extend(
            message
                .string(key)?
                .map(|value| (key.to_owned(), value.into())),
        );
    }
    Ok(Message {
        role,
        parts,
        extra: Value::Object(extra).to_string(),
    })
}

fn text_of(name: String, part: &Value) -> Result<&str> {
    if let Value::String(text) = part {
        return Ok(text);
    }
    let part = Fields::at(name, part)?;
    match part.require("type", Fields::string)? {
        "text" | "input_text" | "output_text" => part.require("text", Fields::string),
        "refusal" => part.require("refusal", Fields::string),
        kind @ ("image_url" | "input_audio" | "file") => Err(part.error(
            "type",
            &format!("is \"{kind}\", which is not supported: send text"),
        )),
        _ => Err(part.error("type", "must be \"text\"")),
    }
}

fn tool_call(id: &str, function: &Fields) -> Result<Part> {
    let arguments = function.read(
        "arguments",
        "a string of JSON",
        |arguments| match arguments {
            // A call that was cut off, or that the model got wrong, is still valid history.
            Value::String(text) => Some(json::from_client(text.as_bytes(), "").unwrap_or_default()),
            _ => arguments.as_object().cloned(),
        },
    )?;
    Ok(Part::ToolCall(ToolCall {
        id: id.to_owned(),
        name: function.require("name", Fields::string)?.to_owned(),
        arguments: Value::Object(arguments.unwrap_or_default()).to_string(),
        extra: String::new(),
    }))
}

#[cfg(test)]
mod tests {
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
        let image = json!([{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "data:,"}}]);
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
                json!({"role": "user", "content": image}),
                "`messages[0].content[1].type` is \"image_url\", which is not supported: send text",
            ),
        ] {
            assert_eq!(read(message).unwrap_err().message, expected);
        }
    }
}
