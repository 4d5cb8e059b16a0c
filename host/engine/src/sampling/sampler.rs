//! Runs a plan, token after token.

use std::borrow::Cow;

use sconce_kernels::draw::{HeldRow, Op};

use super::{HeldLogits, Logits, Plan, Stage, held::Place, logits::GREEDY_BELOW};
use crate::Error;

/// The stage that the draw's own random number is taken for.
const DRAW: u64 = u64::MAX;

/// All that a sequence's draws depend on. It travels with the logits when a policy is due.
pub(crate) struct Sampler {
    steps: Vec<Step>,
    seed: u64,
    /// The prompt and the reply so far.
    pub(super) tokens: Vec<u32>,
    prompt_len: usize,
}

struct Step {
    stage: Stage,
    /// For a policy: how many tokens it has been told of, or `None` once it is done.
    told: Option<usize>,
}

pub(crate) enum Progress {
    Drawn(Sampler, u32),
    Due(Draw),
}

/// A token in the making, held up at a policy.
pub(crate) struct Draw {
    sampler: Sampler,
    step: usize,
    randoms_taken: u64,
    pub policy: usize,
    pub logits: HeldLogits,
}

impl Sampler {
    pub fn new(plan: Plan, prompt: Vec<u32>) -> Self {
        let steps = plan.stages.into_iter().map(|stage| Step {
            told: matches!(stage, Stage::Policy(_)).then_some(prompt.len()),
            stage,
        });
        Self {
            steps: steps.collect(),
            seed: plan.seed.unwrap_or_else(rand::random),
            prompt_len: prompt.len(),
            tokens: prompt,
        }
    }

    pub fn has_policy(&self) -> bool {
        self.steps.iter().any(|step| step.told.is_some())
    }

    pub fn sample(self, logits: Logits) -> Progress {
        self.run_from(0, logits)
    }

    fn run_from(self, first: usize, mut logits: Logits) -> Progress {
        for step in first..self.steps.len() {
            match self.steps[step].stage {
                // The only failure left is removing every token, and then the bias gives way.
                Stage::Bias(ref biases) => _ = logits.bias(biases),
                Stage::RepetitionPenalty { factor, window } => {
                    for (token, _) in counted(recent(&self.tokens, window)) {
                        logits.change(token, |logit| {
                            if logit > 0.0 {
                                logit / factor
                            } else {
                                logit * factor
                            }
                        });
                    }
                }
                Stage::FrequencyPenalty {
                    frequency,
                    presence,
                } => {
                    for (token, count) in counted(&self.tokens[self.prompt_len..]) {
                        logits.change(token, |logit| logit - frequency * count as f32 - presence);
                    }
                }
                Stage::Temperature(value) => logits.temperature(value),
                Stage::TopK(count) => logits.top_k(count),
                Stage::TopP(mass) => logits.top_p(mass),
                Stage::MinP(ratio) => logits.min_p(ratio),
                Stage::Policy(policy) if self.steps[step].told.is_some() => {
                    return self.pause(step, policy, Place::Host(logits));
                }
                Stage::Policy(_) => {}
            }
        }
        let token = logits.draw(self.random(self.tokens.len(), DRAW, 0));
        self.drawn(token)
    }

    /// What `run_from` does, as a job for a device, if `guesses` are drawn first. It ends with a
    /// token, or with the row held for the next policy.
    pub(super) fn ops_from(&self, first: usize, guesses: &[u32]) -> Vec<Op<'_>> {
        let tokens = || match guesses {
            [] => Cow::Borrowed(&self.tokens[..]),
            _ => Cow::Owned([&self.tokens, guesses].concat()),
        };
        let due = self.next_policy(first);
        let mut ops = Vec::new();
        for step in &self.steps[first..due.map_or(self.steps.len(), |(step, _)| step)] {
            let op = match step.stage {
                Stage::Bias(ref biases) => Op::Bias(biases),
                Stage::RepetitionPenalty { factor, window } => Op::Repetition {
                    counts: counted(recent(&tokens(), window)),
                    factor,
                },
                Stage::FrequencyPenalty {
                    frequency,
                    presence,
                } => Op::Frequency {
                    counts: counted(&tokens()[self.prompt_len..]),
                    frequency,
                    presence,
                },
                Stage::Temperature(value) if value < GREEDY_BELOW => Op::TopK(1),
                Stage::Temperature(value) => Op::Scale(1.0 / value),
                Stage::TopK(count) => Op::TopK(count),
                Stage::TopP(mass) if mass < 1.0 => Op::TopP(mass),
                Stage::MinP(ratio) if ratio > 0.0 => Op::MinP(ratio),
                Stage::TopP(_) | Stage::MinP(_) | Stage::Policy(_) => continue,
            };
            // No later stage can remove the last token, so greedy decoding is one pass.
            if due.is_none() && matches!(op, Op::TopK(1)) {
                ops.push(Op::Likeliest);
                return ops;
            }
            ops.push(op);
        }
        ops.push(match due {
            Some(_) => Op::Hold,
            None => Op::Draw(self.random(self.tokens.len() + guesses.len(), DRAW, 0)),
        });
        ops
    }

    /// Takes what the job of `ops_from` ended with.
    pub(super) fn conclude(self, first: usize, token: u32, held: Option<HeldRow>) -> Progress {
        match self.next_policy(first).zip(held) {
            Some(((step, policy), row)) => self.pause(step, policy, Place::Device(row)),
            None => self.drawn(token),
        }
    }

    /// The step and id of the next policy that is not done.
    fn next_policy(&self, first: usize) -> Option<(usize, usize)> {
        (first..self.steps.len()).find_map(|step| match self.steps[step].stage {
            Stage::Policy(policy) if self.steps[step].told.is_some() => Some((step, policy)),
            _ => None,
        })
    }

    fn pause(self, step: usize, policy: usize, logits: Place) -> Progress {
        Progress::Due(Draw {
            sampler: self,
            step,
            randoms_taken: 0,
            policy,
            logits: HeldLogits(logits),
        })
    }

    fn drawn(mut self, token: u32) -> Progress {
        self.tokens.push(token);
        Progress::Drawn(self, token)
    }

    /// A number in [0, 1) from no stream, so that nothing else that happens can shift it.
    fn random(&self, position: usize, stage: u64, count: u64) -> f64 {
        let parts = [self.seed, position as u64, stage, count];
        let bits = parts
            .into_iter()
            .fold(0, |state: u64, part| split_mix(state ^ part));
        (bits >> 11) as f64 / (1u64 << 53) as f64
    }
}

impl Draw {
    pub fn accepted(&self) -> &[u32] {
        let told = self.sampler.steps[self.step].told;
        told.map_or(&[], |told| &self.sampler.tokens[told..])
    }

    pub fn random(&mut self) -> f64 {
        self.randoms_taken += 1;
        let position = self.sampler.tokens.len();
        self.sampler
            .random(position, self.step as u64, self.randoms_taken)
    }

    /// Only a device can fail.
    pub fn resume(self, call_again: bool) -> Result<Progress, Error> {
        let (mut sampler, next) = (self.sampler, self.step + 1);
        sampler.steps[self.step].told = call_again.then_some(sampler.tokens.len());
        match self.logits.0 {
            Place::Host(logits) => Ok(sampler.run_from(next, logits)),
            Place::Device(mut row) => {
                let answers = row.run(sampler.ops_from(next, &[])).map_err(Error::model)?;
                Ok(sampler.conclude(next, answers.token, Some(row)))
            }
            Place::Lost(_, error) => Err(error),
        }
    }
}

/// The last `window` tokens, or all of them.
fn recent(tokens: &[u32], window: Option<usize>) -> &[u32] {
    &tokens[window.map_or(0, |window| tokens.len().saturating_sub(window))..]
}

/// Each distinct token, with how often it occurs.
fn counted(tokens: &[u32]) -> Vec<(u32, usize)> {
    let mut sorted = tokens.to_vec();
    sorted.sort_unstable();
    sorted
        .chunk_by(u32::eq)
        .map(|same| (same[0], same.len()))
        .collect()
}

/// SplitMix64's step. It is spelled out because a seed must keep its meaning in every release.
pub(super) fn split_mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampler(stages: Vec<Stage>, seed: u64, prompt: &[u32]) -> Sampler {
        Sampler::new(
            Plan {
                stages,
                seed: Some(seed),
            },
            prompt.to_vec(),
        )
    }

    /// The logits after some stages, once `reply` has been drawn.
    fn after(stage: Stage, prompt: &[u32], reply: &[u32], row: &[f32]) -> Vec<f32> {
        let mut sampler = sampler(vec![stage, Stage::Policy(0)], 0, prompt);
        sampler.tokens.extend(reply);
        let Progress::Due(mut draw) = sampler.sample(Logits::new(row).unwrap()) else {
            panic!("no pause")
        };
        draw.logits.to_vec()
    }

    #[test]
    fn penalties_count_the_right_tokens() {
        let row = [4.0, -4.0, 4.0, 4.0];
        let repetition = |window| Stage::RepetitionPenalty {
            factor: 2.0,
            window,
        };
        assert_eq!(
            after(repetition(None), &[0, 1], &[2, 2], &row),
            [2.0, -8.0, 2.0, 4.0]
        );
        assert_eq!(
            after(repetition(Some(3)), &[0, 1], &[2, 2], &row),
            [4.0, -8.0, 2.0, 4.0]
        );
        let frequency = Stage::FrequencyPenalty {
            frequency: 1.0,
            presence: 0.5,
        };
        assert_eq!(
            after(frequency, &[0], &[2, 1, 2], &row),
            [4.0, -5.5, 1.5, 4.0]
        );
    }

    #[test]
    fn draws_follow_the_tempered_distribution_across_seeds_and_positions() {
        // At temperature 2 the weights 1, 4 and 49 become 1, 2 and 7.
        let logits = Logits::new(&[1.0f32, 4.0, 49.0].map(f32::ln)).unwrap();
        let mut counts = [0; 3];
        for seed in 0..100 {
            let mut sampler = sampler(vec![Stage::Temperature(2.0)], seed, &[0]);
            for _ in 0..100 {
                let Progress::Drawn(next, token) = sampler.sample(logits.clone()) else {
                    panic!("paused")
                };
                counts[token as usize] += 1;
                sampler = next;
            }
        }
        for (count, expected) in counts.into_iter().zip([1000, 2000, 7000]) {
            assert!(i32::abs(count - expected) < 150, "{counts:?}");
        }
    }
}
