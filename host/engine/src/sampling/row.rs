//! A row of the model's logits: on the host, or as the answers of a job on the device.
//!
//! A device works ahead. Each use of a row has a function that writes its job beforehand.

use sconce_kernels::draw::{Answers, Op};

use super::{Logits, Progress, Sampler, logits::not_finite};
use crate::{Error, Score};

pub(crate) enum Row {
    Host(Logits),
    Device(Answers),
}

impl Row {
    pub fn on_host(logits: &[f32]) -> Result<Self, Error> {
        Logits::new(logits).map(Self::Host)
    }

    pub fn on_device(answers: Answers) -> Result<Self, Error> {
        if answers.unusable {
            return Err(not_finite());
        }
        Ok(Self::Device(answers))
    }

    pub fn likeliest_job() -> Vec<Op<'static>> {
        vec![Op::Check, Op::Likeliest]
    }

    pub fn likeliest(&self) -> u32 {
        match self {
            Self::Host(logits) => logits.top(1)[0].0,
            Self::Device(answers) => answers.token,
        }
    }

    /// The job for the token that follows if `guesses` are drawn first.
    pub fn sample_job<'a>(
        sampler: &'a Sampler,
        mask: Option<&'a [u32]>,
        guesses: &[u32],
        logprobs: Option<usize>,
    ) -> Vec<Op<'a>> {
        let mut ops = vec![Op::Check];
        if let Some(alternatives) = logprobs {
            ops.extend([Op::LogSumExp, Op::Top(alternatives)]);
            ops.extend(sampler.has_policy().then_some(Op::HoldOriginal));
        }
        if let Some(mask) = mask {
            ops.extend([Op::Mask(mask), Op::Check]);
        }
        ops.extend(sampler.ops_from(0, guesses));
        ops
    }

    /// Runs the plan on the tokens in the mask. If the token is to be `scored`, also returns the
    /// row to score it with.
    pub fn sample(
        self,
        sampler: Sampler,
        mask: Option<&[u32]>,
        scored: bool,
    ) -> Result<(Progress, Option<Self>), Error> {
        Ok(match self {
            Self::Host(mut logits) => {
                let own = scored.then(|| Self::Host(logits.clone()));
                mask.map_or(Ok(()), |mask| logits.mask(mask))?;
                (sampler.sample(logits), own)
            }
            Self::Device(mut answers) => {
                let progress = sampler.conclude(0, answers.token, answers.held.take());
                (progress, scored.then_some(Self::Device(answers)))
            }
        })
    }

    /// The job for scoring a token that is known already.
    pub fn score_job(token: &u32, alternatives: usize) -> Vec<Op<'_>> {
        let token = Op::Get(std::slice::from_ref(token));
        vec![Op::Check, Op::LogSumExp, Op::Top(alternatives), token]
    }

    pub fn score(self, position: usize, token: u32, alternatives: usize) -> Result<Score, Error> {
        let mut answers = match self {
            Self::Host(logits) => return Ok(logits.score(position, token, alternatives)),
            Self::Device(answers) => answers,
        };
        // A policy came between the job and the draw.
        if let Some(original) = &mut answers.original {
            let late = original.run(vec![Op::Get(&[token])]);
            answers.logits = late.map_err(Error::model)?.logits;
        }
        let logit = answers.logits.first().unwrap_or(&answers.token_logit);
        let (top, total) = (answers.top.into_iter(), answers.log_sum_exp);
        Ok(Score {
            position,
            token,
            logprob: Some(logit - total),
            top: top.map(|(token, logit)| (token, logit - total)).collect(),
        })
    }
}
