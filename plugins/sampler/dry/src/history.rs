//! The tokens so far, and the repeats that the next one could lengthen.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use sconce_sdk::Token;

pub struct History {
    tokens: Vec<Token>,
    /// How many of them are searched.
    window: usize,
    /// The fewest tokens that count as a repeat.
    shortest: usize,
    /// Where each pair of tokens last ended, or each token if one alone is a repeat.
    latest: BTreeMap<(Option<Token>, Token), usize>,
    /// For each token, where its pair ended before. Only at such places can a repeat end.
    earlier: Vec<Option<usize>>,
    /// A repeat does not reach back over one of these.
    breakers: Vec<Vec<u8>>,
    /// The end of the text, in which a breaker may have begun.
    tail: Vec<u8>,
    tail_limit: usize,
    since_breaker: usize,
    /// The tokens that hold a whole breaker, which are never penalized.
    exempt: BTreeSet<Token>,
}

impl History {
    pub fn new(window: usize, shortest: usize, breakers: &[String]) -> Self {
        let breakers = breakers.iter().filter(|breaker| !breaker.is_empty());
        Self {
            tokens: Vec::new(),
            window,
            shortest: shortest.max(1),
            latest: BTreeMap::new(),
            earlier: Vec::new(),
            tail: Vec::new(),
            tail_limit: breakers.clone().map(String::len).max().unwrap_or(0),
            breakers: breakers
                .map(|breaker| breaker.as_bytes().to_vec())
                .collect(),
            since_breaker: 0,
            exempt: BTreeSet::new(),
        }
    }

    pub fn push(&mut self, token: Token, bytes: &[u8]) {
        let before = self.tokens.last().copied().filter(|_| self.shortest > 1);
        let earlier = self.latest.insert((before, token), self.tokens.len());
        self.earlier.push(earlier);
        self.tokens.push(token);
        self.since_breaker += 1;
        let start = self.tail.len();
        self.tail.extend(bytes);
        for breaker in &self.breakers {
            let is_in = |text: &[u8]| text.windows(breaker.len()).any(|run| run == breaker);
            if is_in(&self.tail[start.saturating_sub(breaker.len() - 1)..]) {
                self.since_breaker = 0;
                self.exempt.extend(is_in(bytes).then_some(token));
            }
        }
        self.tail
            .drain(..self.tail.len().saturating_sub(self.tail_limit));
    }

    /// Each token that has followed the last `shortest` or more tokens before, with the most that
    /// it has followed.
    pub fn repeats(&self) -> BTreeMap<Token, usize> {
        let mut repeats = BTreeMap::new();
        if self.since_breaker < self.shortest {
            return repeats;
        }
        let last = self.tokens.len() - 1;
        let places = successors(self.earlier[last], |&place| self.earlier[place]);
        let tokens = &self.tokens[self.tokens.len().saturating_sub(self.window)..];
        let distances = places.map(|place| last - place);
        let distances = distances.take_while(|&back| back < tokens.len());
        for (back, length) in suffix_matches(tokens, distances) {
            let next = tokens[tokens.len() - back];
            if length >= self.shortest && !self.exempt.contains(&next) {
                let longest = repeats.entry(next).or_insert(0);
                *longest = length.min(self.since_breaker).max(*longest);
            }
        }
        repeats
    }
}

/// Each of the rising distances from the end, with how many of the tokens that end there equal
/// those at the very end. It is the Z algorithm run backwards, so a text that loops is read once.
fn suffix_matches(tokens: &[Token], distances: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let from_end = |back: usize| tokens[tokens.len() - 1 - back];
    let mut matches: Vec<(usize, usize)> = Vec::new();
    // The match that reaches furthest back.
    let (mut start, mut end) = (0, 0);
    // Where in `matches` the place at `back - start` is, which that match mirrors.
    let mut mirror = 0;
    for back in distances {
        while back < end
            && matches
                .get(mirror)
                .is_some_and(|&(at, _)| at < back - start)
        {
            mirror += 1;
        }
        let mut length = match matches.get(mirror) {
            Some(&(at, length)) if back < end && at == back - start => length.min(end - back),
            _ => 0,
        };
        while back + length < tokens.len() && from_end(length) == from_end(back + length) {
            length += 1;
        }
        matches.push((back, length));
        if back + length > end {
            (start, end, mirror) = (back, back + length, 0);
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a token.
    fn repeats(text: &str, window: usize, breaker: &str, shortest: usize) -> Vec<(char, usize)> {
        let mut history = History::new(window, shortest, &[breaker.to_owned()]);
        text.bytes()
            .for_each(|byte| history.push(byte.into(), &[byte]));
        let repeats = history.repeats().into_iter();
        repeats
            .map(|(token, length)| (token as u8 as char, length))
            .collect()
    }

    #[test]
    fn breakers_and_the_window_bound_a_repeat() {
        assert_eq!(repeats("abccbcyabc", 99, "", 2), [('c', 3), ('y', 2)]);
        assert_eq!(repeats("abccbcyabc", 9, "", 2), [('c', 2), ('y', 2)]);
        assert_eq!(repeats("abccbcyabc", 99, "a", 2), [('c', 2), ('y', 2)]);
        assert_eq!(repeats("abccbcyabc", 99, "y", 2), [('c', 3)]);
        assert_eq!(repeats("abccbcyabc", 99, "yab", 2), []);
        assert_eq!(repeats("", 99, "", 0), []);
    }

    #[test]
    fn it_finds_what_the_definition_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let letter = |_| rng.choice(['a', 'a', 'a', 'b', 'b', 'c', ':']).unwrap();
            let text: String = (0..30).map(letter).collect();
            let (window, shortest) = (rng.usize(1..60), rng.usize(1..5));
            let searched = &text[text.len().saturating_sub(window)..];
            let unbroken = searched.rsplit(':').next().unwrap();
            let longest = |next: char| {
                let was_seen = |length: &usize| {
                    searched.contains(&format!("{}{next}", &unbroken[unbroken.len() - length..]))
                };
                Some((next, (shortest..=unbroken.len()).rfind(was_seen)?))
            };
            let expected: Vec<_> = "abc".chars().filter_map(longest).collect();
            assert_eq!(repeats(&text, window, ":", shortest), expected, "{text}");
        }
    }
}
