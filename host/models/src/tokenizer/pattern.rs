//! Splitting patterns, run without backtracking.
//!
//! Nearly every tokenizer's pattern has one look-ahead, in `\s+(?!\S)`. A backtracking engine needs
//! a stack as long as the word for it, and gives up on long ones. Here that branch is rewritten, so
//! that an automaton can run the whole pattern on a text of any length.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};
use tokenizers::Result;

/// White space, less its last character if a word follows.
const SPACE_BRANCH: &str = r"|\s+(?!\S)";

/// The index, among the rewritten branches, of the one that takes a character too many.
const OVERSHOOTING_BRANCH: usize = 2;

pub(super) struct Pattern(Regex);

impl Pattern {
    /// `None` if the pattern is not valid, or needs a backtracking engine after all.
    pub fn new(source: &str) -> Option<Self> {
        // The automaton's parser would take possessive repeats for nested ones.
        if ["?+", "++", "]*+", "}*+", "s*+", ")*+|"]
            .iter()
            .any(|repeat| source.contains(repeat))
        {
            return None;
        }
        let branches = match source.split_once(SPACE_BRANCH) {
            None => vec![source],
            Some((before, "")) => vec![before, r"\s+\z", r"\s+\s"],
            Some((before, after)) => vec![before, r"\s+\z", r"\s+\s", after.strip_prefix('|')?],
        };
        // In the engine that these patterns are written for, `$` is the end of a line.
        let syntax = syntax::Config::new().multi_line(true);
        Regex::builder()
            .syntax(syntax)
            .build_many(&branches)
            .ok()
            .map(Self)
    }

    /// Calls `emit` with each match and each stretch between matches, in order.
    pub fn split(&self, text: &str, emit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let (mut emitted_to, mut position) = (0, 0);
        while position < text.len() {
            let input = Input::new(text).range(position..);
            // A match nearly always starts right here, and then no backward scan is needed.
            let found = self
                .0
                .search(&input.clone().anchored(Anchored::Yes))
                .or_else(|| self.0.search(&input));
            let Some(found) = found else { break };
            let end = match found.pattern().as_usize() {
                OVERSHOOTING_BRANCH => text.floor_char_boundary(found.end() - 1),
                _ => found.end(),
            };
            for part in [&text[emitted_to..found.start()], &text[found.start()..end]] {
                if !part.is_empty() {
                    emit(part)?;
                }
            }
            emitted_to = end;
            position = if found.is_empty() {
                text.ceil_char_boundary(end + 1)
            } else {
                end
            };
        }
        if emitted_to < text.len() {
            emit(&text[emitted_to..])
        } else {
            Ok(())
        }
    }
}
