//! What to do to the logits before each draw.

use crate::{Error, error::check_tokens};

/// The most stages in a plan, since each runs for every token on the engine's thread.
pub const MAX_STAGES: usize = 64;

/// One change to the logits. None removes the last token.
#[derive(Debug, Clone, PartialEq)]
pub enum Stage {
    /// Adds to some logits. Negative infinity removes a token.
    Bias(Vec<(u32, f32)>),
    /// Scales towards unlikely the logits of recent tokens, of prompt and reply.
    RepetitionPenalty {
        /// Divides positive logits and multiplies negative ones.
        factor: f32,
        /// How many tokens back to look; `None` is all of them.
        window: Option<usize>,
    },
    /// Lowers the logits of the tokens in the reply.
    FrequencyPenalty {
        /// Subtracted for each time that a token was drawn.
        frequency: f32,
        /// Subtracted once.
        presence: f32,
    },
    /// Divides the logits. Zero keeps only the likeliest token.
    Temperature(f32),
    /// Keeps this many of the likeliest tokens.
    TopK(usize),
    /// Keeps the fewest likeliest tokens whose probabilities add up to this.
    TopP(f32),
    /// Keeps the tokens that are at least this many times as probable as the likeliest.
    MinP(f32),
    /// Sends the logits out as a [`Pause`](crate::Pause) with this id.
    Policy(usize),
}

/// Stages in order, and a seed. With no stages, tokens are drawn as the model predicts them.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub(super) stages: Vec<Stage>,
    pub(super) seed: Option<u64>,
}

impl Plan {
    /// Appends a stage, unless one of its values makes no sense.
    pub fn push(&mut self, stage: Stage, vocab_size: usize) -> Result<(), Error> {
        let require = |holds: bool, expected: &str, found: f32| match holds {
            true => Ok(()),
            false => Err(Error::Invalid(format!(
                "expected {expected}, found {found}"
            ))),
        };
        let count = self.stages.len() + 1;
        require(
            count <= MAX_STAGES,
            &format!("at most {MAX_STAGES} sampling stages"),
            count as f32,
        )?;
        match stage {
            Stage::Bias(ref biases) => {
                check_biases(biases, vocab_size)?;
                let total = self
                    .stages
                    .iter()
                    .fold(biases.len(), |total, stage| match stage {
                        Stage::Bias(earlier) => total + earlier.len(),
                        _ => total,
                    });
                let most = 2 * vocab_size;
                require(
                    total <= most,
                    &format!("at most {most} biases in a plan"),
                    total as f32,
                )?;
            }
            Stage::RepetitionPenalty { factor, .. } => {
                require(
                    factor.is_finite() && factor > 0.0,
                    "a repetition penalty above 0",
                    factor,
                )?;
            }
            Stage::FrequencyPenalty {
                frequency,
                presence,
            } => {
                require(
                    frequency.is_finite(),
                    "a finite frequency penalty",
                    frequency,
                )?;
                require(presence.is_finite(), "a finite presence penalty", presence)?;
            }
            Stage::Temperature(value) => {
                require(
                    value.is_finite() && value >= 0.0,
                    "a temperature of 0 or more",
                    value,
                )?;
            }
            Stage::TopK(count) => require(count > 0, "a top-k of 1 or more", 0.0)?,
            Stage::TopP(mass) => require((0.0..=1.0).contains(&mass), "a top-p from 0 to 1", mass)?,
            Stage::MinP(ratio) => check_ratio(ratio)?,
            Stage::Policy(_) => {}
        }
        self.stages.push(stage);
        Ok(())
    }

    /// In the order that they run.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// Fixes the randomness. Without a seed, each generation gets a random one.
    pub fn set_seed(&mut self, seed: u64) {
        self.seed = Some(seed);
    }
}

pub(super) fn check_ratio(ratio: f32) -> Result<(), Error> {
    match ratio {
        0.0..=1.0 => Ok(()),
        _ => Err(Error::Invalid(format!(
            "expected a min-p from 0 to 1, found {ratio}"
        ))),
    }
}

pub(super) fn check_biases(biases: &[(u32, f32)], vocab_size: usize) -> Result<(), Error> {
    check_tokens(biases.iter().map(|(token, _)| token), vocab_size)?;
    match biases
        .iter()
        .find(|(_, bias)| bias.is_nan() || *bias == f32::INFINITY)
    {
        Some((token, bias)) => Err(Error::Invalid(format!(
            "expected a finite bias or negative infinity for token {token}, found {bias}"
        ))),
        None => Ok(()),
    }
}
