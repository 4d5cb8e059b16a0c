//! Structured output: a grammar says which tokens may come next, and the rest are removed before
//! the first stage of the plan.
//!
//! The engine's thread does none of this work. It sends a [`MaskJob`] out as it begins a step, and
//! the masks come back while the model computes.

mod guide;
mod lark;
mod matcher;
mod schema;
mod source;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::fmt;

use llguidance::TokenParser;

pub(crate) use self::guide::Guide;
use self::matcher::Matcher;
pub use self::{
    guide::MaskJob,
    source::{Constraint, Refusal},
    vocabulary::Vocabulary,
};
use crate::Error;

/// The longest part of llguidance's own words in a message. They may quote a whole grammar.
const MAX_CAUSE_CHARS: usize = 400;

/// A constraint, compiled for one vocabulary. Any number of generations can follow it.
pub struct Grammar {
    /// At the start of a reply.
    parser: TokenParser,
}

impl Grammar {
    /// A hostile constraint can take any amount of time, memory and stack. Where that matters, run
    /// [`Constraint::check`] in a process that can be stopped first.
    pub fn compile(constraint: &Constraint, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let parser = constraint.parser(vocabulary);
        let mut parser = parser.map_err(|refusal| Error::Invalid(refusal.message))?;
        parser.start_without_prompt();
        let grammar = Self { parser };
        // A grammar that is stuck from the start is refused here, and not in the reply.
        Matcher::new(&grammar, Vec::new(), false).masks(&[], &[])?;
        Ok(grammar)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.parser.parser.lexer_stats().num_bytes
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Grammar").finish_non_exhaustive()
    }
}

/// An error of llguidance's in one line, less its excerpts of the source and its backtrace.
fn in_one_line(cause: &str) -> String {
    let is_excerpt = |line: &str| {
        let numbered = line.split_once(" |").map(|(number, _)| number);
        numbered.is_some_and(|number| number.parse::<usize>().is_ok())
            || line.chars().all(|char| char == '^')
    };
    let lines = cause.lines().map(str::trim);
    let lines = lines.take_while(|&line| line != "<backtrace>");
    let lines: Vec<_> = lines.filter(|line| !is_excerpt(line)).collect();
    lines.join(" ").chars().take(MAX_CAUSE_CHARS).collect()
}
