//! Reading a request's body.

use sconce_sdk::logprobs::MAX_ALTERNATIVES;
use sconce_sdk::{Conversation, Fields, Result, Value, json};

use super::tools::Toolbox;
use super::{input, messages};
use crate::ask;
use crate::options::{self, Options};

/// The fields of this endpoint alone that are no options.
const OWN: &[&str] = &[
    "background",
    "client_metadata",
    "context_management",
    "include",
    "input",
    "instructions",
    "max_tool_calls",
    "previous_response_id",
    "reasoning",
    "text",
    "truncation",
];

/// What a client asked for.
pub struct ResponseRequest {
    /// What makes the ids of the response and its items unique.
    pub key: String,
    /// The response as it begins, less its `output`.
    pub head: Value,
    /// Every item that leads up to it, those of earlier responses too.
    pub input: Vec<Value>,
    pub conversation: Conversation,
    pub options: Options,
    pub tools: Toolbox,
    pub includes_encrypted_content: bool,
}

impl ResponseRequest {
    /// `created` is in seconds since the Unix epoch.
    pub fn read(body: &Fields, key: String, created: u64, model: &str) -> Result<Self> {
        options::refuse(
            body,
            &["background", "conversation", "moderation", "prompt"],
        )?;
        let format = body
            .object("text")?
            .map(|text| text.object("format"))
            .transpose()?;
        let format = format.flatten().or(body.object("response_format")?);
        let mut options = Options::read(body, OWN, format)?;
        let include = body.strings("include")?.unwrap_or_default();
        let alternatives = body
            .integer("top_logprobs", 0..=MAX_ALTERNATIVES)?
            .unwrap_or(0);
        if alternatives > 0 || include.contains(&"message.output_text.logprobs") {
            options.set("logprobs", alternatives);
        }

        let (mut input, earlier) = input::read(body)?;
        let named = |(index, item): (usize, _)| match index.checked_sub(earlier) {
            Some(index) => Fields::at(format!("input[{index}]"), item),
            None => Fields::at("previous_response_id".to_owned(), item),
        };
        let items = input
            .iter()
            .enumerate()
            .map(named)
            .collect::<Result<Vec<_>>>()?;
        let (tools, mut functions) = Toolbox::read(body, &items)?;
        ask::choose_tools(
            body,
            "tool_choice",
            &mut functions,
            &mut options,
            Toolbox::name_of,
        )?;
        let messages = messages::read(body.string("instructions")?, &items)?;
        if messages.is_empty() {
            return Err(body.error("input", "must hold at least one message"));
        }
        let effort = match body.object("reasoning")? {
            Some(reasoning) => reasoning.string("effort")?,
            None => None,
        };
        let conversation = ask::conversation(body, messages, functions, effort, &options)?;
        input::complete(&mut input[earlier..], &key);
        Ok(Self {
            head: head(body, &key, created, model)?,
            key,
            input,
            conversation,
            options,
            tools,
            includes_encrypted_content: include.contains(&"reasoning.encrypted_content"),
        })
    }
}

/// A response repeats its request's settings.
fn head(body: &Fields, key: &str, created: u64, model: &str) -> Result<Value> {
    if !matches!(body.string("truncation")?, None | Some("auto" | "disabled")) {
        return Err(body.error("truncation", "must be \"auto\" or \"disabled\""));
    }
    body.boolean("store")?;
    body.object("metadata")?;
    let mut head = json!({
        "id": format!("resp_{key}"), "object": "response", "created_at": created, "model": model,
        "status": "in_progress", "completed_at": null, "error": null, "incomplete_details": null,
        "background": false,
    });
    let defaults = json!({
        "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true,
        "previous_response_id": null, "reasoning": null, "store": true, "temperature": null,
        "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [], "top_logprobs": 0,
        "top_p": null, "truncation": "disabled",
    });
    for (key, default) in defaults.as_object().into_iter().flatten() {
        head[key] = body.get(key).unwrap_or(default).clone();
    }
    Ok(head)
}
