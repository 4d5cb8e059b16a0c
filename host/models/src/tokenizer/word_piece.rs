//! BERT's way to break a word: the longest piece that fits, again and again.

use std::collections::HashMap;

use super::pieces::Vocabulary;
use crate::error::{Problem, quoted};

pub(super) struct WordPiece {
    /// The pieces that begin a word, and those that continue one, less their prefix.
    pieces: [HashMap<String, u32>; 2],
    longest_bytes: usize,
    /// Stands for a whole word that is too long or cannot be spelled.
    unknown: u32,
    max_word_chars: usize,
}

impl WordPiece {
    pub fn new(
        vocabulary: &Vocabulary<'_>,
        unknown: &str,
        prefix: &str,
        max_word_chars: usize,
    ) -> Result<Self, Problem> {
        let found = vocabulary
            .pieces
            .iter()
            .find(|&&(piece, _)| piece == unknown);
        let lacking = || format!("its vocabulary lacks the token {}", quoted(unknown));
        let after = |prefix: &str| -> HashMap<String, u32> {
            let rest =
                |(piece, id): (&str, u32)| Some((piece.strip_prefix(prefix)?.to_owned(), id));
            vocabulary.open_pieces().filter_map(rest).collect()
        };
        let pieces = [after(""), after(prefix)];
        Ok(Self {
            longest_bytes: pieces[0].keys().map(String::len).max().unwrap_or(0),
            pieces,
            unknown: found.ok_or_else(lacking)?.1,
            max_word_chars,
        })
    }

    pub fn encode(&self, word: &str, tokens: &mut Vec<u32>) {
        let start = tokens.len();
        if word.chars().nth(self.max_word_chars).is_some() || self.spell(word, tokens).is_none() {
            tokens.truncate(start);
            tokens.push(self.unknown);
        }
    }

    fn spell(&self, word: &str, tokens: &mut Vec<u32>) -> Option<()> {
        let mut rest = word;
        while !rest.is_empty() {
            let pieces = &self.pieces[usize::from(rest.len() < word.len())];
            let mut ends = (1..=rest.len().min(self.longest_bytes)).rev();
            let (token, end) = ends.find_map(|end| Some((*pieces.get(rest.get(..end)?)?, end)))?;
            tokens.push(token);
            rest = &rest[end..];
        }
        Some(())
    }
}
