//! The tokens that a folder's tokenizer settings name or add.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde_json::Value;

use super::added::AddedToken;
use crate::error::{Error, Problem};
use crate::fields::Fields;

/// Reads `tokenizer_config.json`, and fills its gaps from the older `special_tokens_map.json`.
pub(crate) fn read_settings(folder: &Path) -> Result<Fields, Error> {
    let mut settings = Fields::read_optional(&folder.join("special_tokens_map.json"))?;
    let newer = Fields::read_optional(&folder.join("tokenizer_config.json"))?;
    settings
        .0
        .extend(newer.0.into_iter().filter(|(_, value)| !value.is_null()));
    Ok(settings)
}

/// The text of `bos_token`, `eos_token` and the like.
pub(crate) fn named_tokens(settings: &Fields) -> BTreeMap<String, String> {
    let named = settings.0.iter().filter(|(key, _)| key.ends_with("_token"));
    named
        .filter_map(|(key, token)| Some((key.clone(), token_text(token)?.to_owned())))
        .collect()
}

/// Settings give a token as its text, or as an object.
pub(super) fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

/// Gathers added tokens from both files. One that the model has no row for stays ordinary text.
pub(super) fn added_tokens(
    listed: &[Fields],
    settings: &Fields,
    pieces: &[(&str, u32)],
    vocab_size: usize,
) -> Result<Vec<AddedToken>, Problem> {
    let named = named_tokens(settings);
    let unnamed = ["additional_special_tokens", "extra_special_tokens"]
        .map(|key| settings.value(key)?.as_array());
    let unnamed = unnamed
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(token_text);
    let special: HashSet<&str> = named.values().map(String::as_str).chain(unnamed).collect();

    let mut tokens = BTreeMap::new();
    for &(piece, id) in pieces.iter().filter(|(piece, _)| special.contains(piece)) {
        tokens.insert(id, AddedToken::new(id, piece, true));
    }
    let mut add = |id: u32, entry: &Fields| {
        let text = entry.require("content")?;
        let is_special = entry.flag("special")?;
        let token = AddedToken {
            normalized: entry.get("normalized")?.unwrap_or(!is_special),
            single_word: entry.flag("single_word")?,
            lstrip: entry.flag("lstrip")?,
            rstrip: entry.flag("rstrip")?,
            ..AddedToken::new(id, text, is_special || special.contains(text))
        };
        tokens.insert(id, token);
        Ok::<_, Problem>(())
    };
    for entry in listed {
        add(entry.require("id")?, entry)?;
    }
    for (id, entry) in settings
        .get::<BTreeMap<u32, Fields>>("added_tokens_decoder")?
        .unwrap_or_default()
    {
        add(id, &entry)?;
    }
    Ok(tokens
        .into_values()
        .filter(|token| (token.id as usize) < vocab_size)
        .collect())
}
