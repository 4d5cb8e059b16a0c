//! Where a reply goes: the answer to stdout, and all else to stderr. No text is written as it came.

use std::io::{IsTerminal, Write, stderr, stdout};

use anyhow::{Context, Result};
use serde_json::json;

use super::conversation::Reply;
use crate::cli::{printable, printable_json};

/// Reasoning is set apart by a margin, which needs no colours.
const MARGIN: &str = "| ";

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Nothing,
    Reasoning,
    Answer,
}

/// Shows one reply. Copy a fresh one for each.
#[derive(Clone, Copy)]
pub struct Screen {
    pub shows_reasoning: bool,
    prints_json: bool,
    part: Part,
    is_mid_line: bool,
}

impl Screen {
    pub fn new(shows_reasoning: bool, prints_json: bool) -> Self {
        Self {
            shows_reasoning,
            prints_json,
            part: Part::Nothing,
            is_mid_line: false,
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        if !self.shows_reasoning || self.prints_json {
            return;
        }
        // A closed stdout is reported by the next write to it.
        let _ = self.begin(Part::Reasoning);
        for line in harmless(text).split_inclusive('\n') {
            aside(&[if self.is_mid_line { "" } else { MARGIN }, line].concat());
            self.is_mid_line = !line.ends_with('\n');
        }
    }

    pub fn answer(&mut self, text: &str) -> Result<()> {
        let text = harmless(text);
        if self.prints_json || text.is_empty() {
            return Ok(());
        }
        self.begin(Part::Answer)?;
        self.is_mid_line = !text.ends_with('\n');
        print(&text)
    }

    /// Ends the line. There is no reply if it failed.
    pub fn finish(mut self, reply: Option<&Reply>) -> Result<()> {
        self.begin(Part::Nothing)?;
        match reply {
            Some(reply) if self.prints_json => {
                print(&(printable_json(&json!(reply).to_string()) + "\n"))?;
            }
            Some(reply) if reply.finish_reason == "length" => {
                note(
                    "The reply was cut off at `max_tokens`, or at the end of the model's context.",
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, next: Part) -> Result<()> {
        let last = std::mem::replace(&mut self.part, next);
        if last == next || !std::mem::take(&mut self.is_mid_line) {
            return Ok(());
        }
        if last == Part::Answer {
            return print("\n");
        }
        aside("\n");
        Ok(())
    }
}

/// Tells the user something that is no part of an answer.
pub fn note(text: &str) {
    aside(&(harmless(text) + "\n"));
}

/// Line breaks and tabs are the only control characters that get through. A pipe is no exception,
/// since it often ends at a terminal.
fn harmless(text: &str) -> String {
    let mut safe = String::new();
    for piece in text.replace('\r', "").split_inclusive(['\n', '\t']) {
        let words = piece.trim_end_matches(['\n', '\t']);
        safe += &printable(words);
        safe += &piece[words.len()..];
    }
    safe
}

fn print(text: &str) -> Result<()> {
    let mut stdout = stdout().lock();
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    written.context("cannot write to stdout")
}

/// Each piece resets its own style, so that nothing is left dim however the program ends.
fn aside(text: &str) {
    let is_dim = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (dim, reset) = if is_dim {
        ("\x1b[2m", "\x1b[0m")
    } else {
        ("", "")
    };
    let _ = stderr().write_all([dim, text, reset].concat().as_bytes());
}
