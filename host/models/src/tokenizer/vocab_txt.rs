//! Reads the `vocab.txt` of a BERT model that is older than `tokenizer.json`.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::settings::token_text;
use crate::error::{Error, InFile, quoted};
use crate::fields::Fields;
use crate::files;

pub(crate) const VOCAB_FILE: &str = "vocab.txt";

/// The `tokenizer.json` that transformers would make of it.
pub(super) fn as_json(path: &Path, settings: &Fields) -> Result<String, Error> {
    let folder = path.parent().unwrap_or(path);
    let text = files::read_text(path)?;
    let pieces = text.lines().zip(0u32..);
    let vocab: Map<_, _> = pieces
        .map(|(piece, id)| (piece.to_owned(), id.into()))
        .collect();
    let special = |key: &str, usual: &'static str| {
        let text = settings.value(key).and_then(token_text).unwrap_or(usual);
        let lacking = || Error::file(path, format!("it lacks the token {}", quoted(text)));
        Ok::<_, Error>(json!([text, vocab.get(text).ok_or_else(lacking)?]))
    };
    let (cls, sep) = (
        special("cls_token", "[CLS]")?,
        special("sep_token", "[SEP]")?,
    );
    let unknown = special("unk_token", "[UNK]")?;
    let marker = |token: &Value| json!({ "content": token[0], "id": token[1], "special": true });
    let markers = [&cls, &sep, &unknown].map(marker);
    let switch = |key| settings.get::<bool>(key).in_file(folder);
    let file = json!({
        "added_tokens": markers,
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": switch("tokenize_chinese_chars")?.unwrap_or(true),
            "strip_accents": switch("strip_accents")?,
            "lowercase": switch("do_lower_case")?.unwrap_or(true),
        },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "cls": cls, "sep": sep },
        "model": { "type": "WordPiece", "unk_token": unknown[0], "vocab": vocab },
    });
    Ok(file.to_string())
}
