//! The watermark of Kirchenbauer et al., "A Watermark for Large Language Models" (2023).
//!
//! After any two tokens, a keyed hash makes a quarter of the vocabulary green. The sampler favours
//! green tokens, and the detector counts them.

use std::collections::HashSet;

use sconce_sdk::{Fields, Result, Token};
use sha2::{Digest, Sha256};

/// The tokens that decide which are green next. More would hide the lists better, but an edit
/// spoils as many of the tokens after it.
pub type Context = [Token; 2];

const GREEN_SHARE: f64 = 0.25;

/// Anyone who has marked text can try keys against it.
const MIN_KEY_BYTES: usize = 16;

/// The green tokens under one key.
pub struct GreenList([u8; 32]);

/// What was counted in a text.
pub struct Evidence {
    /// The distinct runs of a context and a token.
    pub scored: usize,
    /// Those whose token is green.
    pub green: usize,
}

impl GreenList {
    /// Reads the setting `key`.
    pub fn from_config(config: &Fields) -> Result<Option<Self>> {
        let expected = format_args!("a string of at least {MIN_KEY_BYTES} bytes");
        match config.get("key").map(|key| key.as_str()) {
            None => Ok(None),
            Some(Some(key)) if key.len() >= MIN_KEY_BYTES => Ok(Some(Self::new(key))),
            // The usual complaint would quote a number, and clients read it.
            Some(_) => Err(config.error("key", &format!("must be {expected}"))),
        }
    }

    fn new(key: &str) -> Self {
        Self(Sha256::digest(key).into())
    }

    /// Marked texts outlive releases, so this must never change.
    pub fn is_green(&self, context: Context, token: Token) -> bool {
        let run = [context[0], context[1], token].map(Token::to_le_bytes);
        let hash = Sha256::new().chain_update(self.0);
        f64::from(hash.chain_update(run.as_flattened()).finalize()[0]) < 256.0 * GREEN_SHARE
    }

    /// Each run counts once, or one green phrase said again and again would look like a mark.
    pub fn examine(&self, tokens: &[Token]) -> Evidence {
        let runs: HashSet<&[Token]> = tokens.windows(3).collect();
        let green = runs
            .iter()
            .filter(|run| self.is_green([run[0], run[1]], run[2]));
        Evidence {
            scored: runs.len(),
            green: green.count(),
        }
    }
}

impl Evidence {
    /// The chance of so many green tokens, or more, in a text that was written without the key.
    pub fn p_value(&self) -> f64 {
        // The binomial's terms, from all green downwards. They are too small for all but logarithms.
        let mut term = self.scored as f64 * GREEN_SHARE.ln();
        let mut sum = term.exp();
        for green in (self.green..self.scored).rev() {
            let ways = (green + 1) as f64 / (self.scored - green) as f64;
            term += (ways * (1.0 - GREEN_SHARE) / GREEN_SHARE).ln();
            sum += term.exp();
        }
        sum.min(1.0)
    }

    /// How many standard deviations the count is above chance.
    pub fn z_score(&self) -> f64 {
        let expected = self.scored as f64 * GREEN_SHARE;
        match self.scored {
            0 => 0.0,
            _ => (self.green as f64 - expected) / (expected * (1.0 - GREEN_SHARE)).sqrt(),
        }
    }
}

#[cfg(test)]
mod tests {
    use sconce_sdk::json;

    use super::*;

    const KEY: &str = "sixteen bytes ok";

    #[test]
    fn the_lists_are_those_of_every_earlier_release() {
        let list = GreenList::new(KEY);
        let green: Vec<_> = (0..24)
            .filter(|&token| list.is_green([7, 70_000], token))
            .collect();
        assert_eq!(green, [4, 9, 13, 17]);
    }

    #[test]
    fn p_values_are_the_binomial_s_tail() {
        // From exact fractions.
        for (scored, green, expected) in [
            (0, 0, 1.0),
            (2, 1, 0.4375),
            (100, 40, 6.8659221e-04),
            (3000, 900, 3.1953835e-10),
        ] {
            let found = Evidence { scored, green }.p_value();
            assert!((found / expected - 1.0).abs() < 1e-6, "{scored}: {found}");
        }
    }

    #[test]
    fn unmarked_texts_pass_a_threshold_no_more_often_than_it_says_even_if_they_repeat() {
        let (list, mut rng) = (GreenList::new(KEY), fastrand::Rng::with_seed(1));
        let mut is_suspect = |_: &usize| {
            let phrase: Vec<_> = (0..rng.usize(3..40)).map(|_| rng.u32(..50_000)).collect();
            list.examine(&phrase.repeat(rng.usize(1..6))).p_value() <= 0.05
        };
        let suspects = (0..1500).filter(&mut is_suspect).count();
        assert!((10..=75).contains(&suspects), "{suspects}");
    }

    #[test]
    fn a_bad_key_is_not_quoted() {
        for key in [json!(123_456), json!("123456")] {
            let config = json!({ "key": key });
            let error = GreenList::from_config(&Fields::new(config.as_object().unwrap()));
            assert!(!error.err().unwrap().message.contains("123456"));
        }
    }
}
