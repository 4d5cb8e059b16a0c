//! How many tokens to guess, from how recent guesses fared.

/// What a further guess costs, as a share of a step: a row of the model, and for a draft model a
/// step of its own too. A guess is made while it is at least that likely to be kept.
pub const LOOKUP_COST: f32 = 0.25;
pub const MODEL_COST: f32 = 0.4;
/// The weight of the newest guess in the running rate.
const RESPONSE: f32 = 0.15;
/// While guessing does not pay, one guess is tried after this many chances.
const REST: u32 = 16;

pub struct Pacing {
    /// The chance that a guess is right if those before it were.
    rate: f32,
    rested: u32,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            rate: 0.65,
            rested: 0,
        }
    }
}

impl Pacing {
    pub fn length(&mut self, cost: f32, most: usize) -> usize {
        let length = (1..=most)
            .take_while(|&count| self.rate.powi(count as i32) >= cost)
            .count();
        self.rested = if length > 0 {
            0
        } else {
            (self.rested + 1) % REST
        };
        if self.rested == 0 { length.max(1) } else { 0 }
    }

    pub fn record(&mut self, drafted: usize, accepted: usize) {
        for _ in 0..accepted {
            self.rate += RESPONSE * (1.0 - self.rate);
        }
        // Guesses after the first wrong one were never put to the test.
        if accepted < drafted {
            self.rate -= RESPONSE * self.rate;
        }
    }
}
