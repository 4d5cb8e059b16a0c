//! XTC, "exclude top choices": now and then, of the tokens that are likely enough, only the least
//! likely stays. So a reply leaves the beaten path where there is another good one.

use sconce_sdk::{Logits, Plan, Result, Sampler, Turn, context};

struct Xtc {
    probability: f64,
    threshold: f64,
}

impl Sampler for Xtc {
    fn begin(turn: &Turn, _plan: &Plan) -> Result<Option<Self>> {
        let (mut probability, mut threshold) = (0.0, 0.1);
        context::config_then_options(turn, |layer| {
            probability = (layer.number("xtc_probability", 0.0..=1.0)?).unwrap_or(probability);
            threshold = (layer.number("xtc_threshold", 0.0..=1.0)?).unwrap_or(threshold);
            Ok(())
        })?;
        // Two tokens cannot both pass a threshold above a half.
        Ok((probability > 0.0 && threshold <= 0.5).then_some(Self {
            probability,
            threshold,
        }))
    }

    fn adjust(&mut self, _turn: &Turn, logits: &Logits) -> Result<bool> {
        if logits.random() >= self.probability {
            return Ok(true);
        }
        let floor = logits.log_sum_exp() + self.threshold.ln() as f32;
        let mut likely = logits.top(self.threshold.recip().ceil() as u32);
        likely.retain(|&(_, logit)| logit >= floor);
        if let [likeliest @ .., _] = &likely[..] {
            let removals = likeliest
                .iter()
                .map(|&(token, _)| (token, f32::NEG_INFINITY));
            logits.bias(&Vec::from_iter(removals))?;
        }
        Ok(true)
    }
}

sconce_sdk::export_sampler!(Xtc);
