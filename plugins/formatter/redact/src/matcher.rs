//! Finds the leftmost, longest matches in a text that comes in pieces.
//!
//! An automaton tries each character as the start of a match, so text is held back only while it
//! may still become one.

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};
use sconce_sdk::{Error, Fields, Result};

/// The automaton gives up only on bytes or cache sizes that it was told to give up on.
const NEVER_QUITS: &str = "the automaton has no reason to quit";

pub struct Matcher {
    automaton: DFA,
    cache: Cache,
    replacement: String,
    max_held: usize,
    /// What has been neither sent nor matched.
    held: String,
    /// The byte before `held`.
    before: Option<u8>,
    attempt: Option<Attempt>,
}

/// A match in the making.
struct Attempt {
    state: LazyStateID,
    /// How much of `held` the automaton has read.
    read: usize,
    /// What has matched is gone from `held`, so a match may be of any length.
    has_matched: bool,
}

impl Matcher {
    /// `None` if the settings name nothing to look for.
    pub fn new(config: &Fields) -> Result<Option<Self>> {
        let patterns = config.strings("patterns")?.unwrap_or_default();
        let words = config.strings("words")?.unwrap_or_default();
        let patterns = patterns.into_iter().map(str::to_owned);
        let patterns: Vec<String> = patterns.chain(words.into_iter().map(in_any_case)).collect();
        if patterns.is_empty() {
            return Ok(None);
        }
        // Unicode's tables would double the plugin's size.
        let automaton = DFA::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .thompson(thompson::Config::new().utf8(false))
            .configure(
                DFA::config()
                    .match_kind(MatchKind::All)
                    .skip_cache_capacity_check(true),
            )
            .build_many(&patterns)
            .map_err(|error| refusal(&error))?;
        Ok(Some(Self {
            cache: automaton.create_cache(),
            automaton,
            replacement: config.require("replacement", Fields::string)?.to_owned(),
            max_held: config.require("max_held_bytes", |config, key| {
                config.integer(key, 1..=4096)
            })?,
            held: String::new(),
            before: None,
            attempt: None,
        }))
    }

    /// Takes more text, and returns what is settled.
    pub fn push(&mut self, text: &str) -> String {
        let mut settled = String::new();
        for next in text.chars() {
            self.held.push(next);
            self.advance(false, &mut settled);
        }
        settled
    }

    /// Ends the text.
    pub fn flush(&mut self) -> String {
        let mut settled = String::new();
        self.advance(true, &mut settled);
        self.before = None;
        settled
    }

    fn advance(&mut self, is_end: bool, settled: &mut String) {
        while let Some(mut attempt) = self.attempt.take().or_else(|| self.begin()) {
            let (automaton, cache) = (&self.automaton, &mut self.cache);
            let byte = self.held.as_bytes().get(attempt.read).copied();
            attempt.state = match byte {
                Some(byte) => automaton.next_state(cache, attempt.state, byte),
                None if is_end => automaton.next_eoi_state(cache, attempt.state),
                None => return self.attempt = Some(attempt),
            }
            .expect(NEVER_QUITS);
            // The automaton reports a match one byte after its end.
            if attempt.state.is_match()
                && attempt.read > 0
                && self.held.is_char_boundary(attempt.read)
            {
                self.remove(attempt.read);
                (attempt.read, attempt.has_matched) = (0, true);
            }
            attempt.read += 1;
            if byte.is_some() && !attempt.state.is_dead() && attempt.read <= self.max_held {
                self.attempt = Some(attempt);
            } else if attempt.has_matched {
                *settled += &self.replacement;
            } else {
                *settled += &self.remove(self.held.ceil_char_boundary(1));
            }
        }
    }

    fn begin(&mut self) -> Option<Attempt> {
        if self.held.is_empty() {
            return None;
        }
        let start = start::Config::new()
            .anchored(Anchored::Yes)
            .look_behind(self.before);
        Some(Attempt {
            state: self
                .automaton
                .start_state(&mut self.cache, &start)
                .expect(NEVER_QUITS),
            read: 0,
            has_matched: false,
        })
    }

    fn remove(&mut self, length: usize) -> String {
        let removed: String = self.held.drain(..length).collect();
        self.before = removed.bytes().last();
        removed
    }
}

/// A pattern for a word in any mix of cases, with any white space for each of its spaces.
fn in_any_case(word: &str) -> String {
    let bytes =
        |text: String| -> String { text.bytes().map(|byte| format!(r"\x{byte:02x}")).collect() };
    let letter = |next: char| {
        let cases = [
            next.into(),
            next.to_lowercase().to_string(),
            next.to_uppercase().to_string(),
        ];
        format!("(?:{})", cases.map(bytes).join("|"))
    };
    let part = |part: &str| part.chars().map(letter).collect::<String>();
    word.split_whitespace()
        .map(part)
        .collect::<Vec<_>>()
        .join(r"\s+")
}

/// Clients see this, so it has the last line of the cause, and not those that quote the pattern.
fn refusal(error: &dyn std::error::Error) -> Error {
    let mut cause = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    let cause = cause.to_string();
    let cause = cause
        .lines()
        .last()
        .unwrap_or_default()
        .trim_start_matches("error: ");
    Error::invalid_param("patterns", &format!("has one that cannot be read: {cause}"))
}
