//! Builds a tokenizer from `tokenizer.json` and the settings beside it.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::added::AddedToken;
use super::pieces::{self, BpeSettings, Pieces, Vocabulary};
use super::settings::{added_tokens, read_settings, token_text};
use super::spelling::{SPACE_MARK, Spelling};
use super::word_piece::WordPiece;
use super::words::{self, Step};
use super::{Stages, Tokenizer, from_model};
use crate::error::{Error, InFile, Problem, quoted};
use crate::fields::Fields;
use crate::files::{self, parse_json};

/// The file, with its two long lists left unparsed until their form is known.
#[derive(Deserialize)]
struct TokenizerFile<'a> {
    added_tokens: Option<Vec<Fields>>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(default)]
    decoder: Value,
    #[serde(borrow)]
    model: ModelSection<'a>,
}

#[derive(Deserialize)]
struct ModelSection<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
}

impl Tokenizer {
    pub(crate) fn from_folder(folder: &Path, vocab_size: usize) -> Result<Self, Error> {
        let path = folder.join("tokenizer.json");
        if path.exists() {
            return Self::from_file(&path, vocab_size);
        }
        let problem = "the file is missing; saving the tokenizer with transformers writes it";
        let model = from_model::file_in(folder).ok_or_else(|| Error::file(&path, problem))?;
        Self::from_model_file(&model, vocab_size)
    }

    /// Reads a `tokenizer.json` of any name, and the settings in its folder.
    pub(crate) fn from_file(path: &Path, vocab_size: usize) -> Result<Self, Error> {
        let settings = read_settings(path.parent().unwrap_or(path))?;
        Self::from_json(&files::read_text(path)?, &settings, vocab_size).in_file(path)
    }

    pub(super) fn from_json(
        text: &str,
        settings: &Fields,
        vocab_size: usize,
    ) -> Result<Self, Problem> {
        let file: TokenizerFile<'_> = parse_json(text)?;
        let model = &file.model;
        // Old files do not name their model.
        let (own_pieces, scores): (Vec<(String, u32)>, Option<Vec<f64>>) = match model
            .kind
            .as_deref()
        {
            Some("BPE" | "WordPiece") | None if model.merges.is_some() || model.is_word_piece() => {
                (
                    parse_json::<HashMap<_, _>>(model.vocab.get())?
                        .into_iter()
                        .collect(),
                    None,
                )
            }
            Some("Unigram") | None => {
                let scored: Vec<(String, f64)> = parse_json(model.vocab.get())?;
                let (pieces, scores) = scored
                    .into_iter()
                    .zip(0..)
                    .map(|((piece, score), id)| ((piece, id), score))
                    .unzip();
                (pieces, Some(scores))
            }
            Some("BPE") => return Err("its BPE model has no `merges`".into()),
            Some(other) => {
                return Err(format!(
                    "the tokenizer {} is not supported; only BPE, Unigram and WordPiece are",
                    quoted(other)
                ));
            }
        };
        let pieces: Vec<_> = own_pieces
            .iter()
            .map(|(piece, id)| (piece.as_str(), *id))
            .collect();
        let added = added_tokens(
            file.added_tokens.as_deref().unwrap_or_default(),
            settings,
            &pieces,
            vocab_size,
        )?;
        let vocabulary = Vocabulary::new(pieces, added);

        let is_byte_level = [&file.decoder, &file.pre_tokenizer]
            .iter()
            .any(|stage| find(stage, "ByteLevel").is_some());
        let spelling = if is_byte_level {
            Spelling::ByteLevel
        } else if model.is_word_piece() {
            Spelling::WordPiece
        } else {
            Spelling::SentencePiece
        };
        let mut stages = Stages {
            normalizer: read_normalizer(&file.normalizer)?,
            word_steps: read_stage(&file.pre_tokenizer, "pre_tokenizer")?
                .map_or(Ok(Vec::new()), words::steps_of)?,
            pieces: match scores {
                Some(scores) => Pieces::unigram(
                    &vocabulary,
                    scores.into_iter(),
                    model.unk_id,
                    model.byte_fallback == Some(true),
                )?,
                None if model.is_word_piece() => model.word_piece(&vocabulary)?,
                None => model.bpe(&vocabulary)?,
            },
            spellings: vocabulary.spellings(spelling, vocab_size)?,
            strips_leading_space: model.is_word_piece() || strips_leading_space(&file.decoder),
            start_tokens: start_tokens(&file.post_processor, settings, &vocabulary.added)?,
            added: vocabulary.added,
        };
        if file.pre_tokenizer.is_null() && find(&file.normalizer, "Prepend").is_some() {
            update_early_llama(&mut stages, settings)?;
        }
        Self::new(stages)
    }
}

impl ModelSection<'_> {
    fn is_word_piece(&self) -> bool {
        match &self.kind {
            Some(kind) => kind == "WordPiece",
            None => self.max_input_chars_per_word.is_some(),
        }
    }

    fn word_piece(&self, vocabulary: &Vocabulary<'_>) -> Result<Pieces, Problem> {
        let model = WordPiece::new(
            vocabulary,
            self.unk_token.as_deref().unwrap_or("[UNK]"),
            self.continuing_subword_prefix.as_deref().unwrap_or("##"),
            self.max_input_chars_per_word.unwrap_or(100),
        );
        model.map(|model| Pieces::WordPiece(Box::new(model)))
    }

    fn bpe(&self, vocabulary: &Vocabulary<'_>) -> Result<Pieces, Problem> {
        if [&self.continuing_subword_prefix, &self.end_of_word_suffix]
            .into_iter()
            .flatten()
            .any(|affix| !affix.is_empty())
        {
            return Err(
                "BPE with `continuing_subword_prefix` or `end_of_word_suffix` is not supported"
                    .into(),
            );
        }
        let settings = BpeSettings {
            unknown_piece: self.unk_token.clone(),
            fuse_unknown: self.fuse_unk == Some(true),
            byte_fallback: self.byte_fallback == Some(true),
            ignore_merges: self.ignore_merges == Some(true),
        };
        // Older files write each merge as one string, and newer ones as a pair.
        let merges = self.merges.map_or("[]", RawValue::get);
        if let Ok(merges) = serde_json::from_str::<Vec<String>>(merges) {
            return Pieces::bpe(
                vocabulary,
                merges
                    .iter()
                    .filter_map(|merge| pieces::merge_halves(merge)),
                settings,
            );
        }
        let merges: Vec<(String, String)> = parse_json(merges)?;
        Pieces::bpe(
            vocabulary,
            merges
                .iter()
                .map(|(left, right)| (left.as_str(), right.as_str())),
            settings,
        )
    }
}

fn read_stage<T: serde::de::DeserializeOwned>(
    stage: &Value,
    name: &str,
) -> Result<Option<T>, Problem> {
    // Some of the library's types can only be read from text.
    serde_json::from_str(&stage.to_string()).map_err(|_| match stage["type"].as_str() {
        Some(kind) => format!(
            "its `{name}` of type {} is damaged or not supported",
            quoted(kind)
        ),
        None => format!("its `{name}` is damaged"),
    })
}

fn read_normalizer(stage: &Value) -> Result<Option<tokenizers::NormalizerWrapper>, Problem> {
    super::charsmap::check(stage)?;
    read_stage(stage, "normalizer")
}

/// Finds a step of some type in a stage, which may be a sequence of steps.
pub(super) fn find<'a>(stage: &'a Value, kind: &str) -> Option<&'a Value> {
    if stage["type"] == kind {
        return Some(stage);
    }
    stage
        .as_object()?
        .values()
        .filter_map(Value::as_array)
        .flatten()
        .find_map(|step| find(step, kind))
}

fn strips_leading_space(decoder: &Value) -> bool {
    let strips = |step: &Value| step["content"] == " " && step["start"] != 0;
    let prepends =
        |step: &Value| step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
    find(decoder, "Strip").is_some_and(strips) || find(decoder, "Metaspace").is_some_and(prepends)
}

/// The tokens that come before the text in the post-processor's template.
fn start_tokens(
    post_processor: &Value,
    settings: &Fields,
    added: &[AddedToken],
) -> Result<Vec<u32>, Problem> {
    let Some(template) = find(post_processor, "TemplateProcessing") else {
        let wanted = settings.flag("add_bos_token")?;
        let text = settings
            .value("bos_token")
            .and_then(token_text)
            .filter(|_| wanted);
        return Ok(added
            .iter()
            .filter(|token| Some(token.text.as_str()) == text)
            .map(|token| token.id)
            .take(1)
            .collect());
    };
    let items = template["single"].as_array().into_iter().flatten();
    let mut tokens = Vec::new();
    for name in items.map_while(|item| item["SpecialToken"]["id"].as_str()) {
        let ids = Vec::<u32>::deserialize(&template["special_tokens"][name]["ids"]);
        tokens.extend(
            ids.map_err(|_| format!("its `post_processor` gives no ids for {}", quoted(name)))?,
        );
    }
    Ok(tokens)
}

/// Early conversions of Llama's tokenizer put a space after every marker, by way of a normalizer.
/// transformers replaces that with what the settings ask for, and so does this.
fn update_early_llama(stages: &mut Stages, settings: &Fields) -> Result<(), Problem> {
    if !matches!(
        settings.get("tokenizer_class")?,
        Some("LlamaTokenizer" | "LlamaTokenizerFast")
    ) {
        return Ok(());
    }
    let adds_space = settings.get("add_prefix_space")?.unwrap_or(true);
    let prepend = match (adds_space, settings.flag("legacy")?) {
        (false, _) => PrependScheme::Never,
        (true, false) => PrependScheme::First,
        (true, true) => PrependScheme::Always,
    };
    stages.normalizer = None;
    stages.word_steps = vec![Step::Metaspace {
        mark: SPACE_MARK,
        prepend,
        split: false,
    }];
    stages.strips_leading_space = adds_space;
    Ok(())
}
