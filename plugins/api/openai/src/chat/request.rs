//! Reading a request's body.

use sconce_sdk::{Conversation, Fields, Object, Result, Value, json};

use super::messages;

/// OpenAI's own limit. Each choice is a generation, which the host may limit further.
const MAX_CHOICES: usize = 128;

/// Fields that never pass as options: those that are read here, and those with no bearing on a
/// reply. `prompt_logprobs` would have the host mix the prompt's scores with the reply's.
const NOT_OPTIONS: &[&str] = &[
    "add_generation_prompt",
    "chat_template_kwargs",
    "continue_final_message",
    "function_call",
    "functions",
    "logprobs",
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "metadata",
    "modalities",
    "model",
    "n",
    "parallel_tool_calls",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "prompt_logprobs",
    "response_format",
    "safety_identifier",
    "service_tier",
    "stop",
    "store",
    "stream",
    "stream_options",
    "tool_choice",
    "tools",
    "top_logprobs",
    "user",
    "verbosity",
];

/// What a client asked for.
#[derive(Debug, PartialEq)]
pub struct ChatRequest {
    /// `None` is the default model.
    pub model: Option<String>,
    pub conversation: Conversation,
    pub choices: usize,
    pub stream: bool,
    pub include_usage: bool,
    pub logprobs: bool,
    options: Object,
    seed: Option<i128>,
}

impl ChatRequest {
    pub fn read(body: &Fields) -> Result<Self> {
        refuse_unsupported(body)?;
        let options = options(body)?;
        let include_usage = match body.object("stream_options")? {
            Some(stream_options) => stream_options.boolean("include_usage")?,
            None => None,
        };
        Ok(Self {
            model: body
                .string("model")?
                .filter(|name| !name.is_empty())
                .map(str::to_owned),
            conversation: Conversation {
                messages: messages::read(body)?,
                tools: tools(body)?,
                variables: Value::Object(variables(body)?).to_string(),
            },
            choices: body.integer("n", 1..=MAX_CHOICES)?.unwrap_or(1),
            stream: body.boolean("stream")?.unwrap_or(false),
            include_usage: include_usage.unwrap_or(false),
            logprobs: options.contains_key("logprobs"),
            options,
            seed: body.integer("seed", i128::from(i64::MIN)..=i128::from(u64::MAX))?,
        })
    }

    /// The options of one choice. Each gets a seed of its own, or they would all be the same.
    pub fn options_for(&self, choice: usize) -> String {
        let mut options = self.options.clone();
        if let Some(seed) = self.seed.filter(|_| choice > 0) {
            // A large odd step keeps clear of the seeds of a client that counts upwards.
            let step = (choice as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            options.insert("seed".into(), (seed as u64).wrapping_add(step).into());
        }
        Value::Object(options).to_string()
    }
}

/// Answering as if these fields were absent would look like success, and be wrong.
fn refuse_unsupported(body: &Fields) -> Result<()> {
    for (list, choice) in [("tools", "tool_choice"), ("functions", "function_call")] {
        let chosen = body.get(choice).map_or(Some("auto"), Value::as_str);
        if chosen != Some("none") && body.list(list)?.is_some_and(|tools| !tools.is_empty()) {
            let fix = format!("is not supported: leave it out, or set `{choice}` to \"none\"");
            return Err(body.error(list, &fix));
        }
        if !matches!(chosen, Some("none" | "auto")) {
            return Err(body.error(
                choice,
                "must be \"none\" or \"auto\": calls cannot be forced",
            ));
        }
    }
    if let Some(format) = body.object("response_format")?
        && format.string("type")?.is_some_and(|kind| kind != "text")
    {
        return Err(body.error(
            "response_format",
            "is supported only with the type \"text\"",
        ));
    }
    if body
        .strings("modalities")?
        .is_some_and(|kinds| kinds.iter().any(|&kind| kind != "text"))
    {
        return Err(body.error("modalities", "is supported only as [\"text\"]"));
    }
    match ["audio", "moderation", "web_search_options"]
        .iter()
        .find(|key| body.get(key).is_some())
    {
        Some(key) => Err(body.error(key, "is not supported: leave it out")),
        None => Ok(()),
    }
}

fn options(body: &Fields) -> Result<Object> {
    let forwarded = body
        .entries()
        .filter(|(key, _)| !NOT_OPTIONS.contains(&key.as_str()));
    let mut options: Object = forwarded
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();

    // Clients of llama.cpp and LM Studio send -1 for no limit.
    let limit = |key| body.integer(key, -1..=i64::from(u32::MAX));
    let max_tokens = limit("max_completion_tokens")?.or(limit("max_tokens")?);
    if let Some(max_tokens) = max_tokens.filter(|&count| count >= 0) {
        options.insert("max_tokens".into(), max_tokens.into());
    }
    if let Some(stop) = body.strings("stop")? {
        options.insert("stop".into(), json!(stop));
    }
    let alternatives = body.integer("top_logprobs", 0..=20)?.unwrap_or(0);
    if body.boolean("logprobs")? == Some(true) {
        options.insert("logprobs".into(), alternatives.into());
    } else if alternatives > 0 {
        return Err(body.error("top_logprobs", "needs `logprobs` to be true"));
    }
    Ok(options)
}

fn variables(body: &Fields) -> Result<Object> {
    let mut variables = Object::new();
    if let Some(effort) = body.string("reasoning_effort")? {
        variables.insert("reasoning_effort".into(), effort.into());
        variables.insert("enable_thinking".into(), (effort != "none").into());
    }
    for key in ["add_generation_prompt", "continue_final_message"] {
        variables.extend(
            body.boolean(key)?
                .map(|value| (key.to_owned(), value.into())),
        );
    }
    if let Some(given) = body.object("chat_template_kwargs")? {
        variables.extend(
            given
                .entries()
                .map(|(key, value)| (key.clone(), value.clone())),
        );
    }
    Ok(variables)
}

/// Tools that may not be called still go to the template, which explains earlier calls by them.
fn tools(body: &Fields) -> Result<Vec<String>> {
    let mut functions = body.objects("functions")?.unwrap_or_default();
    for tool in body.objects("tools")?.unwrap_or_default() {
        functions.push(tool.require("function", Fields::object)?);
    }
    let write = |function: &Fields| {
        function.require("name", Fields::string)?;
        let entries = function
            .entries()
            .map(|(key, value)| (key.clone(), value.clone()));
        Ok(Value::Object(entries.collect()).to_string())
    };
    functions.iter().map(write).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A minimal request with some more fields.
    pub fn read(fields: Value) -> Result<ChatRequest> {
        let mut body = json::object(r#"{"messages": [{"role": "user", "content": "Hi"}]}"#)?;
        body.extend(fields.as_object().unwrap().clone());
        ChatRequest::read(&Fields::new(&body))
    }

    fn options(fields: Value, choice: usize) -> Value {
        json::object(&read(fields).unwrap().options_for(choice))
            .unwrap()
            .into()
    }

    #[test]
    fn nulls_and_harmless_values_change_nothing() {
        let keys = NOT_OPTIONS
            .iter()
            .chain(&["audio", "seed", "temperature", "reasoning_effort"]);
        let nulls = keys
            .filter(|&&key| key != "messages")
            .map(|&key| (key, Value::Null))
            .collect();
        let harmless = json!({
            "model": "", "tools": [], "tool_choice": "auto", "response_format": {"type": "text"},
            "modalities": ["text"], "user": "u", "store": true, "max_tokens": -1, "n": 1,
            "logprobs": false, "top_logprobs": 0, "stream_options": {}, "prompt_logprobs": 1,
        });
        assert_eq!(read(nulls), Ok(read(json!({})).unwrap()));
        assert_eq!(read(harmless), Ok(read(json!({})).unwrap()));
    }

    #[test]
    fn fields_become_options() {
        let fields = json!({
            "max_tokens": 5, "max_completion_tokens": 7, "stop": "x", "logprobs": true,
            "top_logprobs": 3, "temperature": 0, "mirostat": 2, "seed": -1,
        });
        let expected = json!({
            "max_tokens": 7, "stop": ["x"], "logprobs": 3, "temperature": 0, "mirostat": 2, "seed": -1,
        });
        assert_eq!(options(fields, 0), expected);
    }

    #[test]
    fn each_choice_has_its_own_seed() {
        let seeds =
            [0, 1, 2].map(|choice| options(json!({"seed": 1, "n": 3}), choice)["seed"].clone());
        assert!(
            seeds[0] == 1 && seeds[1] != seeds[0] && seeds[2] != seeds[1] && seeds[2] != seeds[0]
        );
        assert_eq!(options(json!({"n": 2}), 1), json!({}));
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
            r#"{"reasoning_effort":"low","enable_thinking":false,"z":1}"#
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        for (key, value) in [
            (
                "tools",
                json!([{"type": "function", "function": {"name": "f"}}]),
            ),
            ("functions", json!([{"name": "f"}])),
            ("tool_choice", json!("required")),
            (
                "tool_choice",
                json!({"type": "function", "function": {"name": "f"}}),
            ),
            ("response_format", json!({"type": "json_object"})),
            ("modalities", json!(["text", "audio"])),
            ("web_search_options", json!({})),
            ("top_logprobs", json!(2)),
            ("n", json!(0)),
            ("n", json!(129)),
            ("stop", json!([1])),
            ("stream", json!("yes")),
            ("max_completion_tokens", json!(-2)),
            ("messages", json!([])),
            ("messages", json!(null)),
        ] {
            let error = read(json!({key: value})).unwrap_err();
            assert_eq!((error.status, error.detail("param")), (400, key.into()));
        }
    }
}
