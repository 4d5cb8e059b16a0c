//! Breaks a text into the pieces of a SentencePiece model.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, MatchKind};

use super::sentencepiece::SentencePiece;
use super::spelling;
use crate::error::Problem;

/// How far an unknown character scores below the worst piece.
const UNKNOWN_PENALTY: f32 = 10.0;

pub(super) struct Scored {
    /// Pieces that are always taken whole.
    symbols: AhoCorasick,
    symbol_ids: Vec<u32>,
    algorithm: Algorithm,
}

enum Algorithm {
    Bpe(SentencePiece),
    Unigram(Unigram),
}

/// Takes the pieces whose scores have the highest sum.
struct Unigram {
    pieces: HashMap<String, (u32, f32)>,
    byte_tokens: [Option<u32>; 256],
    longest: usize,
    unknown_score: f32,
}

impl Scored {
    pub fn new(
        is_unigram: bool,
        pieces: &[(&str, u32, f32)],
        symbols: &[(&str, u32)],
    ) -> Result<Self, Problem> {
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(symbols.iter().map(|(text, _)| text));
        Ok(Self {
            symbols: searcher.map_err(|error| format!("its own symbols are not valid: {error}"))?,
            symbol_ids: symbols.iter().map(|&(_, id)| id).collect(),
            algorithm: match is_unigram {
                true => Algorithm::Unigram(Unigram::new(pieces)),
                false => Algorithm::Bpe(SentencePiece::new(pieces.iter().copied())),
            },
        })
    }

    pub fn encode(&self, text: &str, tokens: &mut Vec<u32>) {
        let encode = |text, tokens: &mut Vec<u32>| match &self.algorithm {
            Algorithm::Bpe(model) => model.encode(text, tokens),
            Algorithm::Unigram(model) => model.encode(text, tokens),
        };
        let mut done = 0;
        for symbol in self.symbols.find_iter(text) {
            encode(&text[done..symbol.start()], tokens);
            tokens.push(self.symbol_ids[symbol.pattern().as_usize()]);
            done = symbol.end();
        }
        encode(&text[done..], tokens);
    }
}

impl Unigram {
    fn new(scored: &[(&str, u32, f32)]) -> Self {
        let (mut pieces, mut byte_tokens) = (HashMap::new(), [None; 256]);
        for &(piece, id, score) in scored {
            match spelling::lone_byte(piece) {
                Some(byte) => byte_tokens[usize::from(byte)] = Some(id),
                None => _ = pieces.insert(piece.to_owned(), (id, score)),
            }
        }
        let worst = pieces.values().map(|&(_, score)| score).fold(0.0, f32::min);
        Self {
            longest: pieces.keys().map(String::len).max().unwrap_or(0),
            unknown_score: worst - UNKNOWN_PENALTY,
            pieces,
            byte_tokens,
        }
    }

    fn encode(&self, text: &str, tokens: &mut Vec<u32>) {
        // For each place, the best way there: its score, and the start and id of its last piece.
        let mut best: Vec<Option<(f64, usize, Option<u32>)>> = vec![None; text.len() + 1];
        for (start, first) in text.char_indices() {
            let before = best[start].map_or(0.0, |(score, ..)| score);
            let single = start + first.len_utf8();
            let ends = single..=text.len().min(start + self.longest).max(single);
            for end in ends.filter(|&end| text.is_char_boundary(end)) {
                let (id, score) = match self.pieces.get(&text[start..end]) {
                    Some(&(id, score)) => (Some(id), score),
                    None if end == single => (None, self.unknown_score),
                    None => continue,
                };
                let score = before + f64::from(score);
                if best[end].is_none_or(|(known, ..)| score > known) {
                    best[end] = Some((score, start, id));
                }
            }
        }
        let (first, mut end) = (tokens.len(), text.len());
        while let Some((_, start, id)) = best[end] {
            let bytes = text[start..end].bytes().rev();
            match id {
                Some(id) => tokens.push(id),
                None => tokens.extend(bytes.filter_map(|byte| self.byte_tokens[usize::from(byte)])),
            }
            end = start;
        }
        tokens[first..].reverse();
    }
}
