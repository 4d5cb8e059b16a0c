//! From a request's fields to a generation's options.

use sconce_sdk::{Error, Fields, Object, Result, Value};

use crate::constraint;

/// Fields of several endpoints that never pass as they are: those that this plugin reads, and
/// those with no bearing on a reply.
const NOT_OPTIONS: &[&str] = &[
    "add_generation_prompt",
    "chat_template_kwargs",
    "continue_final_message",
    "logprobs",
    "metadata",
    "model",
    "n",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "prompt_logprobs",
    "response_format",
    "safety_identifier",
    "service_tier",
    "store",
    "stream",
    "stream_options",
    "tool_choice",
    "tools",
    "top_logprobs",
    "user",
];

/// The names of the limit on a reply's length. The first that is there wins.
const LIMITS: [&str; 4] = [
    "max_output_tokens",
    "max_completion_tokens",
    "max_tokens",
    "n_predict",
];

/// What vLLM and llama.cpp call some options.
const ALIASES: [(&str, &str); 4] = [
    ("stop_token_ids", "stop_tokens"),
    ("thinking_token_budget", "thinking_budget"),
    ("repeat_penalty", "repetition_penalty"),
    ("repeat_last_n", "repetition_window"),
];

#[derive(Debug, PartialEq)]
pub struct Options {
    values: Object,
    /// Options that a field of another name set, with that name.
    sources: Vec<(&'static str, String)>,
    seed: Option<i128>,
}

impl Options {
    /// Reads what every endpoint has, and forwards the rest but for the endpoint's `own` fields.
    /// `format` is its `response_format`, wherever it keeps that.
    pub fn read(body: &Fields, own: &[&str], format: Option<Fields>) -> Result<Self> {
        let known = [
            NOT_OPTIONS,
            &LIMITS,
            &ALIASES.map(|alias| alias.0),
            constraint::FIELDS,
            own,
        ];
        let mut options = Self {
            values: body.except(&known.concat()),
            sources: Vec::new(),
            seed: body.integer("seed", i128::from(i64::MIN)..=i128::from(u64::MAX))?,
        };
        for (field, option) in ALIASES {
            if let Some(value) = body.get(field).filter(|_| body.get(option).is_none()) {
                options.set_from(field, option, value.clone());
            }
        }
        // Clients of llama.cpp and LM Studio send -1 for no limit.
        if let Some(limit) = max_tokens(body)?.filter(|&limit| limit >= 0) {
            options.set("max_tokens", limit);
        }
        if let Some(stop) = body.strings("stop")? {
            options.set("stop", stop);
        }
        if let Some((field, constraint)) = constraint::read(body, format)? {
            options.set_from(&field, "constraint", constraint);
        }
        Ok(options)
    }

    pub fn values(&self) -> &Object {
        &self.values
    }

    pub fn has(&self, option: &str) -> bool {
        self.values.contains_key(option)
    }

    pub fn set(&mut self, option: &str, value: impl Into<Value>) {
        self.values.insert(option.to_owned(), value.into());
    }

    /// Sets an option that errors should call `field`.
    pub fn set_from(&mut self, field: &str, option: &'static str, value: Value) {
        self.sources.push((option, field.to_owned()));
        self.set(option, value);
    }

    /// The options of one choice. Each gets a seed of its own, or they would all be the same.
    pub fn for_choice(&self, choice: usize) -> String {
        let mut values = self.values.clone();
        if let Some(seed) = self.seed.filter(|_| choice > 0) {
            // A large odd step keeps clear of the seeds of a client that counts upwards.
            let step = (choice as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            values.insert("seed".into(), (seed as u64).wrapping_add(step).into());
        }
        Value::Object(values).to_string()
    }

    /// Has a refusal name the field that the client wrote. `tools` are the conversation's.
    pub fn reword(&self, error: Error, tools: &[String]) -> Error {
        let source = self.sources.iter().find(|source| source.0 == "constraint");
        let answer = source.map_or("constraint", |(_, field)| field.as_str());
        let error = error.about_schema(self.has("constraint").then_some(answer), tools);
        let sources = self.sources.iter();
        sources.fold(error, |error, (option, field)| {
            error.rename_param(option, field)
        })
    }
}

/// The limit on the reply's length, under any of its names. -1 is none.
pub fn max_tokens(body: &Fields) -> Result<Option<i64>> {
    let read = |first: Option<i64>, key| Ok(first.or(body.integer(key, -1..=i64::from(u32::MAX))?));
    LIMITS.into_iter().try_fold(None, read)
}

/// Answering as if these fields were absent would look like success, and be wrong.
pub fn refuse(body: &Fields, keys: &[&str]) -> Result<()> {
    let is_set = |value: &Value| value != false && value != "";
    match keys.iter().find(|key| body.get(key).is_some_and(is_set)) {
        Some(key) => Err(body.error(key, "is not supported: leave it out")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use sconce_sdk::json;

    use super::*;

    fn read(body: Value) -> Options {
        Options::read(&Fields::new(body.as_object().unwrap()), &["own"], None).unwrap()
    }

    fn written(body: Value, choice: usize) -> Value {
        json::object(&read(body).for_choice(choice)).unwrap().into()
    }

    #[test]
    fn fields_become_options() {
        let body = json!({
            "max_tokens": 5, "max_completion_tokens": 7, "stop": "x", "temperature": 0, "top_p": null,
            "mirostat": 2, "seed": -1, "stop_token_ids": [3], "own": 1, "user": "u",
        });
        let expected = json!({
            "max_tokens": 7, "stop": ["x"], "temperature": 0, "mirostat": 2, "seed": -1, "stop_tokens": [3],
        });
        assert_eq!(written(body, 0), expected);
        assert_eq!(written(json!({"max_tokens": -1}), 0), json!({}));
    }

    #[test]
    fn each_choice_has_its_own_seed() {
        let seeds = [0, 1, 2].map(|choice| written(json!({"seed": 1}), choice)["seed"].clone());
        assert!(seeds[0] == 1 && seeds[1] != 1 && seeds[2] != 1 && seeds[2] != seeds[1]);
        assert_eq!(written(json!({}), 1), json!({}));
    }

    #[test]
    fn a_refusal_names_the_clients_field() {
        let options = read(json!({"stop_token_ids": "x", "guided_regex": "("}));
        let reworded = |option| {
            let error = Error::invalid_param(option, "is bad");
            options.reword(error, &[]).detail("param")
        };
        assert_eq!(reworded("stop_tokens"), "stop_token_ids");
        assert_eq!(reworded("constraint"), "guided_regex");
        assert_eq!(reworded("top_p"), "top_p");
    }
}
