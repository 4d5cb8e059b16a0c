//! Guesses that a sequence will go on as it did when its last tokens came before.

use std::collections::HashMap;

/// The tokens that must match.
const KEY: usize = 3;
/// The longest match that is told apart from a longer one.
const LONGEST: usize = 16;
/// The most earlier places that are compared, which keeps a repetitive text cheap.
const CANDIDATES: usize = 8;

#[derive(Default)]
pub struct Lookup {
    /// Where the latest occurrence of some tokens ends.
    latest: HashMap<[u32; KEY], usize>,
    /// For the occurrence that ends at `KEY` plus the index, where the one before it ends.
    earlier: Vec<Option<usize>>,
}

impl Lookup {
    /// What followed the longest match, and fewer tokens the shorter the match is. `tokens` may
    /// only grow from one call to the next.
    pub fn continuation<'a>(&mut self, tokens: &'a [u32]) -> impl Iterator<Item = u32> + use<'a> {
        for end in KEY + self.earlier.len()..=tokens.len() {
            let key = std::array::from_fn(|at| tokens[end - KEY + at]);
            self.earlier.push(self.latest.insert(key, end));
        }
        let before = |end: &usize| self.earlier.get(end.checked_sub(KEY)?).copied().flatten();
        let matched = |end: usize| {
            let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
            pairs.take(LONGEST).take_while(|(a, b)| a == b).count()
        };
        let candidates = std::iter::successors(before(&tokens.len()), before).take(CANDIDATES);
        let (length, end) = candidates
            .map(|end| (matched(end), end))
            .max()
            .unwrap_or((0, 0));
        // A match that runs into the present is a loop, and goes round again.
        tokens[end..]
            .iter()
            .copied()
            .cycle()
            .take(length.saturating_sub(KEY - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(tokens: &[u32]) -> Vec<u32> {
        Lookup::default().continuation(tokens).collect()
    }

    #[test]
    fn the_longest_match_beats_the_latest() {
        assert_eq!(
            guess(&[0, 1, 2, 3, 4, 5, 9, 1, 2, 3, 7, 0, 1, 2, 3]),
            [4, 5]
        );
        assert_eq!(guess(&[1, 2, 3, 4, 1, 2, 3, 5, 1, 2, 3]), [5]);
        assert_eq!(guess(&[1, 2, 1, 2, 1, 2, 1]), [2, 1, 2]);
        assert!(guess(&[1, 2, 3, 9, 2, 3]).is_empty() && guess(&[1]).is_empty());
    }
}
