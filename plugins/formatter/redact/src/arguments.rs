//! Redacting a call's arguments so that they stay JSON.
//!
//! Each string is matched by itself, as the tool would read it. A number that matches becomes a
//! string.

use std::mem::take;

use sconce_sdk::{Value, serde_json};
use sconce_syntax::escape;

use crate::matcher::Matcher;

/// A character beyond the first plane takes two escapes of six.
const LONGEST_ESCAPE: usize = 12;

#[derive(Default)]
pub struct Arguments {
    in_string: bool,
    /// An escape that is not whole yet or, outside a string, a number.
    partial: String,
}

impl Arguments {
    /// Takes more JSON, and returns what is settled.
    pub fn push(&mut self, json: &str, matcher: &mut Matcher) -> String {
        json.chars()
            .map(|next| self.character(next, matcher))
            .collect()
    }

    /// Ends the string or the number.
    pub fn flush(&mut self, matcher: &mut Matcher) -> String {
        let written = take(&mut self.partial);
        let redacted = matcher.push(&written) + &matcher.flush();
        if self.in_string {
            escape(&redacted)
        } else if redacted == written {
            written
        } else {
            Value::from(redacted).to_string()
        }
    }

    fn character(&mut self, next: char, matcher: &mut Matcher) -> String {
        if self.in_string && (next == '\\' || !self.partial.is_empty()) {
            return self.in_escape(next, matcher);
        }
        if next == '"' || !self.in_string && (next.is_whitespace() || "{}[],:".contains(next)) {
            let mut settled = self.flush(matcher);
            self.in_string ^= next == '"';
            settled.push(next);
            return settled;
        }
        if self.in_string {
            return escape(&matcher.push(&next.to_string()));
        }
        self.partial.push(next);
        String::new()
    }

    fn in_escape(&mut self, next: char, matcher: &mut Matcher) -> String {
        // A broken escape is taken as the text that spells it, and must not swallow the last quote.
        if next == '"' && !self.partial.ends_with('\\') {
            let broken = matcher.push(&take(&mut self.partial));
            return escape(&broken) + &self.character(next, matcher);
        }
        self.partial.push(next);
        let text = match serde_json::from_str::<String>(&format!("\"{}\"", self.partial)) {
            Ok(text) => text,
            Err(_) if self.may_go_on() => return String::new(),
            Err(_) => self.partial.clone(),
        };
        self.partial.clear();
        escape(&matcher.push(&text))
    }

    fn may_go_on(&self) -> bool {
        self.partial == "\\"
            || self.partial.starts_with("\\u") && self.partial.len() < LONGEST_ESCAPE
    }
}
