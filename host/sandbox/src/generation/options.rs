//! A generation's options, and those of them that the host reads.

use sconce_engine::{Constraint, MAX_TOP_LOGPROBS};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::seal::Seal;
use crate::account::MemoryLease;
use crate::grammar::{CONSTRAINT_OPTION, read_constraint};
use crate::plugin::{PICK_OPTION, Pick};
use crate::{Error, ServedModel};

/// The JSON of all options together. A bias for every token of a large vocabulary fits.
const MAX_OPTIONS_BYTES: usize = 4 << 20;

/// The longest name of an option that an error quotes.
const MAX_NAME_CHARS: usize = 100;

/// The most memory that a byte of JSON takes once it is parsed.
const PARSED_BYTES_PER_BYTE: usize = size_of::<Value>() / 2;

/// Marks the keys that samplers and formatters pass to each other, which no client may set.
pub(super) const RESERVED_PREFIX: &str = "sconce:";

/// Names the options that must not be ignored. A plugin that honours one takes it off the list.
const REQUIRED_OPTIONS: &str = "required_options";

/// What the API plugin gave, with what other plugins have set since.
pub(super) struct Options {
    values: Map<String, Value>,
    bytes: usize,
    memory: MemoryLease,
}

/// The options that the host acts on.
pub(super) struct HostOptions {
    pub(super) max_tokens: Option<usize>,
    pub(super) stop_strings: Vec<String>,
    /// With the model's own, unless they are to be ignored.
    pub(super) stop_tokens: Vec<u32>,
    pub(super) constraint: Option<Constraint>,
    pub(super) logprobs: Option<usize>,
    pub(super) prompt_logprobs: Option<usize>,
}

impl Options {
    pub(super) fn parse(json: &str, memory: MemoryLease) -> Result<Self, Error> {
        check_size(json.len())?;
        memory.grow(json.len() * PARSED_BYTES_PER_BYTE)?;
        let mut values: Map<String, Value> = match json {
            "" => Map::new(),
            json => serde_json::from_str(json).map_err(|error| {
                Error::invalid(format!("the options must be a JSON object: {error}"))
            })?,
        };
        values.retain(|key, _| !key.starts_with(RESERVED_PREFIX));
        let bytes = json.len();
        Ok(Self {
            values,
            bytes,
            memory,
        })
    }

    /// The plugins that the request picks.
    pub(super) fn pick(&self) -> Result<Pick, Error> {
        let expected = "an object with any of `template` (a name), `samplers` and `formatters` \
                        (lists of names)";
        let pick = |value: &Value| Pick::deserialize(value).ok().filter(|_| value.is_object());
        Ok(self.read(PICK_OPTION, expected, pick)?.unwrap_or_default())
    }

    pub(super) fn check(&self, seal: &Seal) -> Result<(), Error> {
        let mut values = self.values.iter();
        values.try_for_each(|(key, value)| seal.check_option(key, value))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(|value| !value.is_null())
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(&self.values).expect("JSON values always serialize")
    }

    pub(super) fn set(
        &mut self,
        key: String,
        json: &str,
        seal: Option<&Seal>,
    ) -> Result<(), Error> {
        let bytes = self.bytes + key.len() + json.len();
        check_size(bytes)?;
        self.memory
            .grow((bytes - self.bytes) * PARSED_BYTES_PER_BYTE)?;
        let value = serde_json::from_str(json)
            .map_err(|error| Error::invalid(format!("an option must be JSON: {error}")))?;
        seal.map_or(Ok(()), |seal| seal.check_option(&key, &value))?;
        self.values.insert(key, value);
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn for_host(&self, model: &ServedModel) -> Result<HostOptions, Error> {
        let vocab_size = model.tokenizer.vocab_size();
        let token = |value: &Value| {
            count(value)
                .filter(|&id| id < vocab_size)
                .map(|id| id as u32)
        };
        let expected = format!("a list of token ids below {vocab_size}");
        let stop_tokens = self.read("stop_tokens", &expected, |value| list(value, token))?;
        let mut stop_tokens = stop_tokens.unwrap_or_default();
        if self.read("ignore_eos", "true or false", Value::as_bool)? != Some(true) {
            stop_tokens.extend(&model.info.end_tokens);
        }
        stop_tokens.sort_unstable();
        stop_tokens.dedup();

        let string = |value: &Value| value.as_str().map(str::to_owned);
        let names = |value: &Value| list(value, string);
        let ignored = self.read(REQUIRED_OPTIONS, "a list of names of options", names)?;
        if let Some(name) = ignored.iter().flatten().find(|name| self.has(name)) {
            let name: String = name.chars().take(MAX_NAME_CHARS).collect();
            let message = format!(
                "`{name}` cannot be honoured by the samplers and formatters of this request; leave \
                 it out, or check `{PICK_OPTION}` and the model's binding"
            );
            return Err(Error::invalid_option(&name, message));
        }
        let stop_strings = self.read("stop", "a list of strings", |value| list(value, string))?;
        let alternatives = |value: &Value| count(value).filter(|&top| top <= MAX_TOP_LOGPROBS);
        let expected = format!("a whole number from 0 to {MAX_TOP_LOGPROBS}");
        let kinds = "an object with one of `json_schema`, `regex` (a string) and `lark` (a string)";
        Ok(HostOptions {
            constraint: self.read(CONSTRAINT_OPTION, kinds, read_constraint)?,
            max_tokens: self.read("max_tokens", "a whole number, 0 or more", count)?,
            stop_strings: stop_strings.unwrap_or_default(),
            stop_tokens,
            logprobs: self.read("logprobs", &expected, alternatives)?,
            prompt_logprobs: self.read("prompt_logprobs", &expected, alternatives)?,
        })
    }

    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let value = self.values.get(name).filter(|value| !value.is_null());
        let wrong = || Error::invalid_option(name, format!("`{name}` must be {expected}"));
        value
            .map(|value| convert(value).ok_or_else(wrong))
            .transpose()
    }
}

fn check_size(bytes: usize) -> Result<(), Error> {
    match bytes {
        0..=MAX_OPTIONS_BYTES => Ok(()),
        _ => Err(Error::invalid(format!(
            "the options take {bytes} bytes, over the limit of {MAX_OPTIONS_BYTES}"
        ))),
    }
}

/// Some languages write every number as a float, so `16.0` counts.
fn count(value: &Value) -> Option<usize> {
    let number = value.as_f64()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

/// A lone item stands for a list of one.
fn list<T>(value: &Value, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(item).collect()
}
