//! The logits that a policy works on, wherever they are.

use sconce_kernels::draw::{Answers, HeldRow, Op};

use super::{
    Logits,
    logits::nothing_remains,
    plan::{check_biases, check_ratio},
};
use crate::{Error, error::check_tokens};

/// One position's logits, after the stages before a policy. At least one token remains.
///
/// On a device, each call brings back only what it returns. If the device fails, the calls go on
/// over flat logits, so that the policy is not blamed, and the generation fails when it resumes.
pub struct HeldLogits(pub(super) Place);

pub(super) enum Place {
    Host(Logits),
    Device(HeldRow),
    Lost(Logits, Error),
}

impl HeldLogits {
    /// Up to `count` of the remaining tokens, likeliest first. Of equals, the lower id comes first.
    pub fn top(&mut self, count: usize) -> Vec<(u32, f32)> {
        self.ask(Op::Top(count), |found| found.top, |host| host.top(count))
    }

    /// The logits of these tokens; negative infinity for those that were removed.
    pub fn get(&mut self, tokens: &[u32]) -> Result<Vec<f32>, Error> {
        self.check(|vocab_size| check_tokens(tokens, vocab_size))?;
        let op = Op::Get(tokens);
        self.ask(op, |found| Ok(found.logits), |host| host.get(tokens))
    }

    /// Every logit, by token.
    pub fn to_vec(&mut self) -> Vec<f32> {
        self.with(|row| row.to_vec(), |host| host.to_vec())
    }

    /// What to subtract from a logit to get its log-probability.
    pub fn log_sum_exp(&mut self) -> f32 {
        let op = Op::LogSumExp;
        self.ask(op, |found| found.log_sum_exp, |host| host.log_sum_exp())
    }

    /// Adds to some logits. Fails, changing nothing, if no token would remain.
    pub fn bias(&mut self, biases: &[(u32, f32)]) -> Result<(), Error> {
        self.check(|vocab_size| check_biases(biases, vocab_size))?;
        self.ask(Op::Bias(biases), unless_refused, |host| host.bias(biases))
    }

    /// Removes every other token. Fails, changing nothing, if no token would remain.
    pub fn keep(&mut self, tokens: &[u32]) -> Result<(), Error> {
        self.check(|vocab_size| check_tokens(tokens, vocab_size))?;
        self.ask(Op::Keep(tokens), unless_refused, |host| host.keep(tokens))
    }

    /// Keeps the tokens that are at least `ratio` times as probable as the likeliest.
    pub fn min_p(&mut self, ratio: f32) -> Result<(), Error> {
        check_ratio(ratio)?;
        if ratio > 0.0 {
            self.ask(Op::MinP(ratio), drop, |host| host.min_p(ratio));
        }
        Ok(())
    }

    /// Logits on the host check their arguments themselves.
    fn check(&self, check: impl FnOnce(usize) -> Result<(), Error>) -> Result<(), Error> {
        match &self.0 {
            Place::Device(row) => check(row.vocab_size()),
            _ => Ok(()),
        }
    }

    fn ask<T>(
        &mut self,
        op: Op<'_>,
        read: impl FnOnce(Answers) -> T,
        on_host: impl FnOnce(&mut Logits) -> T,
    ) -> T {
        self.with(|row| row.run(vec![op]).map(read), on_host)
    }

    fn with<T>(
        &mut self,
        on_device: impl FnOnce(&mut HeldRow) -> sconce_kernels::Result<T>,
        on_host: impl FnOnce(&mut Logits) -> T,
    ) -> T {
        match &mut self.0 {
            Place::Host(logits) | Place::Lost(logits, _) => on_host(logits),
            Place::Device(row) => match on_device(row) {
                Ok(found) => found,
                Err(error) => {
                    let mut flat = Logits::flat(row.vocab_size());
                    let found = on_host(&mut flat);
                    self.0 = Place::Lost(flat, Error::model(error));
                    found
                }
            },
        }
    }
}

fn unless_refused(answers: Answers) -> Result<(), Error> {
    if answers.refused {
        return Err(nothing_remains());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};
    use sconce_kernels::draw;

    use super::*;
    use crate::{
        Plan, Stage,
        sampling::{Progress, Row, Sampler},
    };

    #[test]
    fn a_device_that_fails_under_a_policy_fails_the_draw_and_not_the_policy() {
        let mut plan = Plan::default();
        plan.push(Stage::Policy(0), 3).unwrap();
        let sampler = Sampler::new(plan, vec![0]);
        let logits = Tensor::new(&[[1.0f32, 3.0, 2.0]], &Device::Cpu).unwrap();
        let job = Row::sample_job(&sampler, None, &[], None);
        let answers = draw::run(&logits, &[job]);
        let row = Row::on_device(answers.unwrap().remove(0)).unwrap();
        let Ok((Progress::Due(mut draw), _)) = row.sample(sampler, None, false) else {
            panic!("no pause")
        };
        assert_eq!(draw.logits.top(1), [(1, 3.0)]);

        let fail = |_: &mut HeldRow| Err(sconce_kernels::Error::msg("the device is gone"));
        assert_eq!(draw.logits.with(fail, |host| host.top(3).len()), 3);
        draw.logits.keep(&[2]).unwrap();
        let error = draw.resume(true).err().unwrap();
        assert!(error.to_string().contains("the device is gone"), "{error}");
    }
}
