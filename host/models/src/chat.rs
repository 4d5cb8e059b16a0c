//! What a model's publisher says about talking to it: templates, end tokens and settings.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, InFile, Problem};
use crate::fields::Fields;
use crate::files;
use crate::tokenizer::{self, Tokenizer};

/// The name of the template that is used unless another is asked for.
pub(crate) const DEFAULT_TEMPLATE: &str = "default";

/// The folder that holds a model's other templates, each as `NAME.jinja`.
pub(crate) const TEMPLATE_FOLDER: &str = "additional_chat_templates";

/// GGUF has room for one end token of each kind, and drops the rest of a publisher's list.
/// These markers end a reply in every model that has them.
const USUAL_END_MARKERS: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<eos>",
];

/// Reads a chat template that is to stand in for all of a model's own.
pub fn read_chat_template(path: &Path) -> Result<BTreeMap<String, String>, Error> {
    let source = files::read_text(path)?;
    Ok(BTreeMap::from([(DEFAULT_TEMPLATE.to_owned(), source)]))
}

/// The part of [`ModelInfo`](crate::ModelInfo) that does not depend on the weights.
pub(crate) struct ChatSettings {
    pub special_tokens: BTreeMap<String, String>,
    pub end_tokens: Vec<u32>,
    pub templates: BTreeMap<String, String>,
    pub generation_config: Map<String, Value>,
}

impl ChatSettings {
    pub fn from_folder(folder: &Path, tokenizer: &Tokenizer) -> Result<Self, Error> {
        let special_tokens = tokenizer::named_tokens(&tokenizer::read_settings(folder)?);
        let mut end_tokens = Vec::new();
        end_tokens.extend(
            special_tokens
                .get("eos_token")
                .and_then(|text| tokenizer.marker_named(text)),
        );

        let mut read_with_end_tokens = |name| {
            let path = folder.join(name);
            let fields = Fields::read_optional(&path)?;
            end_tokens.extend(end_token_ids(&fields).in_file(&path)?);
            Ok::<_, Error>(fields)
        };
        read_with_end_tokens("config.json")?;
        let mut generation_config = read_with_end_tokens("generation_config.json")?.0;
        generation_config.retain(|_, value| !value.is_null());

        Ok(Self {
            special_tokens,
            end_tokens: usable(end_tokens, tokenizer),
            templates: read_templates(folder)?,
            generation_config,
        })
    }

    pub fn from_gguf(fields: &Fields, tokenizer: &Tokenizer) -> Result<Self, Problem> {
        let mut special_tokens = BTreeMap::new();
        for (name, role) in [
            ("bos", "bos"),
            ("eos", "eos"),
            ("unk", "unknown"),
            ("pad", "padding"),
        ] {
            let token = tokenizer::gguf_token(fields, role)?;
            if let Some(bytes) = token.and_then(|token| tokenizer.token_bytes(token)) {
                special_tokens.insert(
                    format!("{name}_token"),
                    String::from_utf8_lossy(bytes).into_owned(),
                );
            }
        }

        let mut end_tokens: Vec<u32> = USUAL_END_MARKERS
            .iter()
            .filter_map(|text| tokenizer.marker_named(text))
            .collect();
        for role in ["eos", "eot", "eom"] {
            end_tokens.extend(tokenizer::gguf_token(fields, role)?);
        }

        let mut templates = BTreeMap::new();
        for key in fields.0.keys() {
            let name = match key.strip_prefix("tokenizer.chat_template") {
                Some("") => Some(DEFAULT_TEMPLATE),
                rest => rest.and_then(|rest| rest.strip_prefix('.')),
            };
            if let Some(name) = name {
                templates.insert(name.to_owned(), fields.require(key)?);
            }
        }

        let settings = [
            ("temperature", "temp"),
            ("top_k", "top_k"),
            ("top_p", "top_p"),
            ("min_p", "min_p"),
            ("repetition_penalty", "penalty_repeat"),
        ];
        let read_setting = |(name, key): (&str, &str)| {
            Some((
                name.to_owned(),
                fields.value(&format!("general.sampling.{key}"))?.clone(),
            ))
        };
        let generation_config = settings.into_iter().filter_map(read_setting).collect();

        Ok(Self {
            special_tokens,
            end_tokens: usable(end_tokens, tokenizer),
            templates,
            generation_config,
        })
    }
}

fn end_token_ids(config: &Fields) -> Result<Vec<u32>, Problem> {
    let ids: Vec<i64> = match config.value("eos_token_id") {
        None => Vec::new(),
        Some(Value::Array(_)) => config
            .require::<Vec<Option<i64>>>("eos_token_id")?
            .into_iter()
            .flatten()
            .collect(),
        Some(_) => vec![config.require("eos_token_id")?],
    };
    // Some publishers write -1 for "none".
    Ok(ids
        .into_iter()
        .filter_map(|id| id.try_into().ok())
        .collect())
}

/// Sorts ids, and leaves out repeats and those that the model can never draw.
fn usable(mut tokens: Vec<u32>, tokenizer: &Tokenizer) -> Vec<u32> {
    // ChatGLM ends a reply by opening the next turn, which often only its code says.
    if tokenizer.marker_named("[gMASK]").is_some() {
        let roles = ["<|user|>", "<|observation|>"].into_iter();
        tokens.extend(roles.filter_map(|role| tokenizer.marker_named(role)));
    }
    // Some of Gemma's settings leave this out, and the model then repeats it without end.
    tokens.extend(tokenizer.marker_named("<end_of_turn>"));
    tokens.retain(|&token| (token as usize) < tokenizer.vocab_size());
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}

/// Finds a folder's chat templates. As in transformers, `.jinja` files win over JSON.
fn read_templates(folder: &Path) -> Result<BTreeMap<String, String>, Error> {
    let mut templates = BTreeMap::new();
    for name in ["chat_template.json", "tokenizer_config.json"] {
        let path = folder.join(name);
        templates.extend(listed_templates(&Fields::read_optional(&path)?).in_file(&path)?);
    }

    let mut sources = vec![(
        DEFAULT_TEMPLATE.to_owned(),
        folder.join("chat_template.jinja"),
    )];
    for entry in folder
        .join(TEMPLATE_FOLDER)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
    {
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".jinja") {
            sources.push((name.to_owned(), entry.path()));
        }
    }
    for (name, path) in sources.into_iter().filter(|(_, path)| path.exists()) {
        // Git may have checked the file out with Windows line ends, which the model never saw.
        templates.insert(name, files::read_text(&path)?.replace("\r\n", "\n"));
    }
    Ok(templates)
}

/// The `chat_template` key holds one template, or several with their names.
fn listed_templates(fields: &Fields) -> Result<BTreeMap<String, String>, Problem> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    const KEY: &str = "chat_template";
    Ok(match fields.value(KEY) {
        None => BTreeMap::new(),
        Some(Value::Array(_)) => {
            let list: Vec<Named> = fields.require(KEY)?;
            list.into_iter()
                .map(|named| (named.name, named.template))
                .collect()
        }
        Some(Value::Object(_)) => fields.require(KEY)?,
        Some(_) => BTreeMap::from([(DEFAULT_TEMPLATE.to_owned(), fields.require(KEY)?)]),
    })
}
