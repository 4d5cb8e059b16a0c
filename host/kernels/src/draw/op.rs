//! What can be done to a row of logits on a device, and what comes back.

use super::HeldRow;

/// A change to a row, or a question about it as it is then. A removed token stays removed, and a
/// changed logit saturates at ±1e30. Of equal logits, the lower id counts as the likelier.
#[derive(Debug, Clone)]
pub enum Op<'a> {
    /// Ends the job as `unusable` if the row has NaN, positive infinity or no finite logit. The
    /// other operations give no meaningful answer for such a row.
    Check,
    /// Asks for `log_sum_exp`.
    LogSumExp,
    /// Asks for `top`, of up to this many tokens.
    Top(usize),
    /// Asks for the `logits` of these tokens.
    Get(&'a [u32]),
    /// Chooses the likeliest token.
    Likeliest,
    /// Chooses the token at which the probabilities, added up by rising id, pass this number.
    Draw(f64),
    /// Asks for `held`. No change may follow it.
    Hold,
    /// Asks for `original`.
    HoldOriginal,
    /// Adds to some logits, in order. Negative infinity removes a token.
    Bias(&'a [(u32, f32)]),
    /// Removes every other token.
    Keep(&'a [u32]),
    /// Removes the tokens whose bits are not set, 32 to a word from the lowest bit up. It may leave
    /// none, which an [`Op::Check`] then finds.
    Mask(&'a [u32]),
    /// Divides the positive logits of some tokens, and multiplies their negative ones.
    Repetition {
        /// Distinct tokens, each with a count that is not used.
        counts: Vec<(u32, usize)>,
        /// What to divide or multiply by.
        factor: f32,
    },
    /// Lowers the logits of some tokens.
    Frequency {
        /// Distinct tokens, each with a count.
        counts: Vec<(u32, usize)>,
        /// Subtracted that many times.
        frequency: f32,
        /// Subtracted once.
        presence: f32,
    },
    /// Multiplies every logit.
    Scale(f32),
    /// Keeps this many of the likeliest tokens, and at least one.
    TopK(usize),
    /// Keeps the fewest likeliest tokens whose probabilities add up to this.
    TopP(f32),
    /// Keeps the tokens that are at least this many times as probable as the likeliest.
    MinP(f32),
}

/// What a job's operations found. A field that none of them asked for has its default.
#[derive(Default)]
pub struct Answers {
    /// [`Op::Check`] ended the job.
    pub unusable: bool,
    /// An [`Op::Bias`] or [`Op::Keep`] was left out, because no token would have remained.
    pub refused: bool,
    /// What to subtract from a logit to get its log-probability.
    pub log_sum_exp: f32,
    /// The likeliest tokens that remain, likeliest first, with their logits.
    pub top: Vec<(u32, f32)>,
    /// The logits of the tokens asked for.
    pub logits: Vec<f32>,
    /// The chosen token.
    pub token: u32,
    /// Its logit in the row that the job was given.
    pub token_logit: f32,
    /// The row after the job's changes.
    pub held: Option<HeldRow>,
    /// The row before them.
    pub original: Option<HeldRow>,
}
