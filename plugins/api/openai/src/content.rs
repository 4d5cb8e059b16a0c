//! The parts of a message, which chat completions and responses spell nearly alike.

use sconce_sdk::{Error, Fields, Part, Result, ToolCall, Value, inference, json};

/// Reads a string or a list of parts.
pub fn parts(holder: &Fields, key: &str) -> Result<Option<Vec<Part>>> {
    let listed = |(index, value)| part(holder.name(&format!("{key}[{index}]")), value);
    match holder.get(key) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(vec![Part::Text(text.clone())])),
        Some(Value::Array(list)) => list
            .iter()
            .enumerate()
            .map(listed)
            .collect::<Result<_>>()
            .map(Some),
        Some(_) => Err(holder.error(key, "must be a string or a list of parts")),
    }
}

fn part(name: String, part: &Value) -> Result<Part> {
    if let Value::String(text) = part {
        return Ok(Part::Text(text.clone()));
    }
    let part = Fields::at(name, part)?;
    let text = |key| Ok(Part::Text(part.require(key, Fields::string)?.to_owned()));
    match part.require("type", Fields::string)? {
        "text" | "input_text" | "output_text" => text("text"),
        "refusal" => text("refusal"),
        "image_url" | "input_image" => image(&part),
        _ => Err(part.error("type", "is not supported: send text or an image")),
    }
}

fn image(part: &Fields) -> Result<Part> {
    crate::options::refuse(part, &["file_id"])?;
    let url = part.require("image_url", |part, key| {
        let expected = "a URL, or an object with a `url`";
        part.read(key, expected, |given| {
            given.get("url").unwrap_or(given).as_str()
        })
    })?;
    let name = part.name("image_url");
    let placed = |error: Error| error.about(&name);
    inference::attach_url(url).map(Part::Media).map_err(placed)
}

/// A call in the history, from the object that holds its `arguments`.
pub fn call(id: &str, name: &str, function: &Fields) -> Result<Part> {
    let arguments = function.read("arguments", "a string of JSON", |given| match given {
        // A call that was cut off, or that the model got wrong, is still valid history.
        Value::String(text) => Some(json::from_client(text.as_bytes(), "").unwrap_or_default()),
        _ => given.as_object().cloned(),
    })?;
    Ok(Part::ToolCall(ToolCall::new(
        id,
        name,
        arguments.unwrap_or_default(),
    )))
}
