//! Reading a request's body.

use sconce_sdk::logprobs::MAX_ALTERNATIVES;
use sconce_sdk::{Conversation, Fields, Object, Result};

use super::messages;
use crate::options::{self, Options};
use crate::{ask, generations};

/// The fields of this endpoint alone that are no options.
const OWN: &[&str] = &[
    "function_call",
    "functions",
    "messages",
    "modalities",
    "prediction",
    "verbosity",
];

const REFUSED: &[&str] = &[
    "audio",
    "moderation",
    "truncate_prompt_tokens",
    "web_search_options",
];

/// What a client asked for.
#[derive(Debug, PartialEq)]
pub struct ChatRequest {
    pub conversation: Conversation,
    pub options: Options,
    pub choices: usize,
    /// It has `functions`, which came before `tools`, and expects a call in their shape.
    pub uses_functions: bool,
}

impl ChatRequest {
    pub fn read(body: &Fields) -> Result<Self> {
        options::refuse(body, REFUSED)?;
        if body
            .strings("modalities")?
            .is_some_and(|kinds| kinds.iter().any(|&kind| kind != "text"))
        {
            return Err(body.error("modalities", "is supported only as [\"text\"]"));
        }
        let mut options = Options::read(body, OWN, body.object("response_format")?)?;
        let alternatives = body
            .integer("top_logprobs", 0..=MAX_ALTERNATIVES)?
            .unwrap_or(0);
        if body.boolean("logprobs")? == Some(true) {
            options.set("logprobs", alternatives);
        } else if alternatives > 0 {
            return Err(body.error("top_logprobs", "needs `logprobs` to be true"));
        }

        let (mut tools, uses_functions) = tools(body)?;
        let key = if uses_functions {
            "function_call"
        } else {
            "tool_choice"
        };
        ask::choose_tools(body, key, &mut tools, &mut options, |tool| {
            let function = tool.object("function")?;
            Ok(function
                .as_ref()
                .unwrap_or(tool)
                .require("name", Fields::string)?
                .to_owned())
        })?;
        if uses_functions {
            options.set("parallel_tool_calls", false);
        }
        let (messages, effort) = (messages::read(body)?, body.string("reasoning_effort")?);
        Ok(Self {
            conversation: ask::conversation(body, messages, tools, effort, &options)?,
            options,
            choices: body.integer("n", 1..=generations::AT_ONCE)?.unwrap_or(1),
            uses_functions,
        })
    }
}

/// The tools, and whether they all came as `functions`.
fn tools(body: &Fields) -> Result<(Vec<Object>, bool)> {
    let mut functions = body.objects("functions")?.unwrap_or_default();
    let tools = body.objects("tools")?.unwrap_or_default();
    let uses_functions = tools.is_empty() && !functions.is_empty();
    for tool in tools {
        if tool.string("type")?.is_some_and(|kind| kind != "function") {
            return Err(tool.error("type", "must be \"function\""));
        }
        functions.push(tool.require("function", Fields::object)?);
    }
    let copy = |function: &Fields| {
        function
            .require("name", Fields::string)
            .map(|_| function.except(&[]))
    };
    Ok((
        functions.iter().map(copy).collect::<Result<_>>()?,
        uses_functions,
    ))
}

#[cfg(test)]
pub mod tests {
    use sconce_sdk::{Value, json};

    use super::*;

    /// A minimal request with some more fields.
    pub fn read(fields: Value) -> Result<ChatRequest> {
        let mut body = json::object(r#"{"messages": [{"role": "user", "content": "Hi"}]}"#)?;
        body.extend(fields.as_object().unwrap().clone());
        ChatRequest::read(&Fields::new(&body))
    }

    fn function(name: &str) -> Value {
        json!({"type": "function", "function": {"name": name}})
    }

    #[test]
    fn nulls_and_harmless_values_change_nothing() {
        let others = [
            "seed",
            "temperature",
            "reasoning_effort",
            "tools",
            "response_format",
            "n",
        ];
        let keys = [OWN, REFUSED, crate::constraint::FIELDS, &others].concat();
        let keys = keys.into_iter().filter(|&key| key != "messages");
        let harmless = json!({
            "model": "", "tools": [], "tool_choice": "auto", "response_format": {"type": "text"},
            "modalities": ["text"], "user": "u", "store": true, "max_tokens": -1, "n": 1,
            "logprobs": false, "top_logprobs": 0, "stream_options": {}, "prompt_logprobs": 1,
            "parallel_tool_calls": false,
        });
        let plain = Ok(read(json!({})).unwrap());
        assert_eq!(read(keys.map(|key| (key, Value::Null)).collect()), plain);
        assert_eq!(read(harmless), plain);
    }

    #[test]
    fn tools_and_variables_keep_their_order() {
        let request = read(json!({
            "tool_choice": "none",
            "tools": [{"type": "function", "function": {"parameters": {"b": 1, "a": 2}, "name": "f", "strict": null}}],
            "reasoning_effort": "low",
            "chat_template_kwargs": {"enable_thinking": false, "z": 1, "a": null},
        }));
        let Conversation {
            tools, variables, ..
        } = request.unwrap().conversation;
        assert_eq!(tools, [r#"{"parameters":{"b":1,"a":2},"name":"f"}"#]);
        assert_eq!(
            variables,
            r#"{"reasoning_effort":"low","enable_thinking":false,"tool_choice":"none","z":1}"#
        );
    }

    #[test]
    fn the_template_learns_of_every_way_to_forbid_calls() {
        let allowed = json!({"mode": "none", "tools": [function("f")]});
        let choice = json!({"type": "allowed_tools", "allowed_tools": allowed});
        for fields in [
            json!({"functions": [{"name": "f"}], "function_call": "none"}),
            json!({"tools": [function("f")], "tool_choice": choice}),
        ] {
            let variables = read(fields).unwrap().conversation.variables;
            assert_eq!(variables, r#"{"tool_choice":"none"}"#);
        }
    }

    #[test]
    fn each_kind_of_choice_becomes_the_option() {
        let allowed = |mode, names: &[&str]| {
            let tools: Vec<_> = names.iter().map(|name| function(name)).collect();
            json!({"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}})
        };
        for (choice, expected, kept) in [
            (json!(null), json!("auto"), 3),
            (json!("required"), json!("required"), 3),
            (function("g"), json!({"name": "g"}), 3),
            (allowed("required", &["g"]), json!({"name": "g"}), 3),
            (allowed("auto", &["f", "h"]), json!("auto"), 2),
        ] {
            let tools = ["f", "g", "h"].map(function);
            let request = read(json!({"tools": tools, "tool_choice": choice})).unwrap();
            let options = json::object(&request.options.for_choice(0)).unwrap();
            assert_eq!(
                (&options["tool_choice"], request.conversation.tools.len()),
                (&expected, kept)
            );
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        for (key, value) in [
            ("tool_choice", json!("required")),
            ("tool_choice", json!("always")),
            ("tool_choice", function("f")),
            ("modalities", json!(["text", "audio"])),
            ("web_search_options", json!({})),
            ("top_logprobs", json!(2)),
            ("n", json!(0)),
            ("n", json!(129)),
            ("stop", json!([1])),
            ("max_completion_tokens", json!(-2)),
            ("messages", json!([])),
            ("messages", json!(null)),
        ] {
            let error = read(json!({key: value})).unwrap_err();
            assert_eq!((error.status, error.detail("param")), (400, key.into()));
        }
    }
}
