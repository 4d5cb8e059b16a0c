//! Scores, as completions write them.

use std::fmt::{self, Display};

use sconce_sdk::inference::Score;
use sconce_sdk::logprobs::finite;
use sconce_sdk::{Object, Value, json};

use crate::wire::List;

/// The `logprobs` of a choice: four lists with an entry for each token.
#[derive(Default)]
pub struct Scores {
    tokens: List,
    logprobs: List,
    alternatives: List,
    offsets: List,
}

impl Scores {
    /// Adds a token that starts `offset` characters into prompt and reply. As with OpenAI, it is
    /// among its own alternatives even if `count` others are likelier.
    pub fn push(&mut self, score: &Score, count: usize, offset: usize) {
        let alternatives = score.logprob.map(|own| {
            let top = score
                .top
                .iter()
                .take(count)
                .map(|top| (&top.bytes, top.logprob));
            let mut by_text = Object::new();
            for (bytes, logprob) in top.chain([(&score.bytes, own)]) {
                by_text
                    .entry(token_text(bytes))
                    .or_insert(finite(logprob).into());
            }
            by_text
        });
        self.tokens.push(json!(token_text(&score.bytes)));
        self.logprobs.push(json!(score.logprob.map(finite)));
        self.alternatives.push(json!(alternatives));
        self.offsets.push(offset);
    }
}

impl Display for Scores {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            r#"{{"tokens":{},"token_logprobs":{},"top_logprobs":{},"text_offset":{}}}"#,
            self.tokens, self.logprobs, self.alternatives, self.offsets
        )
    }
}

/// An entry of vLLM's `prompt_logprobs`, which goes by id. The rank of a token that is not among
/// the alternatives is not known.
pub fn ranked(score: &Score, count: usize) -> Value {
    let Some(own) = score.logprob else {
        return Value::Null;
    };
    let entry = |bytes, logprob, rank: Option<usize>| json!({"logprob": finite(logprob), "rank": rank, "decoded_token": token_text(bytes)});
    let mut by_id = Object::new();
    by_id.insert(score.token.to_string(), entry(&score.bytes, own, None));
    for (rank, top) in (1..=count).zip(&score.top) {
        by_id.insert(
            top.token.to_string(),
            entry(&top.bytes, top.logprob, Some(rank)),
        );
    }
    by_id.into()
}

/// A token's text. Part of a character is spelled as OpenAI does, so that no two look alike.
pub fn token_text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().fold("bytes:".to_owned(), |text, byte| {
            format!(r"{text}\x{byte:02x}")
        }),
    }
}

/// How many characters start in these bytes.
pub fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count()
}
