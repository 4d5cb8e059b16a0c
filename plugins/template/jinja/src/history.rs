//! Makes tools, calls and results from any protocol into what a template can show.

use std::collections::VecDeque;
use std::mem::take;

use sconce_sdk::{Fields, Object, Result, Value, json};
use sconce_syntax::CallSyntax;

use crate::disguise::Words;
use crate::markers::Markers;
use crate::{context, teach};

/// Who writes the tools into the prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolUse {
    /// The template, in a syntax that only the operator knows.
    AsGiven,
    /// The template, in this syntax.
    Native(CallSyntax),
    /// This plugin, in this syntax.
    Taught(CallSyntax),
}

impl ToolUse {
    pub fn of(template: &str) -> Self {
        CallSyntax::native(template)
            .map_or_else(|| Self::Taught(CallSyntax::taught(template)), Self::Native)
    }

    /// Reads the operator's choice.
    pub fn read(config: &Fields, key: &str) -> Result<Option<Self>> {
        config.read(
            key,
            "false, \"hermes\" or \"smollm2\"",
            |value| match value.as_str() {
                Some("hermes") => Some(Self::Taught(CallSyntax::Hermes)),
                Some("smollm2") => Some(Self::Taught(CallSyntax::SmolLm2)),
                _ => (value == false).then_some(Self::AsGiven),
            },
        )
    }
}

/// Returns whether it wrote the tools into a system message.
pub fn adapt(
    context: &mut Object,
    tool_use: ToolUse,
    words: &Words,
    markers: &mut Markers,
) -> Result<bool> {
    let syntax = match tool_use {
        ToolUse::AsGiven => return Ok(false),
        ToolUse::Taught(syntax) => return teach::everything(context, syntax, markers),
        ToolUse::Native(syntax) => syntax,
    };
    let messages = context::messages(context);
    if !words.has("tool_calls") {
        teach::calls(messages, syntax, markers)?;
    }
    let takes_one_call = matches!(syntax, CallSyntax::Llama3 | CallSyntax::Harmony);
    if takes_one_call || words.has("tool_call_id") {
        let is_mistral = matches!(syntax, CallSyntax::Mistral | CallSyntax::MistralArgs);
        pair_results(
            messages,
            if is_mistral {
                nine_characters
            } else {
                str::to_owned
            },
        );
    }
    if takes_one_call {
        *messages = one_call_each(take(messages));
    }
    if syntax == CallSyntax::Harmony {
        messages.iter_mut().for_each(fold_preamble);
    }
    Ok(false)
}

/// Gives every call an id, and every result that of its call: by name, or else by order.
fn pair_results(messages: &mut [Value], respell: fn(&str) -> String) {
    let (mut waiting, mut count) = (VecDeque::new(), 0);
    for message in messages {
        if let Some(Value::Array(calls)) = message.get_mut("tool_calls") {
            waiting.clear();
            for call in calls.iter_mut().filter(|call| call.is_object()) {
                count += 1;
                let made_up = format!("call{count:05}");
                call["id"] = respell(call["id"].as_str().unwrap_or(&made_up)).into();
                waiting.push_back((call["id"].clone(), call["function"]["name"].clone()));
            }
        } else if message["role"] == "tool" {
            let given = message["tool_call_id"]
                .as_str()
                .filter(|id| !id.is_empty())
                .map(respell);
            let place = match &given {
                Some(given) => waiting.iter().position(|(id, _)| id == given),
                None => waiting
                    .iter()
                    .position(|(_, name)| *name == message["name"])
                    .or(Some(0)),
            };
            let paired = place
                .and_then(|place| waiting.remove(place))
                .map(|(id, _)| id);
            message["tool_call_id"] =
                paired.unwrap_or_else(|| given.unwrap_or_else(|| respell("")).into());
        }
    }
}

/// An id as Mistral's models know them. It is the same in every turn, which keeps the prefix cached.
fn nine_characters(id: &str) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

    if id.len() == 9 && id.bytes().all(|byte| DIGITS.contains(&byte)) {
        return id.to_owned();
    }
    // FNV-1a.
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = id.bytes().fold(0xcbf2_9ce4_8422_2325, mix);
    let digit = |place| char::from(DIGITS[(hash / 62u64.pow(place) % 62) as usize]);
    (0..9).map(digit).collect()
}

/// Makes a turn of each call, followed by its result.
fn one_call_each(messages: Vec<Value>) -> Vec<Value> {
    let (mut written, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = messages.next() {
        let calls = match message.get_mut("tool_calls") {
            Some(Value::Array(calls)) if calls.len() > 1 => take(calls),
            _ => {
                written.push(message);
                continue;
            }
        };
        let next_result = || messages.next_if(|next| next["role"] == "tool");
        let mut results: VecDeque<Value> = std::iter::from_fn(next_result).collect();
        for call in calls {
            let place = results
                .iter()
                .position(|result| result["tool_call_id"] == call["id"]);
            message["tool_calls"] = json!([call]);
            written.push(std::mem::replace(
                &mut message,
                context::said("assistant", ""),
            ));
            written.extend(place.and_then(|place| results.remove(place)));
        }
        written.extend(results);
    }
    written
}

/// gpt-oss's template has one place for both the thinking and the words before a call.
fn fold_preamble(message: &mut Value) {
    let thinking = message["thinking"].as_str().unwrap_or_default();
    let content = context::content(message);
    if message.get("tool_calls").is_some() && !thinking.is_empty() && !content.is_empty() {
        message["thinking"] = format!("{thinking}\n\n{content}").into();
        message["content"] = "".into();
    }
}
