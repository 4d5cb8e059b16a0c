//! SentencePiece's BPE, which GGUF stores as a score for each piece, with no list of merges.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::spelling;

pub(super) struct SentencePiece {
    /// Each piece's id and rank. The piece with the highest rank is made first.
    pieces: HashMap<String, (u32, i32)>,
    byte_tokens: [Option<u32>; 256],
}

/// Two neighbours that would make a piece: its rank, its start and its end. Ties go to the left.
type Candidate = (i32, Reverse<usize>, usize);

impl SentencePiece {
    pub fn new<'a>(scored: impl Iterator<Item = (&'a str, u32, f32)>) -> Self {
        let mut model = Self {
            pieces: HashMap::new(),
            byte_tokens: [None; 256],
        };
        for (piece, id, score) in scored {
            match spelling::lone_byte(piece) {
                Some(byte) => model.byte_tokens[usize::from(byte)] = Some(id),
                None => drop(model.pieces.insert(piece.to_owned(), (id, rank(score)))),
            }
        }
        model
    }

    /// Starts from characters, and joins the best pair of neighbours until none makes a piece.
    pub fn encode(&self, text: &str, tokens: &mut Vec<u32>) {
        // Symbols are known by the byte they start at. One that was joined to its left has no end.
        let mut ends: Vec<Option<usize>> = vec![None; text.len() + 1];
        let mut previous: Vec<Option<usize>> = vec![None; text.len() + 1];
        let mut candidates = BinaryHeap::new();
        for (start, c) in text.char_indices() {
            let end = start + c.len_utf8();
            ends[start] = Some(end);
            previous[end] = Some(start);
            candidates.extend(previous[start].and_then(|left| self.candidate(text, left, end)));
        }

        while let Some((_, Reverse(start), end)) = candidates.pop() {
            // The pair is stale if either half has been joined to something else since.
            let Some(middle) = ends[start].filter(|&middle| ends[middle] == Some(end)) else {
                continue;
            };
            ends[start] = Some(end);
            ends[middle] = None;
            previous[end] = Some(start);
            candidates.extend(previous[start].and_then(|left| self.candidate(text, left, end)));
            candidates
                .extend(ends[end].and_then(|right_end| self.candidate(text, start, right_end)));
        }

        let mut start = 0;
        while let Some(end) = ends[start] {
            let symbol = &text[start..end];
            match self.pieces.get(symbol) {
                Some(&(id, _)) => tokens.push(id),
                None => tokens.extend(
                    symbol
                        .bytes()
                        .filter_map(|byte| self.byte_tokens[usize::from(byte)]),
                ),
            }
            start = end;
        }
    }

    fn candidate(&self, text: &str, start: usize, end: usize) -> Option<Candidate> {
        self.pieces
            .get(&text[start..end])
            .map(|&(_, rank)| (rank, Reverse(start), end))
    }
}

/// An integer that sorts as the score does.
fn rank(score: f32) -> i32 {
    let magnitude = score.abs().to_bits().cast_signed();
    if score < 0.0 { -magnitude } else { magnitude }
}
