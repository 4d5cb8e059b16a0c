//! Scripts that say the same text in other tokens.

use std::fmt;

use serde_json::{Value, json};

use super::super::setup::Setup;

#[derive(Clone, Copy)]
pub enum Cut {
    Whole,
    Characters,
    /// Into so many bytes each, whatever the characters.
    Bytes(usize),
    AfterTheFirstByte,
    BeforeTheLastByte,
}

/// What is compared with [`Cut::Whole`].
pub const CUTS: [Cut; 7] = [
    Cut::Characters,
    Cut::Bytes(1),
    Cut::Bytes(2),
    Cut::Bytes(5),
    Cut::Bytes(13),
    Cut::AfterTheFirstByte,
    Cut::BeforeTheLastByte,
];

impl fmt::Display for Cut {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole => write!(formatter, "in one token"),
            Self::Characters => write!(formatter, "a character at a time"),
            Self::Bytes(1) => write!(formatter, "a byte at a time"),
            Self::Bytes(size) => write!(formatter, "{size} bytes at a time"),
            Self::AfterTheFirstByte => write!(formatter, "cut after its first byte"),
            Self::BeforeTheLastByte => write!(formatter, "cut before its last byte"),
        }
    }
}

impl Cut {
    /// Cuts each run of text anew. Markers and logits stay where they are.
    pub fn apply(self, setup: &Setup) -> Setup {
        setup.changing(|script| {
            let mut longest = 0;
            for reply in script["replies"].as_array_mut().into_iter().flatten() {
                let tokens = self.tokens(reply);
                longest = longest.max(tokens.len() as u64);
                (reply["text"], reply["tokens"]) = (Value::Null, tokens.into());
            }
            let context = script["context_length"].as_u64().unwrap_or(0);
            script["context_length"] = context.saturating_add(longest).into();
        })
    }

    fn tokens(self, reply: &Value) -> Vec<Value> {
        let mut run = Vec::from(reply["text"].as_str().unwrap_or_default());
        let mut tokens = Vec::new();
        for entry in reply["tokens"].as_array().into_iter().flatten() {
            if let Some(text) = entry.as_str() {
                run.extend(text.bytes());
            } else if let Ok(bytes) = serde_json::from_value::<Vec<u8>>(entry["bytes"].clone()) {
                run.extend(bytes);
            } else {
                tokens.extend(self.pieces(&std::mem::take(&mut run)));
                tokens.push(entry.clone());
            }
        }
        tokens.extend(self.pieces(&run));
        tokens
    }

    fn pieces(self, run: &[u8]) -> Vec<Value> {
        let at = |index: usize| vec![&run[..index], &run[index..]];
        let pieces = match self {
            _ if run.is_empty() => Vec::new(),
            Self::Whole => vec![run],
            Self::Characters => run.chunk_by(|_, next| next & 0xc0 == 0x80).collect(),
            Self::Bytes(size) => run.chunks(size).collect(),
            Self::AfterTheFirstByte => at(1),
            Self::BeforeTheLastByte => at(run.len() - 1),
        };
        let pieces = pieces.into_iter().filter(|piece| !piece.is_empty());
        pieces.map(|piece| json!({ "bytes": piece })).collect()
    }
}
