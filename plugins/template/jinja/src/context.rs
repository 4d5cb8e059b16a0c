//! A conversation in the form that transformers gives a template.

use sconce_sdk::{Conversation, Error, Fields, Message, Object, Part, Result, Value, json};

use crate::environment::FUNCTIONS;

/// The roles that every protocol has.
pub const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// The variables that come from the client. `has_developer` is whether the template has that role.
pub fn build(conversation: Conversation, has_developer: bool) -> Result<Object> {
    let given = json::object(&conversation.variables)?;
    let given = Fields::new(&given);
    let continues = given.boolean("continue_final_message")?.unwrap_or(false);
    let prompts = given
        .boolean("add_generation_prompt")?
        .unwrap_or(!continues);
    if continues && prompts {
        return Err(given.error(
            "continue_final_message",
            "needs `add_generation_prompt` to be false",
        ));
    }

    let mut context = Object::from_iter([("documents".to_owned(), Value::Null)]);
    let variables = given
        .entries()
        .filter(|(name, _)| !FUNCTIONS.contains(&name.as_str()));
    context.extend(variables.map(|(name, value)| (name.clone(), value.clone())));

    let messages = conversation
        .messages
        .into_iter()
        .map(|one| message(one, has_developer));
    let tool = |tool: &String| Ok(json!({"type": "function", "function": json::object(tool)?}));
    let tools = conversation
        .tools
        .iter()
        .map(tool)
        .collect::<Result<Vec<_>>>()?;
    context.insert("messages".into(), messages.collect::<Result<_>>()?);
    context.insert(
        "tools".into(),
        if tools.is_empty() {
            Value::Null
        } else {
            tools.into()
        },
    );
    context.insert("add_generation_prompt".into(), prompts.into());
    Ok(context)
}

/// The messages of a context that [`build`] made.
pub fn messages(context: &mut Object) -> &mut Vec<Value> {
    let messages = context.get_mut("messages").and_then(Value::as_array_mut);
    messages.expect("every context has a list of messages")
}

/// A message's content, while it is one string.
pub fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

/// Adds to a message's content, after `separator` if both sides have something.
pub fn append(message: &mut Value, separator: &str, more: &str) {
    if let Value::String(content) = &mut message["content"] {
        if !content.is_empty() && !more.is_empty() {
            *content += separator;
        }
        *content += more;
    }
}

/// A message with nothing but text.
pub fn said(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

/// Whether a message has the instructions of whoever made the application.
pub fn is_system(message: &Value) -> bool {
    message["role"] == "system" || message["role"] == "developer"
}

fn message(message: Message, has_developer: bool) -> Result<Value> {
    // Content is a string: most templates fail on a list, or on none. Images cut it into several,
    // which `images::join` puts together.
    let mut before_images = Vec::new();
    let (mut content, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
    for part in message.parts {
        match part {
            Part::Text(text) => content += &text,
            Part::Reasoning(text) => reasoning += &text,
            Part::ToolCall(call) => {
                let mut written = Object::new();
                if !call.id.is_empty() {
                    written.insert("id".into(), call.id.into());
                }
                let function =
                    json!({"name": call.name, "arguments": json::object(&call.arguments)?});
                written.insert("type".into(), "function".into());
                written.insert("function".into(), function);
                calls.push(written);
            }
            Part::Media(_) => before_images.push(std::mem::take(&mut content)),
            Part::Other(_) => {
                return Err(Error::invalid(
                    "the jinja template plugin takes only text and images",
                ));
            }
        }
    }

    let role = if message.role == "developer" && !has_developer {
        "system".into()
    } else {
        message.role
    };
    let content: Value = if before_images.is_empty() {
        content.into()
    } else {
        before_images.into_iter().chain([content]).collect()
    };
    let mut written =
        Object::from_iter([("role".into(), role.into()), ("content".into(), content)]);
    if !reasoning.is_empty() {
        // transformers offers both names.
        written.insert("thinking".into(), reasoning.as_str().into());
        written.insert("reasoning_content".into(), reasoning.into());
    }
    if !calls.is_empty() {
        written.insert("tool_calls".into(), calls.into());
    }
    for (key, value) in json::object(&message.extra)? {
        if !value.is_null() {
            written.entry(key).or_insert(value);
        }
    }
    Ok(written.into())
}

/// Hands `visit` every string and key in a value.
pub fn each_string(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(list) => list.iter().for_each(|item| each_string(item, visit)),
        Value::Object(object) => object.iter().for_each(|(key, item)| {
            visit(key);
            each_string(item, visit);
        }),
        _ => {}
    }
}

/// A value as a template takes it, with every string and key passed through `convert`.
pub fn to_jinja(value: &Value, convert: &dyn Fn(&str) -> minijinja::Value) -> minijinja::Value {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => signed.into(),
            (_, Some(unsigned)) => unsigned.into(),
            _ => number.as_f64().into(),
        },
        Value::String(text) => convert(text),
        Value::Array(list) => list.iter().map(|item| to_jinja(item, convert)).collect(),
        Value::Object(object) => minijinja::Value::from_pairs(
            object
                .iter()
                .map(|(key, item)| (convert(key), to_jinja(item, convert))),
        ),
    }
}
