//! Scores, in the shape that OpenAI gave them and that others took over.

use crate::inference::Score;
use crate::{Value, json};

/// The host's limit, and OpenAI's.
pub const MAX_ALTERNATIVES: usize = 20;

/// What OpenAI writes for a token too unlikely to have a number, since JSON has no infinity.
const IMPOSSIBLE: f32 = -9999.0;

/// A log probability that JSON can hold.
pub fn finite(logprob: f32) -> f32 {
    logprob.max(IMPOSSIBLE)
}

/// A token with its alternatives.
pub fn entry(score: &Score) -> Value {
    let token = |bytes: &[u8], logprob: f32| json!({"token": String::from_utf8_lossy(bytes), "logprob": finite(logprob), "bytes": bytes});
    let mut entry = token(&score.bytes, score.logprob.unwrap_or(IMPOSSIBLE));
    let top = score.top.iter().map(|top| token(&top.bytes, top.logprob));
    entry["top_logprobs"] = top.collect();
    entry
}
