//! Replaces chosen words and patterns in a reply: in its text, its thinking and its calls.

mod arguments;
mod matcher;
#[cfg(test)]
mod tests;

use std::mem::{Discriminant, discriminant};

use sconce_sdk::{Delta, Fields, Formatter, Result, Turn, context};
use sconce_syntax::Output;

use arguments::Arguments;
use matcher::Matcher;

struct Redact {
    matcher: Matcher,
    arguments: Arguments,
    /// The kind of delta that the matcher is in the middle of.
    kind: Option<Discriminant<Delta>>,
    settled: Output,
}

impl Redact {
    fn new(config: &Fields) -> Result<Option<Self>> {
        Ok(Matcher::new(config)?.map(|matcher| Self {
            matcher,
            arguments: Arguments::default(),
            kind: None,
            settled: Output::default(),
        }))
    }

    fn redact(&mut self, deltas: Vec<Delta>) -> Vec<Delta> {
        for mut delta in deltas {
            if self.kind != Some(discriminant(&delta)) {
                self.flush();
                self.kind = Some(discriminant(&delta));
            }
            match &mut delta {
                Delta::Text(text) | Delta::Reasoning(text) => *text = self.matcher.push(text),
                Delta::ToolCallArguments(json) => {
                    *json = self.arguments.push(json, &mut self.matcher)
                }
                Delta::ToolCall(_) => self.arguments = Arguments::default(),
                Delta::Marker(_) | Delta::Other(_) => {}
            }
            self.settled.push(delta);
        }
        self.settled.take()
    }

    fn end(&mut self) -> Vec<Delta> {
        self.flush();
        self.settled.take()
    }

    /// A match does not run from one kind of delta into another.
    fn flush(&mut self) {
        let is = |kind: fn(String) -> Delta| self.kind == Some(discriminant(&kind(String::new())));
        let held = if is(Delta::ToolCallArguments) {
            Delta::ToolCallArguments(self.arguments.flush(&mut self.matcher))
        } else if is(Delta::Reasoning) {
            Delta::Reasoning(self.matcher.flush())
        } else {
            Delta::Text(self.matcher.flush())
        };
        self.settled.push(held);
    }
}

impl Formatter for Redact {
    fn begin(_turn: &Turn) -> Result<Option<Self>> {
        context::config(Self::new)
    }

    fn push(&mut self, _turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        Ok(self.redact(deltas))
    }

    fn finish(&mut self, _turn: &Turn) -> Result<Vec<Delta>> {
        Ok(self.end())
    }
}

sconce_sdk::export_formatter!(Redact);
