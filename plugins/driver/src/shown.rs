//! A prompt and a reply as JSON. Neighbours of one kind are joined, so that a case does not depend
//! on where a plugin happens to cut them.

use sconce_sdk::{Delta, Model, Result, Segment, Value, json};

/// Sets `prompt`, `segments` and `markers`.
pub fn prompt(model: &Model, rendered: Vec<Segment>, found: &mut Value) -> Result<()> {
    let (markers, tokens) = (model.markers(), model.tokenize(&rendered)?);
    let marker = |token| markers.iter().find(|marker| marker.token == token);
    let in_prompt = tokens.iter().copied().filter_map(marker);
    found["markers"] = in_prompt.map(|marker| marker.text.as_str()).collect();
    found["prompt"] = model.detokenize(&tokens)?.into();

    let mut segments = Vec::new();
    for segment in rendered {
        match (segments.last_mut(), segment) {
            (_, Segment::Markup(more) | Segment::Text(more)) if more.is_empty() => {}
            (Some(Segment::Markup(text)), Segment::Markup(more))
            | (Some(Segment::Text(text)), Segment::Text(more)) => *text += &more,
            (_, segment) => segments.push(segment),
        }
    }
    let show = |segment| match segment {
        Segment::Markup(text) => json!({ "markup": text }),
        Segment::Text(text) => json!({ "text": text }),
        Segment::Tokens(tokens) => json!({ "tokens": tokens }),
        Segment::Media(media) => json!({ "media": media }),
    };
    found["segments"] = segments.into_iter().map(show).collect();
    Ok(())
}

/// Adds a delta to those before it. A call takes in its arguments.
pub fn join(deltas: &mut Vec<Delta>, delta: Delta) {
    match (deltas.last_mut(), delta) {
        (_, Delta::Text(more) | Delta::Reasoning(more) | Delta::ToolCallArguments(more))
            if more.is_empty() => {}
        (Some(Delta::Text(text)), Delta::Text(more))
        | (Some(Delta::Reasoning(text)), Delta::Reasoning(more)) => *text += &more,
        (_, Delta::ToolCallArguments(more)) => {
            let mut earlier = deltas.iter_mut().rev();
            match earlier.find(|delta| matches!(delta, Delta::ToolCall(_))) {
                Some(Delta::ToolCall(call)) => call.arguments += &more,
                _ => deltas.push(Delta::ToolCallArguments(more)),
            }
        }
        (_, delta) => deltas.push(delta),
    }
}

/// Sets `deltas`, `text`, `reasoning` and `tool_calls`.
pub fn reply(deltas: &[Delta], found: &mut Value) {
    let parsed = |text: &str| text.parse().unwrap_or_else(|_| Value::from(text));
    let show = |delta: &Delta| match delta {
        Delta::Text(text) => json!({ "text": text }),
        Delta::Marker(marker) => json!({ "marker": marker.text }),
        Delta::Reasoning(text) => json!({ "reasoning": text }),
        Delta::ToolCall(call) => json!({
            "tool_call": { "id": call.id, "name": call.name, "arguments": parsed(&call.arguments) },
        }),
        Delta::ToolCallArguments(text) => json!({ "tool_call_arguments": text }),
        Delta::Other(value) => json!({ "other": parsed(value) }),
    };
    let deltas: Vec<Value> = deltas.iter().map(show).collect();
    for key in ["text", "reasoning"] {
        found[key] = String::from_iter(deltas.iter().filter_map(|one| one[key].as_str())).into();
    }
    let calls = deltas.iter().filter_map(|one| one.get("tool_call"));
    found["tool_calls"] = calls.cloned().collect();
    found["deltas"] = deltas.into();
}
