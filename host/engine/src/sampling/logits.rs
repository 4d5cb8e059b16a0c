//! One position's logits on the host, as the stages narrow them down.

use sconce_kernels::draw::likelier_first;

use super::{
    plan::check_biases,
    softmax::{self, LANES},
};
use crate::{Error, Score, error::check_tokens};

const REMOVED: f32 = f32::NEG_INFINITY;
/// Stages saturate here, so that none turns a logit into infinity or NaN.
const BOUND: f32 = 1e30;
/// Below this temperature the likeliest token takes all the probability that an `f32` can tell.
pub(super) const GREEDY_BELOW: f32 = 1e-6;

/// Logits of which at least one is finite, and the others are finite or removed.
#[derive(Debug, Clone)]
pub(crate) struct Logits {
    values: Vec<f32>,
    /// The rising ids that `values` is for, once a stage has left few. `None` is all of them.
    tokens: Option<Vec<u32>>,
    vocab_size: usize,
}

impl Logits {
    pub(crate) fn new(row: &[f32]) -> Result<Self, Error> {
        let has_nan = row
            .iter()
            .fold(false, |found, logit| found | logit.is_nan());
        if has_nan || !softmax::largest(row).is_finite() {
            return Err(not_finite());
        }
        Ok(Self {
            values: row.to_vec(),
            tokens: None,
            vocab_size: row.len(),
        })
    }

    /// Every token as likely as any other.
    pub(super) fn flat(vocab_size: usize) -> Self {
        Self {
            values: vec![0.0; vocab_size],
            tokens: None,
            vocab_size,
        }
    }

    /// Up to `count` of the remaining tokens, likeliest first. Of equals, the lower id comes first.
    pub fn top(&self, count: usize) -> Vec<(u32, f32)> {
        let count = count.min(self.values.len());
        let mut best = Vec::new();
        let mut floor = if count == 0 { f32::INFINITY } else { REMOVED };
        for (index, run) in self.values.chunks(4 * LANES).enumerate() {
            if !run
                .iter()
                .fold(false, |found, &logit| found | (logit > floor))
            {
                continue;
            }
            let above = (index * 4 * LANES..)
                .zip(run)
                .filter(|&(_, &logit)| logit > floor);
            best.extend(above.map(|(at, &logit)| (self.token_at(at), logit)));
            if best.len() >= 2 * count {
                floor = best.select_nth_unstable_by(count - 1, likelier_first).1.1;
                best.truncate(count);
            }
        }
        best.sort_unstable_by(likelier_first);
        best.truncate(count);
        best
    }

    /// The logits of these tokens; negative infinity for those that were removed.
    pub fn get(&self, tokens: &[u32]) -> Result<Vec<f32>, Error> {
        check_tokens(tokens, self.vocab_size)?;
        Ok(tokens.iter().map(|&token| self.logit(token)).collect())
    }

    /// Every logit, by token.
    pub fn to_vec(&self) -> Vec<f32> {
        let mut all = vec![REMOVED; self.vocab_size];
        for (at, &logit) in self.values.iter().enumerate() {
            all[self.token_at(at) as usize] = logit;
        }
        all
    }

    /// What to subtract from a logit to get its log-probability.
    pub fn log_sum_exp(&self) -> f32 {
        softmax::largest(&self.values) + softmax::sum(&softmax::weights(&self.values)).ln() as f32
    }

    /// Adds to some logits. Fails, changing nothing, if no token would remain.
    pub fn bias(&mut self, biases: &[(u32, f32)]) -> Result<(), Error> {
        check_biases(biases, self.vocab_size)?;
        let before = biases
            .iter()
            .any(|&(_, bias)| bias == REMOVED)
            .then(|| self.values.clone());
        for &(token, bias) in biases {
            match self.index_of(token) {
                Some(at) if bias == REMOVED => self.values[at] = REMOVED,
                _ => self.change(token, |logit| logit + bias),
            }
        }
        if let Some(before) = before.filter(|_| softmax::largest(&self.values) == REMOVED) {
            self.values = before;
            return Err(nothing_remains());
        }
        Ok(())
    }

    /// Removes every other token. Fails, changing nothing, if no token would remain.
    pub fn keep(&mut self, tokens: &[u32]) -> Result<(), Error> {
        let kept = tokens.iter().copied().zip(self.get(tokens)?);
        let kept: Vec<_> = kept.filter(|&(_, logit)| logit != REMOVED).collect();
        if kept.is_empty() {
            return Err(nothing_remains());
        }
        self.narrow_to(kept);
        Ok(())
    }

    /// Removes the tokens whose bits are not set. It comes before any stage, and fails if the model
    /// itself has ruled out the rest.
    pub(super) fn mask(&mut self, mask: &[u32]) -> Result<(), Error> {
        let has = |bits: u32, at: usize| bits >> at & 1 == 1;
        let count: usize = mask.iter().map(|bits| bits.count_ones() as usize).sum();
        if count < self.vocab_size / 4 {
            let mut kept = Vec::with_capacity(count);
            let runs = self.values.chunks(32).zip(mask).enumerate();
            for (index, (run, &bits)) in runs.filter(|(_, (_, bits))| **bits != 0) {
                let allowed = run.iter().enumerate().filter(|&(at, _)| has(bits, at));
                kept.extend(allowed.map(|(at, &logit)| ((32 * index + at) as u32, logit)));
            }
            self.narrow_to(kept);
        } else {
            let runs = self.values.chunks_mut(32).zip(mask);
            for (run, &bits) in runs.filter(|(_, bits)| **bits != u32::MAX) {
                let others = run.iter_mut().enumerate().filter(|&(at, _)| !has(bits, at));
                others.for_each(|(_, logit)| *logit = REMOVED);
            }
        }
        match softmax::largest(&self.values) {
            REMOVED => Err(not_finite()),
            _ => Ok(()),
        }
    }

    /// Changes a token's logit, unless it was removed.
    pub(super) fn change(&mut self, token: u32, change: impl Fn(f32) -> f32) {
        if let Some(at) = self
            .index_of(token)
            .filter(|&at| self.values[at] != REMOVED)
        {
            self.values[at] = change(self.values[at]).clamp(-BOUND, BOUND);
        }
    }

    pub(super) fn temperature(&mut self, value: f32) {
        if value < GREEDY_BELOW {
            return self.top_k(1);
        }
        let scale = 1.0 / value;
        for logit in &mut self.values {
            *logit = if *logit == REMOVED {
                REMOVED
            } else {
                (*logit * scale).clamp(-BOUND, BOUND)
            };
        }
    }

    pub(super) fn top_k(&mut self, count: usize) {
        if count < self.values.len() {
            self.narrow_to(self.top(count));
        }
    }

    pub(super) fn top_p(&mut self, mass: f32) {
        if mass >= 1.0 {
            return;
        }
        let weights = softmax::weights(&self.values);
        let total = softmax::sum(&weights);
        // Together, the tokens below this weigh less than what is cut off, so they need no sorting.
        let floor = (f64::from(1.0 - mass) * total / weights.len() as f64).min(1.0) as f32;
        let heavy = (0..).zip(&weights).filter(|&(_, &weight)| weight >= floor);
        let mut heavy: Vec<_> = heavy
            .map(|(at, _)| (at, self.values[at as usize]))
            .collect();
        heavy.sort_unstable_by(likelier_first);
        let mut missing = f64::from(mass) * total;
        let mut kept = Vec::new();
        for (at, logit) in heavy {
            kept.push((self.token_at(at as usize), logit));
            missing -= f64::from(weights[at as usize]);
            if missing <= 0.0 {
                break;
            }
        }
        self.narrow_to(kept);
    }

    pub(super) fn min_p(&mut self, ratio: f32) {
        if ratio > 0.0 {
            let floor = softmax::largest(&self.values) + ratio.ln();
            let kept = self
                .values
                .iter()
                .enumerate()
                .filter(|&(_, &logit)| logit >= floor);
            self.narrow_to(
                kept.map(|(at, &logit)| (self.token_at(at), logit))
                    .collect(),
            );
        }
    }

    /// The token at which the probabilities, added up by rising id, pass `random`.
    pub(super) fn draw(&self, random: f64) -> u32 {
        let weights = softmax::weights(&self.values);
        let mut left = random * softmax::sum(&weights);
        let mut chosen = 0;
        for (at, &weight) in weights
            .iter()
            .enumerate()
            .filter(|&(_, &weight)| weight > 0.0)
        {
            chosen = at;
            left -= f64::from(weight);
            if left < 0.0 {
                break;
            }
        }
        self.token_at(chosen)
    }

    pub(crate) fn score(&self, position: usize, token: u32, alternatives: usize) -> Score {
        let total = self.log_sum_exp();
        let top = self.top(alternatives).into_iter();
        Score {
            position,
            token,
            logprob: Some(self.logit(token) - total),
            top: top.map(|(token, logit)| (token, logit - total)).collect(),
        }
    }

    fn narrow_to(&mut self, mut kept: Vec<(u32, f32)>) {
        kept.sort_unstable_by_key(|&(token, _)| token);
        kept.dedup_by_key(|&mut (token, _)| token);
        let (tokens, values) = kept.into_iter().unzip();
        (self.tokens, self.values) = (Some(tokens), values);
    }

    fn logit(&self, token: u32) -> f32 {
        self.index_of(token).map_or(REMOVED, |at| self.values[at])
    }

    fn token_at(&self, index: usize) -> u32 {
        self.tokens
            .as_ref()
            .map_or(index as u32, |tokens| tokens[index])
    }

    fn index_of(&self, token: u32) -> Option<usize> {
        match &self.tokens {
            Some(tokens) => tokens.binary_search(&token).ok(),
            None => Some(token as usize).filter(|&at| at < self.values.len()),
        }
    }
}

pub(super) fn not_finite() -> Error {
    Error::Model("its logits are not finite numbers, so its weights may be damaged".into())
}

pub(super) fn nothing_remains() -> Error {
    Error::Invalid("that would remove every token: leave at least one".into())
}

#[cfg(test)]
mod tests;
