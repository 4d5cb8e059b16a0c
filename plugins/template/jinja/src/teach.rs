//! Writes tools, calls and results into the messages, for a template that would ignore them.

use std::mem::take;

use sconce_sdk::{Error, Object, Result, Value};
use sconce_syntax::{CallSyntax, Frame};

use crate::context::{self, append, content, is_system, said};
use crate::markers::Markers;
use crate::python;

/// The frame's tags are markers where the vocabulary has them. The items stay text.
fn framed(frame: Frame, items: &[String], markers: &mut Markers) -> Result<String> {
    let [before, between, after] = frame.0.map(|text| markers.sign(text, |_| true));
    Ok(before? + &items.join(&between?) + &after?)
}

/// Leaves the template nothing about tools to show. Returns whether it wrote the tools.
pub fn everything(context: &mut Object, syntax: CallSyntax, markers: &mut Markers) -> Result<bool> {
    let tools = context.insert("tools".into(), Value::Null);
    // Told how to call and kept from it, a small model writes rubbish.
    let tools = tools.filter(|_| {
        context
            .get("tool_choice")
            .is_none_or(|choice| choice != "none")
    });
    let messages = context::messages(context);
    calls(messages, syntax, markers)?;
    *messages = results(take(messages), Frame::results(syntax), markers)?;
    let Some(Value::Array(tools)) = tools else {
        return Ok(false);
    };

    let tools = tools.iter().map(dumps).collect::<Result<Vec<_>>>()?;
    if !messages.first().is_some_and(is_system) {
        messages.insert(0, said("system", ""));
    }
    append(
        &mut messages[0],
        "\n\n",
        &framed(Frame::tools(syntax), &tools, markers)?,
    );
    Ok(true)
}

/// Moves each message's calls to the end of its content.
pub fn calls(messages: &mut [Value], syntax: CallSyntax, markers: &mut Markers) -> Result<()> {
    let Some(frame) = Frame::calls(syntax) else {
        return Ok(());
    };
    for message in messages {
        let calls = message
            .as_object_mut()
            .and_then(|keys| keys.shift_remove("tool_calls"));
        if let Some(Value::Array(calls)) = calls {
            let calls = calls.iter().map(|call| dumps(&call["function"]));
            let calls = calls.collect::<Result<Vec<_>>>()?;
            append(message, "\n", &framed(frame, &calls, markers)?);
        }
    }
    Ok(())
}

/// Makes one user's message of each run of results.
fn results(messages: Vec<Value>, frame: Frame, markers: &mut Markers) -> Result<Vec<Value>> {
    let (mut written, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while messages.peek().is_some() {
        let next_result = || messages.next_if(|next| next["role"] == "tool");
        let results = std::iter::from_fn(next_result).map(|result| content(&result).to_owned());
        let results: Vec<String> = results.collect();
        if !results.is_empty() {
            written.push(said("user", &framed(frame, &results, markers)?));
        }
        written.extend(messages.next());
    }
    Ok(written)
}

/// As `json.dumps` writes it, which is what models have seen.
fn dumps(value: &Value) -> Result<String> {
    python::dumps(&context::to_jinja(value, &|text| text.into()), &[], &[])
        .map_err(|cause| Error::internal(format!("cannot write JSON: {cause}")))
}
