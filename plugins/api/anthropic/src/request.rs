//! Reading a request's body.

use std::collections::HashSet;

use sconce_sdk::{Conversation, Fields, Model, Object, Result, Value, json};

use crate::messages;
use crate::thinking::{Shown, Thinking};
use crate::tools::Tools;

/// Fields that never pass as options: those that are read here, those with no bearing on a reply,
/// and those that ask for scores, which a message has no place for.
const NOT_OPTIONS: &[&str] = &[
    "anthropic_beta",
    "anthropic_version",
    "billing_policy",
    "cache_control",
    "chat_template_kwargs",
    "context_management",
    "diagnostics",
    "fallback_credit_token",
    "fallbacks",
    "inference_geo",
    "logprobs",
    "max_tokens",
    "mcp_servers",
    "messages",
    "metadata",
    "model",
    "output_config",
    "output_format",
    "prompt_logprobs",
    "resumption",
    "server_timeout_minutes",
    "service_tier",
    "speed",
    "stop_sequences",
    "stream",
    "system",
    "thinking",
    "tool_choice",
    "tools",
];

/// Answering as if these were absent would look like success, and be wrong.
const REFUSED: [(&str, &str); 4] = [
    ("compaction", "ask for a summary in a message"),
    ("container", "run code in the client, as a tool"),
    ("mcp_servers", "connect from the client, and send `tools`"),
    ("thread", "send the whole conversation"),
];

/// What a client asked for.
#[derive(Debug, PartialEq)]
pub struct Ask {
    pub conversation: Conversation,
    pub options: String,
    /// The field that constrains the answer, if one does.
    pub format_field: Option<String>,
    pub max_tokens: Option<u32>,
    pub stream: bool,
    pub thinking: Shown,
    /// The tools whose input is streamed as the model writes it.
    pub eager_tools: HashSet<String>,
}

impl Ask {
    pub fn read(body: &Fields, model: &Model) -> Result<Self> {
        for (key, fix) in REFUSED {
            if body.get(key).is_some_and(|value| *value != json!([])) {
                return Err(body.error(key, &format!("is not supported: {fix}")));
            }
        }
        let mut tools = Tools::read(body)?;
        let history = messages::read(body, &mut tools)?;
        let thinking = Thinking::read(body, model)?;
        let max_tokens = body.integer("max_tokens", 0..=u32::MAX)?;
        let none = Object::new();
        let output = body.object("output_config")?.unwrap_or(Fields::new(&none));

        let mut options = body.except(NOT_OPTIONS);
        tools.choose(body, &mut options)?;
        options.extend(max_tokens.map(|count| ("max_tokens".into(), count.into())));
        options.extend((thinking.budget).map(|count| ("thinking_budget".into(), count.into())));
        let stops = body.strings("stop_sequences")?;
        options.extend(stops.map(|stops| ("stop".into(), stops.into())));
        let mut format_field = body.get("constraint").map(|_| "constraint".to_owned());
        // `output_format` is the older place for it.
        if let Some(format) = output.object("format")?.or(body.object("output_format")?) {
            if history.is_prefilled {
                let complaint = "must not end with the assistant when the output has a format";
                return Err(body.error("messages", complaint));
            }
            options.insert("constraint".into(), constraint(&format)?);
            format_field = Some(format.path().to_owned());
        }

        let mut variables = Object::new();
        variables.insert("enable_thinking".into(), thinking.enabled.into());
        if let Some(effort) = history.effort.or(output.string("effort")?) {
            // Templates know three levels.
            let effort = if matches!(effort, "xhigh" | "max") {
                "high"
            } else {
                effort
            };
            variables.insert("reasoning_effort".into(), effort.into());
        }
        if history.is_prefilled {
            variables.insert("continue_final_message".into(), true.into());
        }
        let variables = Conversation::variables_for(variables, &options, body)?;

        Ok(Self {
            conversation: Conversation {
                messages: history.messages,
                tools: tools.offered(),
                variables: Value::Object(variables).to_string(),
            },
            options: Value::Object(options).to_string(),
            format_field,
            max_tokens,
            stream: body.boolean("stream")?.unwrap_or(false),
            thinking: thinking.shown,
            eager_tools: tools.eager,
        })
    }
}

fn constraint(format: &Fields) -> Result<Value> {
    if format.require("type", Fields::string)? != "json_schema" {
        return Err(format.error("type", "must be \"json_schema\""));
    }
    format.require("schema", Fields::object)?;
    Ok(json!({ "json_schema": format.get("schema") }))
}
