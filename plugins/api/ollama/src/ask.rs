//! What requests to `/api/chat` and `/api/generate` have in common.

use sconce_sdk::inference::{self, Generation};
use sconce_sdk::logprobs::MAX_ALTERNATIVES;
use sconce_sdk::{Conversation, Error, Fields, Media, Model, Object, Result, Value, context, json};

use crate::{models, truncate};

/// Fields that never pass as options: those that are read here, and those with no bearing on a
/// reply. `prompt_logprobs` would have the host mix the prompt's scores with the reply's.
const NOT_OPTIONS: &[&str] = &[
    "chat_template_kwargs",
    "context",
    "format",
    "images",
    "keep_alive",
    "logprobs",
    "messages",
    "model",
    "options",
    "prompt",
    "prompt_logprobs",
    "raw",
    "shift",
    "stream",
    "suffix",
    "system",
    "template",
    "think",
    "tools",
    "top_logprobs",
    "truncate",
];

/// The contract's name for each option that Ollama calls otherwise.
const RENAMED: [(&str, &str); 3] = [
    ("num_predict", "max_tokens"),
    ("repeat_penalty", "repetition_penalty"),
    ("repeat_last_n", "repetition_window"),
];

/// Ollama's default. A penalty that was tuned for it is far too strong over a whole context.
const REPEAT_LAST_N: u32 = 64;

/// What a client asked for, but for the prompt.
pub struct Ask {
    pub model: Model,
    /// As the client wrote it, which replies repeat.
    pub name: String,
    pub stream: bool,
    pub shows_thinking: bool,
    pub began_ms: u64,
    pub variables: Object,
    options: Object,
    /// The field that constrains the answer, if one does.
    format_field: Option<&'static str>,
    truncates: bool,
}

impl Ask {
    pub fn read(body: &Fields) -> Result<Self> {
        let began_ms = context::now_ms();
        let (model, name) = models::open(body, "generate")?;
        let (mut options, mut variables) = (options(body)?, Object::new());
        let think = think(body, &mut variables)?;
        if think == Some(false) && !model.has_thinking_switch() {
            options.insert("thinking_budget".into(), 0.into());
        }
        let variables = Conversation::variables_for(variables, &options, body)?;
        let has_format = body.get("format").is_some_and(|format| format != "");
        let format_field = if has_format { "format" } else { "constraint" };
        let by_default = context::config(|config| config.boolean("truncate"))?;
        Ok(Self {
            model,
            name,
            stream: body.boolean("stream")?.unwrap_or(true),
            shows_thinking: think != Some(false),
            began_ms,
            variables,
            format_field: options.contains_key("constraint").then_some(format_field),
            options,
            truncates: body.boolean("truncate")?.or(by_default) == Some(true),
        })
    }

    /// Starts the reply to a conversation, less the messages that it had to drop.
    pub fn chat(&self, conversation: &mut Conversation) -> Result<Generation> {
        conversation.variables = json!(self.variables).to_string();
        if self.truncates {
            let wanted = self.options.get("max_tokens").and_then(Value::as_u64);
            truncate::fit(&self.model, conversation, wanted)?;
        }
        self.start(&conversation.tools, |options| {
            inference::chat(&self.model, conversation, options)
        })
    }

    /// Starts a generation with the options, and words a refusal of one in Ollama's names.
    /// `tools` are the conversation's.
    pub fn start(
        &self,
        tools: &[String],
        start: impl FnOnce(&str) -> Result<Generation>,
    ) -> Result<Generation> {
        let rename = |error: Error, (theirs, ours)| error.rename_param(ours, theirs);
        start(&json!(self.options).to_string())
            .map_err(|error| error.about_schema(self.format_field, tools))
            .map_err(|error| RENAMED.into_iter().fold(error, rename))
    }
}

/// The `images` of a request or of a message.
pub fn images(holder: &Fields) -> Result<Vec<Media>> {
    let attach = |(index, image)| {
        let named = |error: Error| error.about(&holder.name(&format!("images[{index}]")));
        inference::attach_base64(image).map_err(named)
    };
    let images = holder.strings("images")?.unwrap_or_default();
    images.into_iter().enumerate().map(attach).collect()
}

fn options(body: &Fields) -> Result<Object> {
    let mut options = body.except(NOT_OPTIONS);
    if let Some(given) = body.object("options")? {
        options.extend(given.except(&["logprobs", "prompt_logprobs"]));
    }
    // Ollama's ways to say "no limit", "no penalty" and "any seed".
    options.retain(|key, value| match (key.as_str(), value.as_f64()) {
        ("num_predict", Some(count)) => count > 0.0,
        ("repeat_penalty", Some(factor)) => factor != 0.0,
        ("seed", Some(seed)) => seed != -1.0,
        _ => true,
    });
    if options.contains_key("repeat_penalty") {
        (options.entry("repetition_window")).or_insert(REPEAT_LAST_N.into());
    }
    for (theirs, ours) in RENAMED {
        if let Some(value) = options.shift_remove(theirs) {
            options.insert(ours.into(), value);
        }
    }

    let alternatives = body
        .integer("top_logprobs", 0..=MAX_ALTERNATIVES)?
        .unwrap_or(0);
    if body.boolean("logprobs")? == Some(true) {
        options.insert("logprobs".into(), alternatives.into());
    }
    let schema = body.read(
        "format",
        "\"json\" or a JSON schema",
        |format| match format {
            Value::Object(_) => Some(Some(format.clone())),
            Value::String(name) if name == "json" => Some(Some(json!({"type": "object"}))),
            Value::String(name) if name.is_empty() => Some(None),
            _ => None,
        },
    )?;
    if let Some(schema) = schema.flatten() {
        options.insert("constraint".into(), json!({ "json_schema": schema }));
    }
    Ok(options)
}

/// Reads `think` into the template's variables, and returns whether it is on.
fn think(body: &Fields, variables: &mut Object) -> Result<Option<bool>> {
    let expected = "true, false, \"low\", \"medium\", \"high\" or \"max\"";
    let think = body.read("think", expected, |think| match think.as_str() {
        Some(effort @ ("low" | "medium" | "high")) => Some((true, Some(effort))),
        // Templates know three levels.
        Some("max") => Some((true, Some("high"))),
        _ => Some((think.as_bool()?, None)),
    })?;
    let Some((is_on, effort)) = think else {
        return Ok(None);
    };
    variables.insert("enable_thinking".into(), is_on.into());
    variables.extend(effort.map(|effort| ("reasoning_effort".into(), effort.into())));
    Ok(Some(is_on))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: Value) -> Value {
        options(&Fields::at("".into(), &body).unwrap())
            .unwrap()
            .into()
    }

    #[test]
    fn options_take_the_contracts_names() {
        let given = json!({"num_predict": 5, "repeat_penalty": 1.1, "mirostat": 2, "top_k": null});
        let expected = json!({
            "max_tokens": 5, "repetition_penalty": 1.1, "repetition_window": 64, "mirostat": 2, "new": 1,
        });
        assert_eq!(
            read(json!({"options": given, "new": 1, "mirostat": 0})),
            expected
        );
        let given = json!({"repeat_penalty": 2, "repeat_last_n": -1});
        assert_eq!(read(json!({ "options": given }))["repetition_window"], -1);
    }

    #[test]
    fn ollamas_neutral_values_set_nothing() {
        for count in [0, -1, -2] {
            let given = json!({"num_predict": count, "seed": -1, "repeat_penalty": 0});
            let body = json!({"options": given, "format": "", "logprobs": false, "keep_alive": -1});
            assert_eq!(read(body), json!({}));
        }
    }
}
