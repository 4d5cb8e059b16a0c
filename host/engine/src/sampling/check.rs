//! Holds sampling on a device to sampling on the host, before it is trusted.

use std::panic::{AssertUnwindSafe, catch_unwind};

use candle_core::{Device, Tensor};
use sconce_kernels::{Backend, Check, draw};

use super::{Plan, Progress, Row, Sampler, Stage, sampler::split_mix};
use crate::Error;

/// Enough for the largest block of threads, and a multiple of nothing.
const VOCAB: usize = 32_771;
const ALTERNATIVES: usize = 5;

/// Compares sampling on the backend's device with sampling on the host, as an engine does when it
/// starts. `None` if this backend always samples on the host.
pub fn check_sampling(backend: &Backend) -> Option<Check> {
    backend.runs_kernels().then(|| Check {
        name: "sampling",
        problem: check_device(backend.device(), VOCAB).err(),
    })
}

/// Says why, if the device cannot be trusted with rows of this length.
pub(crate) fn check_device(device: &Device, vocab_size: usize) -> Result<(), String> {
    let most = draw::MAX_VOCAB;
    if vocab_size > most {
        return Err(format!(
            "expected at most {most} tokens, found {vocab_size}"
        ));
    }
    let check = || compare(device, &cases(vocab_size.min(VOCAB)));
    catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|_| Err("the check panicked".into()))
}

struct Case {
    logits: Vec<f32>,
    mask: Option<Vec<u32>>,
    plan: Plan,
    prompt: Vec<u32>,
    /// What the penalties take for the reply so far.
    reply: Vec<u32>,
}

/// A mask, every stage, every call of a policy, and a row that must fail alone.
fn cases(vocab_size: usize) -> Vec<Case> {
    let token = |index: u64| (split_mix(index) % vocab_size as u64) as u32;
    let bias = Stage::Bias(vec![(token(1), 3.0), (token(2), f32::NEG_INFINITY)]);
    let repetition = Stage::RepetitionPenalty {
        factor: 1.3,
        window: Some(6),
    };
    let frequency = Stage::FrequencyPenalty {
        frequency: 0.5,
        presence: 0.25,
    };
    let plans = [
        vec![],
        vec![Stage::Temperature(0.0)],
        vec![Stage::Temperature(0.7), Stage::TopK(40), Stage::TopP(0.9)],
        vec![bias, repetition, frequency, Stage::Policy(0)],
        vec![Stage::TopP(0.8), Stage::Policy(0), Stage::MinP(0.3)],
        vec![],
    ];
    let case = |(seed, stages)| {
        // Coarse values, so that there are ties.
        let logit = |at| (split_mix(seed << 32 | at) % 200) as f32 / 8.0 - 15.0;
        Case {
            logits: (0..vocab_size as u64).map(logit).collect(),
            mask: None,
            plan: Plan {
                stages,
                seed: Some(seed),
            },
            prompt: (0..5).map(token).collect(),
            reply: [3, 7, 7].map(token).into(),
        }
    };
    let mut cases: Vec<_> = (0..).zip(plans).map(case).collect();
    cases[0].logits[vocab_size / 2] = f32::NAN;
    let words = 0..vocab_size.div_ceil(32) as u64;
    cases[2].mask = Some(words.map(|index| split_mix(index) as u32).collect());
    cases
}

/// Runs the cases as one batch on the device, and one by one on the host.
fn compare(device: &Device, cases: &[Case]) -> Result<(), String> {
    let samplers: Vec<_> = cases.iter().map(Case::sampler).collect();
    let jobs: Vec<_> = samplers
        .iter()
        .zip(cases.iter().map(|case| case.mask.as_deref()))
        .map(|(sampler, mask)| Row::sample_job(sampler, mask, &[], Some(ALTERNATIVES)))
        .collect();
    let logits: Vec<_> = cases.iter().map(|case| case.logits.clone()).collect();
    let answers = Tensor::new(logits, device)
        .and_then(|logits| draw::run(&logits, &jobs))
        .map_err(|error| error.to_string())?;
    for (case, answers) in cases.iter().zip(answers) {
        let expected = case.observe(Row::on_host(&case.logits));
        let found = case.observe(Row::on_device(answers));
        if let Some(difference) = difference(expected, found) {
            return Err(format!("with {:?}, {difference}", case.plan.stages));
        }
    }
    Ok(())
}

/// Each token that could be seen on the way to a draw, with its logit or logprob.
type Seen = Result<Vec<(u32, f32)>, Error>;

fn difference(expected: Seen, found: Seen) -> Option<String> {
    let agree = |a: &(u32, f32), b: &(u32, f32)| {
        let close = (a.1 - b.1).abs() <= 1e-5 * a.1.abs().min(b.1.abs()).max(10.0);
        a.0 == b.0 && (a.1 == b.1 || close)
    };
    match (expected, found) {
        (Ok(expected), Ok(found)) if expected.len() == found.len() => {
            let (expected, found) = expected.iter().zip(&found).find(|(a, b)| !agree(a, b))?;
            Some(format!("expected {expected:?}, found {found:?}"))
        }
        (expected, found) => {
            let [expected, found] = [expected, found].map(|seen| seen.map(|seen| seen.len()));
            (expected != found).then(|| format!("expected {expected:?} values, found {found:?}"))
        }
    }
}

impl Case {
    fn sampler(&self) -> Sampler {
        let mut sampler = Sampler::new(self.plan.clone(), self.prompt.clone());
        sampler.tokens.extend(&self.reply);
        sampler
    }

    fn observe(&self, row: Result<Row, Error>) -> Seen {
        let mut seen = Vec::new();
        let (mut progress, own) = row?.sample(self.sampler(), self.mask.as_deref(), true)?;
        let token = loop {
            let mut draw = match progress {
                Progress::Drawn(_, token) => break token,
                Progress::Due(draw) => draw,
            };
            let logits = &mut draw.logits;
            let top = logits.top(30);
            let tokens: Vec<_> = top.iter().map(|&(token, _)| token).collect();
            let removals: Vec<_> = tokens.iter().map(|&t| (t, f32::NEG_INFINITY)).collect();
            seen.extend(top);
            seen.extend((0..).zip(logits.to_vec()));
            let outcomes = [
                logits.min_p(0.01),
                logits.keep(&[]),
                logits.keep(&tokens),
                logits.bias(&removals),
                logits.bias(&removals[..removals.len() / 2]),
            ];
            seen.extend(outcomes.map(|outcome| (u32::from(outcome.is_ok()), 0.0)));
            seen.extend((0..).zip(logits.get(&tokens)?));
            seen.push((0, logits.log_sum_exp()));
            progress = draw.resume(true)?;
        };
        if let Some(own) = own {
            let score = own.score(0, token, ALTERNATIVES)?;
            seen.extend(score.logprob.map(|logprob| (token, logprob)));
            seen.extend(score.top);
        }
        Ok(seen)
    }
}

#[cfg(test)]
mod tests;
