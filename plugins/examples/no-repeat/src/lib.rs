//! A step-by-step sampler: with `no_repeat_ngram_size` set to n, no run of n tokens comes twice in
//! the reply. Only the 40 likeliest tokens are looked at, and the next token is one of them.

use std::collections::HashSet;

use sconce_sdk::{Fields, Logits, Plan, Result, Sampler, Token, Turn, json};

const CANDIDATES: u32 = 40;

#[derive(Default)]
struct NoRepeat {
    size: usize,
    /// The reply's last `size - 1` tokens.
    recent: Vec<Token>,
    seen: HashSet<Vec<Token>>,
}

impl NoRepeat {
    fn accept(&mut self, token: Token) {
        self.recent.push(token);
        if self.recent.len() == self.size {
            self.seen.insert(self.recent.clone());
            self.recent.remove(0);
        }
    }

    fn allows(&self, token: Token) -> bool {
        !self.seen.contains(&[&self.recent[..], &[token]].concat())
    }
}

impl Sampler for NoRepeat {
    fn begin(turn: &Turn, _plan: &Plan) -> Result<Option<Self>> {
        let options = json::object(&turn.options())?;
        let size = Fields::new(&options).integer("no_repeat_ngram_size", 0..=64)?;
        Ok(size.filter(|&size| size > 0).map(|size| Self {
            size,
            ..Self::default()
        }))
    }

    fn adjust(&mut self, _turn: &Turn, logits: &Logits) -> Result<bool> {
        for token in logits.accepted() {
            self.accept(token);
        }
        let candidates = logits.top(CANDIDATES).into_iter().map(|(token, _)| token);
        let allowed: Vec<Token> = candidates.filter(|&token| self.allows(token)).collect();
        // If every candidate would repeat, a repeat is better than a failed request.
        if !allowed.is_empty() {
            logits.keep(&allowed)?;
        }
        Ok(true)
    }
}

sconce_sdk::export_sampler!(NoRepeat);

#[cfg(test)]
mod tests {
    use super::*;

    fn banned(size: usize, reply: &[Token]) -> Vec<Token> {
        let mut sampler = NoRepeat {
            size,
            ..NoRepeat::default()
        };
        reply.iter().for_each(|&token| sampler.accept(token));
        (0..10).filter(|&token| !sampler.allows(token)).collect()
    }

    #[test]
    fn bans_what_would_complete_an_earlier_ngram() {
        let reply = [1, 2, 3, 5, 2, 4, 1, 2];
        assert_eq!(banned(1, &reply), [1, 2, 3, 4, 5]);
        assert_eq!(banned(2, &reply), [3, 4]);
        assert_eq!(banned(3, &reply), [3]);
        assert!(banned(4, &reply).is_empty());
    }
}
