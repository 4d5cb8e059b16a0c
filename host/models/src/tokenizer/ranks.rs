//! GLM-4's `tokenizer.model`, which is tiktoken's format: a token in base64 and its rank on each line.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::pieces::{BpeSettings, Pieces, Vocabulary};
use super::settings::added_tokens;
use super::spelling::{self, Spelling};
use super::words::Step;
use super::{Stages, chatglm, named_splits};
use crate::error::Problem;
use crate::fields::Fields;

/// In base64. Finding a token's merges takes the square of its length.
const MAX_TOKEN_CHARS: usize = 1024;

pub(super) fn read(
    bytes: &[u8],
    listed: &[Fields],
    settings: &Fields,
    vocab_size: usize,
) -> Result<Stages, Problem> {
    let entry = |line: &str| {
        let (token, rank) = line
            .split_once(' ')
            .filter(|(token, _)| (1..=MAX_TOKEN_CHARS).contains(&token.len()))?;
        let token = STANDARD
            .decode(token)
            .ok()?
            .into_iter()
            .map(spelling::byte_to_char);
        Some((token.collect::<String>(), rank.trim().parse::<u32>().ok()?))
    };
    let text = str::from_utf8(bytes)
        .unwrap_or_default()
        .trim_start_matches('\u{feff}');
    let entries: Option<Vec<_>> = text
        .lines()
        .filter(|line| !line.is_empty())
        .map(entry)
        .collect();
    let entries = entries.filter(|entries| entries.len() >= 256).ok_or(
        "it is cut short, or is not a list of tokens with their ranks; delete it and download it again",
    )?;
    let pieces: Vec<_> = entries
        .iter()
        .map(|(piece, rank)| (piece.as_str(), *rank))
        .collect();

    // Any two tokens may join, and those that make the lowest rank go first.
    let ranks: HashMap<_, _> = pieces.iter().copied().collect();
    let mut merges = Vec::new();
    for &(piece, rank) in &pieces {
        let halves = piece.char_indices().map(|(at, _)| piece.split_at(at));
        merges.extend(halves.filter_map(|(left, right)| {
            Some(([rank, *ranks.get(left)?, *ranks.get(right)?], (left, right)))
        }));
    }
    merges.sort_unstable();

    let added = added_tokens(listed, settings, &pieces, vocab_size)?;
    let vocabulary = Vocabulary::new(pieces, added);
    let patterns = named_splits::find("glm4")
        .into_iter()
        .flat_map(|split| split.patterns);
    let steps = patterns
        .map(|pattern| Step::split(pattern))
        .chain([Ok(Step::ByteLevel)]);
    let settings = BpeSettings {
        ignore_merges: true,
        ..BpeSettings::default()
    };
    Ok(Stages {
        normalizer: None,
        word_steps: steps.collect::<Result<_, _>>()?,
        pieces: Pieces::bpe(
            &vocabulary,
            merges.into_iter().map(|(_, halves)| halves),
            settings,
        )?,
        spellings: vocabulary.spellings(Spelling::ByteLevel, vocab_size)?,
        strips_leading_space: false,
        start_tokens: chatglm::start_tokens(&vocabulary.added).unwrap_or_default(),
        added: vocabulary.added,
    })
}
