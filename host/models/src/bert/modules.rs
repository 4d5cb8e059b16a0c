//! What sentence-transformers keeps beside a model: its list of modules, and its settings.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::checkpoint::MAX_CONTEXT_LENGTH;
use crate::error::{Error, InFile, Problem, quoted};
use crate::fields::Fields;
use crate::files;
use crate::tokenizer::TextSettings;

pub(crate) const MODULES_FILE: &str = "modules.json";
pub(crate) const SETTINGS_FILES: [&str; 2] = [
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
];

/// Real models have up to four.
const MAX_MODULES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Pooling,
    Dense,
    Normalize,
}

pub(super) struct Modules {
    /// Those after the transformer, each with its folder. The first pools, and no other does.
    pub list: Vec<(Kind, PathBuf)>,
    pub max_tokens: Option<usize>,
    pub text: TextSettings,
    pub is_cross_encoder: bool,
}

impl Modules {
    /// A plain transformers model has none of these files.
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let [input_path, model_path] = SETTINGS_FILES.map(|name| folder.join(name));
        let input = Fields::read_optional(&input_path)?;
        let model = Fields::read_optional(&model_path)?;
        let limit = "max_seq_length";
        let max_tokens = (input.value(limit)).map(|_| input.size(limit, None, MAX_CONTEXT_LENGTH));
        let list = read_list(folder)?.into_iter();
        Ok(Self {
            list: list.map(|(kind, path)| (kind, folder.join(path))).collect(),
            max_tokens: max_tokens.transpose().in_file(&input_path)?,
            text: TextSettings {
                lowercase: input.flag("do_lower_case").in_file(&input_path)?,
                prefix: default_prompt(&model).in_file(&model_path)?,
            },
            is_cross_encoder: model
                .value("model_type")
                .is_some_and(|kind| kind == "CrossEncoder"),
        })
    }
}

/// The folders whose files a model needs, each with whether it holds weights.
pub(crate) fn module_folders(folder: &Path) -> Result<Vec<(String, bool)>, Error> {
    let with_files = read_list(folder)?
        .into_iter()
        .filter(|(kind, _)| *kind != Kind::Normalize);
    Ok(with_files
        .map(|(kind, path)| (path, kind == Kind::Dense))
        .collect())
}

fn read_list(folder: &Path) -> Result<Vec<(Kind, String)>, Error> {
    let path = folder.join(MODULES_FILE);
    match path.exists() {
        true => parse_list(files::read_json(&path)?).in_file(&path),
        false => Ok(Vec::new()),
    }
}

#[derive(Deserialize)]
struct Entry {
    /// A Python class, which is only ever a name here.
    #[serde(rename = "type")]
    class: String,
    path: Option<String>,
}

fn parse_list(entries: Vec<Entry>) -> Result<Vec<(Kind, String)>, Problem> {
    if entries.len() > MAX_MODULES {
        return Err(format!("it lists more than {MAX_MODULES} modules"));
    }
    let mut list = Vec::new();
    for (index, Entry { class, path }) in entries.into_iter().enumerate() {
        let path = path.unwrap_or_default();
        let own = class.strip_prefix("sentence_transformers.");
        let kind = match (index, own.and_then(|class| class.rsplit('.').next())) {
            (0, Some("Transformer")) if path.is_empty() => continue,
            (1, Some("Pooling")) => Kind::Pooling,
            (2.., Some("Dense")) => Kind::Dense,
            (2.., Some("Normalize")) => Kind::Normalize,
            _ => {
                return Err(format!(
                    "the module {} is not supported in place {index}; a model may have a \
                     Transformer in its top folder, then Pooling, then Dense and Normalize",
                    quoted(&class)
                ));
            }
        };
        if kind != Kind::Normalize && !files::stays_inside(&path) {
            return Err(format!(
                "{} is not a folder inside the model's",
                quoted(&path)
            ));
        }
        list.push((kind, path));
    }
    Ok(list)
}

fn default_prompt(settings: &Fields) -> Result<String, Problem> {
    let Some(name) = settings.get::<&str>("default_prompt_name")? else {
        return Ok(String::new());
    };
    let prompts: Fields = settings.get("prompts")?.unwrap_or_default();
    let prompt = prompts.value(name).and_then(|prompt| prompt.as_str());
    let lacking = || format!("`prompts` lacks the default one, {}", quoted(name));
    prompt.map(str::to_owned).ok_or_else(lacking)
}
