//! What to load, as the admin API, the command line, the config file and the store all write it.

use std::path::Path;

use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use sconce_kernels::Format;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::admin::ApiError;
use crate::anchor;
use crate::live::Result;
use crate::model_args::{ModelArgs, QUANTIZED_FORMATS, positive};

const MAX_NAME_BYTES: usize = 256;

/// Turns off for one model what the server's flag sets for all.
const NONE: &str = "none";

/// A model and its own settings. Those left out follow the server's flags.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ModelSpec {
    /// A Hugging Face id, a folder, a .gguf or .onnx file, or script:FILE
    #[arg(value_name = "MODEL")]
    pub source: String,

    /// What requests call it [default: from its source]
    #[arg(long)]
    pub name: Option<String>,

    /// Quantize the weights while loading them
    #[arg(long, value_name = "FORMAT", value_parser = PossibleValuesParser::new(formats()))]
    #[serde(default, deserialize_with = "format")]
    quantize: Option<String>,

    /// The most tokens in a prompt and its reply
    #[arg(long, value_name = "TOKENS", value_parser = positive())]
    #[serde(default, deserialize_with = "tokens")]
    context_length: Option<usize>,

    /// Memory for its KV cache, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[serde(default, deserialize_with = "size")]
    kv_memory: Option<u64>,

    /// A file with a chat template, to use in place of its own, or `none`
    #[arg(long, value_name = "FILE")]
    chat_template: Option<String>,

    /// A smaller model of the same vocabulary, to guess ahead, or `none`
    #[arg(long, value_name = "MODEL")]
    draft: Option<String>,

    /// A tokenizer to use in place of its own: a Hugging Face id, a folder or a file
    #[arg(long, value_name = "SOURCE")]
    pub tokenizer: Option<String>,

    /// How many of the last tokens it reads, if it is an ONNX graph with no past key-values
    #[arg(long, value_name = "TOKENS", value_parser = positive())]
    #[serde(default, deserialize_with = "window")]
    window: Option<usize>,
}

impl ModelSpec {
    /// A model with no settings of its own.
    pub fn new(source: String) -> Self {
        Self {
            source,
            ..Self::default()
        }
    }

    /// Takes its relative paths from `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        let others = self.draft.iter_mut().chain(&mut self.tokenizer);
        for source in others
            .filter(|other| *other != NONE)
            .chain([&mut self.source])
        {
            *source = anchor::model(source, folder);
        }
        if let Some(file) = self.chat_template.as_mut().filter(|file| *file != NONE) {
            *file = anchor::path(file, folder).display().to_string();
        }
    }

    /// Whether both name the same files.
    pub fn has_source_of(&self, other: &Self) -> bool {
        let here = std::env::current_dir().unwrap_or_default();
        let [left, right] = [self, other].map(|spec| anchor::model(&spec.source, &here));
        Path::new(&left) == Path::new(&right)
    }

    /// The server's flags, with this model's settings over them.
    pub(super) fn over(&self, flags: &ModelArgs) -> ModelArgs {
        let mut args = flags.clone();
        if let Some(name) = &self.quantize {
            let mut formats = QUANTIZED_FORMATS.into_iter();
            args.quantize = formats.find(|format| format.name() == name);
        }
        if let Some(file) = &self.chat_template {
            args.chat_template = (file != NONE).then(|| file.into());
        }
        if let Some(draft) = &self.draft {
            args.draft = (draft != NONE).then(|| draft.clone());
        }
        args.tokenizer.clone_from(&self.tokenizer);
        args.window = self.window.or(args.window);
        args.context_length = self.context_length.or(args.context_length);
        args.kv_memory = self.kv_memory.map(ByteSize).or(args.kv_memory);
        args
    }
}

/// Refuses what could not be the name of a model, or an alias.
pub fn check_model_name(name: &str) -> Result<()> {
    let is_plain = name.trim() == name && !name.contains(char::is_control);
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && !matches!(name, "." | "..") {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "a model's name has 1 to {MAX_NAME_BYTES} bytes, with no control characters, no space at \
         either end, and not just dots"
    )))
}

fn formats() -> Vec<&'static str> {
    [&QUANTIZED_FORMATS.map(Format::name)[..], &[NONE]].concat()
}

fn format<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let name = Option::<String>::deserialize(input)?;
    match name.as_deref().filter(|name| !formats().contains(name)) {
        None => Ok(name),
        Some(name) => Err(D::Error::custom(format!(
            "`quantize` cannot be {name:?}: expected one of {}",
            formats().join(", ")
        ))),
    }
}

fn parse_size(text: &str) -> Result<u64, String> {
    text.parse().map(|size: ByteSize| size.as_u64())
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    let expected = r#"`kv_memory` is bytes, or such as "2GiB""#;
    number(input, expected, |text| parse_size(text).ok())
}

fn tokens<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    let expected = "`context_length` is a whole number";
    number(input, expected, |text| text.parse().ok())
}

fn window<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    number(input, "`window` is a whole number", |text| {
        text.parse().ok()
    })
}

/// A number, in quotes or not, as a flag of the same name would take it.
fn number<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, D::Error> {
    let value = Value::deserialize(input)?;
    let parsed = match &value {
        Value::Null => return Ok(None),
        Value::String(text) => parse(text),
        other => other.as_u64().and_then(|whole| parse(&whole.to_string())),
    };
    let refusal = || D::Error::custom(format!("{expected}, and cannot be {value}"));
    parsed.map(Some).ok_or_else(refusal)
}
