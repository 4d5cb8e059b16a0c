//! Mirostat 2, from Basu et al., "Mirostat: A Neural Text Decoding Algorithm that Directly Controls
//! Perplexity" (2021). It removes the tokens that would surprise more than a limit, and moves the
//! limit after each draw so that the average surprise stays at a target.

use std::f64::consts::LN_2;

use sconce_sdk::{Fields, Logits, Plan, Result, Sampler, Token, Turn, context, json};

/// The cuts that it takes the place of, each with the value that turns it off.
const OTHER_CUTS: [(&str, &str); 3] = [("top_k", "0"), ("top_p", "1"), ("min_p", "0")];

/// Surprises are in bits.
struct Mirostat {
    /// The paper's τ.
    target: f64,
    /// Its η.
    rate: f64,
    /// Its μ.
    limit: f64,
}

impl Sampler for Mirostat {
    fn begin(turn: &Turn, plan: &Plan) -> Result<Option<Self>> {
        let (mut version, mut target, mut rate) = (0, 5.0, 0.1);
        context::config_then_options(turn, |layer| {
            version = layer.integer("mirostat", 0..=2)?.unwrap_or(version);
            if version == 1 {
                return Err(layer.error("mirostat", "must be 0 or 2: there is no Mirostat 1 here"));
            }
            target = layer.number("mirostat_tau", 0.0..=100.0)?.unwrap_or(target);
            rate = layer.number("mirostat_eta", 0.0..=10.0)?.unwrap_or(rate);
            Ok(())
        })?;
        if version == 0 {
            return Ok(None);
        }
        // A model's own `top_k` would keep the surprise from ever reaching the target.
        let options = json::object(&turn.options())?;
        for (cut, off) in OTHER_CUTS {
            if Fields::new(&options).get(cut).is_none() {
                turn.set_option(cut, off)?;
            }
        }
        plan.step_by_step_last()?;
        let limit = 2.0 * target;
        Ok(Some(Self {
            target,
            rate,
            limit,
        }))
    }

    fn adjust(&mut self, _turn: &Turn, logits: &Logits) -> Result<bool> {
        let likeliest = f64::from(logits.top(1)[0].1 - logits.log_sum_exp());
        logits.min_p((-self.limit * LN_2 - likeliest).exp().min(1.0) as f32)?;
        // It draws for itself, since it must know how probable the token was.
        let (token, probability) = draw(logits);
        self.limit -= self.rate * (-probability.log2() - self.target);
        logits.keep(&[token])?;
        Ok(true)
    }
}

/// Asks for more of the likeliest tokens only while the random number lies beyond them.
fn draw(logits: &Logits) -> (Token, f64) {
    let (total, random) = (logits.log_sum_exp(), logits.random());
    let mut count = 64;
    loop {
        let (candidates, mut left) = (logits.top(count), random);
        let mut last = (candidates[0].0, 1.0);
        for &(token, logit) in &candidates {
            let probability = f64::from(logit - total).exp();
            // Rounding can leave a little over at the end, which is not for the hopeless to take.
            if probability < f64::from(f32::MIN_POSITIVE) {
                return last;
            }
            (last, left) = ((token, probability), left - probability);
            if left < 0.0 {
                return last;
            }
        }
        if candidates.len() < count as usize {
            return last;
        }
        count *= 16;
    }
}

sconce_sdk::export_sampler!(Mirostat);
