//! Builds a tokenizer from a GGUF header, to give the ids that llama.cpp gives.

use tokenizers::normalizers::Prepend;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::added::AddedToken;
use super::pieces::{self, BpeSettings, Pieces, Vocabulary};
use super::sentencepiece::SentencePiece;
use super::spelling::{SPACE_MARK, Spelling};
use super::words::Step;
use super::{Stages, Tokenizer, chatglm, named_splits};
use crate::error::{Problem, quoted};
use crate::fields::{self, Fields};
use crate::gguf::Metadata;

/// The values of `tokenizer.ggml.token_type` that are not ordinary pieces.
const UNKNOWN: u8 = 2;
const CONTROL: u8 = 3;
const USER_DEFINED: u8 = 4;
const UNUSED: u8 = 5;

impl Tokenizer {
    pub(crate) fn from_gguf(metadata: &Metadata, vocab_size: usize) -> Result<Self, Problem> {
        let mut stages = match metadata.fields.require("tokenizer.ggml.model")? {
            "gpt2" => byte_level(metadata, vocab_size)?,
            "llama" => sentencepiece(metadata, vocab_size)?,
            other => {
                let name = quoted(other);
                return Err(format!(
                    "the tokenizer {name} is not supported; only \"gpt2\" and \"llama\" are"
                ));
            }
        };
        // What the publisher's tokenizer does, and the header has no key for.
        match metadata.fields.get("general.architecture")? {
            Some("chatglm" | "glm4") => {
                stages.start_tokens =
                    chatglm::start_tokens(&stages.added).unwrap_or(stages.start_tokens);
            }
            Some("phi3") if stages.strips_leading_space => {
                for token in &mut stages.added {
                    token.rstrip =
                        !["<unk>", "<s>", "<|endoftext|>"].contains(&token.text.as_str());
                }
            }
            _ => {}
        }
        Self::new(stages)
    }
}

/// The id of the token with a role such as `bos` or `eos`.
pub(crate) fn gguf_token(fields: &Fields, role: &str) -> Result<Option<u32>, Problem> {
    let is_sentencepiece = fields.get("tokenizer.ggml.model")? == Some("llama");
    let default = match role {
        "bos" if is_sentencepiece => Some(1),
        "eos" if is_sentencepiece => Some(2),
        _ => None,
    };
    let id: Option<i64> = fields.get(&format!("tokenizer.ggml.{role}_token_id"))?;
    // Converters write -1 for "none", as a signed number or not.
    Ok(id
        .or(default)
        .and_then(|id| id.try_into().ok())
        .filter(|&id| id != u32::MAX))
}

fn byte_level(metadata: &Metadata, vocab_size: usize) -> Result<Stages, Problem> {
    let name = metadata
        .fields
        .get("tokenizer.ggml.pre")?
        .filter(|name: &&str| !name.is_empty());
    // The files of these families are mostly older than the key, and each has one tokenizer.
    let family = metadata.fields.get("general.architecture")?;
    let name = name.or(family.filter(|family| ["falcon", "mpt"].contains(family)));
    if name.is_none() {
        tracing::warn!(
            "the GGUF file names no pre-tokenizer, so replies may be poor; use a newer conversion"
        );
    }
    let name = name.unwrap_or("default");
    let split = named_splits::find(name).ok_or_else(|| {
        format!(
            "the pre-tokenizer {} is not supported; use the model's safetensors form",
            quoted(name)
        )
    })?;
    let word_steps = split
        .patterns
        .iter()
        .map(|pattern| Step::split(pattern))
        .chain([Ok(Step::ByteLevel)]);

    let vocabulary = read_vocabulary(metadata)?;
    let merges = strings(metadata, "tokenizer.ggml.merges")?
        .iter()
        .filter_map(|merge| pieces::merge_halves(merge));
    let settings = BpeSettings {
        ignore_merges: split.ignore_merges,
        ..BpeSettings::default()
    };
    Ok(Stages {
        normalizer: None,
        word_steps: word_steps.collect::<Result<_, _>>()?,
        pieces: Pieces::bpe(&vocabulary, merges, settings)?,
        spellings: vocabulary.spellings(Spelling::ByteLevel, vocab_size)?,
        added: vocabulary.added,
        strips_leading_space: false,
        start_tokens: start_tokens(&metadata.fields, split.adds_start_token)?,
    })
}

fn sentencepiece(metadata: &Metadata, vocab_size: usize) -> Result<Stages, Problem> {
    let vocabulary = read_vocabulary(metadata)?;
    let scores = number_for_each_token(metadata, "tokenizer.ggml.scores")?;
    let scored = vocabulary
        .open_pieces()
        .map(|(piece, id)| (piece, id, scores.map_or(0.0, |scores| scores[id as usize])));
    let adds_space = metadata
        .fields
        .get("tokenizer.ggml.add_space_prefix")?
        .unwrap_or(true);
    Ok(Stages {
        // Unlike Metaspace, this puts a space even before a text that starts with one.
        normalizer: adds_space.then(|| Prepend::new(" ".to_owned()).into()),
        word_steps: vec![Step::Metaspace {
            mark: SPACE_MARK,
            prepend: PrependScheme::Never,
            split: false,
        }],
        pieces: Pieces::SentencePiece(Box::new(SentencePiece::new(scored))),
        spellings: vocabulary.spellings(Spelling::SentencePiece, vocab_size)?,
        added: vocabulary.added,
        strips_leading_space: adds_space,
        start_tokens: start_tokens(&metadata.fields, true)?,
    })
}

fn read_vocabulary(metadata: &Metadata) -> Result<Vocabulary<'_>, Problem> {
    let kinds = number_for_each_token(metadata, "tokenizer.ggml.token_type")?;
    // Older converters left these typed as ordinary pieces.
    let mut with_roles = Vec::new();
    for role in ["bos", "eos", "eot", "eom"] {
        with_roles.extend(gguf_token(&metadata.fields, role)?);
    }

    let (mut pieces, mut added) = (Vec::new(), Vec::new());
    for (id, text) in (0..).zip(strings(metadata, "tokenizer.ggml.tokens")?) {
        match kinds.map(|kinds| kinds[id as usize] as u8) {
            kind if matches!(kind, Some(UNKNOWN | CONTROL)) || with_roles.contains(&id) => {
                added.push(AddedToken::new(id, text, true));
                // It stays a piece in case it is no marker, which is so for a lone byte.
                pieces.push((text.as_str(), id));
            }
            Some(USER_DEFINED) => added.push(AddedToken::new(id, text, false)),
            Some(UNUSED) => {}
            _ => pieces.push((text.as_str(), id)),
        }
    }
    Ok(Vocabulary::new(pieces, added))
}

fn start_tokens(fields: &Fields, by_default: bool) -> Result<Vec<u32>, Problem> {
    let wanted = fields
        .get("tokenizer.ggml.add_bos_token")?
        .unwrap_or(by_default);
    Ok(gguf_token(fields, "bos")?
        .filter(|_| wanted)
        .into_iter()
        .collect())
}

fn strings<'a>(metadata: &'a Metadata, key: &str) -> Result<&'a [String], Problem> {
    metadata
        .string_lists
        .get(key)
        .map(Vec::as_slice)
        .ok_or_else(|| fields::missing(key))
}

fn number_for_each_token<'a>(
    metadata: &'a Metadata,
    key: &str,
) -> Result<Option<&'a [f32]>, Problem> {
    let tokens = strings(metadata, "tokenizer.ggml.tokens")?.len();
    match metadata.number_lists.get(key) {
        Some(numbers) if numbers.len() != tokens => Err(format!(
            "`{key}` has {} items for {tokens} tokens",
            numbers.len()
        )),
        numbers => Ok(numbers.map(Vec::as_slice)),
    }
}
