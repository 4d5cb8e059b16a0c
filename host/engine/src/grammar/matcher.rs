//! One reply's way through a grammar.

use std::panic::AssertUnwindSafe;

use llguidance::{
    TokenParser,
    api::StopReason,
    earley::ParserError,
    panic_utils::catch_unwind,
    toktrie::{SimpleVob, TokTrie},
};

use super::{Grammar, in_one_line};
use crate::Error;

/// A bit for each token that may be drawn. With none set, the reply is whole, and the request has
/// no token to end it with.
pub(super) type Mask = Vec<u32>;

pub(super) struct Matcher {
    parser: TokenParser,
    stop_tokens: Vec<u32>,
    /// Whether the next token loses its leading space on the way to the client.
    strips_space: bool,
}

impl Matcher {
    pub fn new(grammar: &Grammar, stop_tokens: Vec<u32>, strips_space: bool) -> Self {
        Self {
            parser: grammar.parser.deep_clone(),
            stop_tokens,
            strips_space,
        }
    }

    /// About how much memory it takes. That grows as the reply reaches more of the grammar.
    pub fn bytes(&self) -> usize {
        self.parser.parser.lexer_stats().num_bytes
    }

    /// Moves past `drawn`. Returns the mask for the next token, and one more for each of the
    /// `guesses` up to the first that cannot be drawn. After an error it must not be used.
    pub fn masks(&mut self, drawn: &[u32], guesses: &[u32]) -> Result<Vec<Mask>, Error> {
        let find = AssertUnwindSafe(|| Ok(self.find_masks(drawn, guesses)));
        catch_unwind(find).map_err(|_| too_complex(None))?
    }

    fn find_masks(&mut self, drawn: &[u32], guesses: &[u32]) -> Result<Vec<Mask>, Error> {
        drawn.iter().try_for_each(|&token| self.consume(token))?;
        let mut allowed = vec![self.allowed()?];
        if !guesses.is_empty() {
            self.look_ahead(|ahead| {
                for (index, &guess) in guesses.iter().enumerate() {
                    if !allowed[index].is_allowed(guess) || ahead.stop_tokens.contains(&guess) {
                        break;
                    }
                    ahead.consume(guess)?;
                    allowed.push(ahead.allowed()?);
                }
                Ok(())
            })?;
        }
        let words = self.trie().vocab_size().div_ceil(32);
        let mask = |set: &SimpleVob| set.as_slice()[..words].to_vec();
        Ok(allowed.iter().map(mask).collect())
    }

    fn consume(&mut self, token: u32) -> Result<(), Error> {
        let strips_space = std::mem::take(&mut self.strips_space);
        let tokens = match self.trie().token(token) {
            [b' ', rest @ ..] if strips_space => self.trie().greedy_tokenize(rest),
            _ => vec![token],
        };
        for token in tokens {
            self.parser
                .consume_token(token)
                .map_err(|_| self.failure())?;
        }
        Ok(())
    }

    fn allowed(&mut self) -> Result<SimpleVob, Error> {
        let is_whole = self.parser.is_accepting();
        let mut allowed = match is_whole && !self.parser.parser.can_advance() {
            true => self.trie().alloc_token_set(),
            false => self.continuations()?,
        };
        for index in 0..self.stop_tokens.len() {
            let token = self.stop_tokens[index];
            let may_stop = is_whole || (allowed.is_allowed(token) && self.ends_with(token)?);
            allowed.set(token as usize, may_stop);
        }
        if allowed.is_zero() && !is_whole {
            return Err(Error::Invalid(
                "the grammar leaves no token to go on with: check that each of its parts can be \
                 met, and that it needs none of the tokens that end the reply"
                    .into(),
            ));
        }
        Ok(allowed)
    }

    fn continuations(&mut self) -> Result<SimpleVob, Error> {
        let mut allowed = match self.parser.compute_mask() {
            Ok(allowed) => allowed,
            Err(_) if self.parser.stop_reason() == StopReason::NoExtensionBias => {
                return Ok(self.trie().alloc_token_set());
            }
            Err(_) => return Err(self.failure()),
        };
        if self.strips_space {
            let trie = self.parser.token_env.tok_trie();
            (0..trie.vocab_size() as u32)
                .filter(|&token| trie.token(token).starts_with(b" "))
                .for_each(|token| allowed.disallow_token(token));
            let parser = &mut self.parser.parser;
            parser.with_recognizer(|rest| trie.add_bias(rest, &mut allowed, b" "));
        }
        Ok(allowed)
    }

    /// Whether a stop token completes the grammar. Text would be left out of the reply, so it
    /// must be a marker.
    fn ends_with(&mut self, token: u32) -> Result<bool, Error> {
        if !self.trie().token(token).is_empty() {
            return Ok(false);
        }
        self.look_ahead(|ahead| {
            ahead.consume(token)?;
            Ok(ahead.parser.is_accepting())
        })
    }

    /// Takes back whatever `look` consumes.
    fn look_ahead<T>(
        &mut self,
        look: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (length, strips_space) = (self.parser.num_tokens(), self.strips_space);
        // A copy costs as much as the reply is long, so it is the last resort.
        let can_roll_back = self.parser.parser.grammar().lexer_spec().can_rollback();
        let copy = (!can_roll_back).then(|| self.parser.clone());
        let seen = look(self)?;
        match copy {
            Some(copy) => self.parser = copy,
            None => {
                let surplus = self.parser.num_tokens() - length;
                self.parser.rollback(surplus).map_err(|_| self.failure())?;
                // It is keyed by row number, and the rows are about to be written anew.
                self.parser.invalidate_bias_cache();
            }
        }
        self.strips_space = strips_space;
        Ok(seen)
    }

    /// The parser's own error may quote the reply, which no formatter has seen yet.
    fn failure(&self) -> Error {
        too_complex(self.parser.parser.get_error())
    }

    fn trie(&self) -> &TokTrie {
        self.parser.token_env.tok_trie()
    }
}

fn too_complex(limit: Option<ParserError>) -> Error {
    let cause = match limit {
        Some(limit) => in_one_line(&limit.message()),
        None => "it has too many ways to go on at one point".to_owned(),
    };
    Error::Invalid(format!(
        "the grammar is too complex to follow, so simplify it: {cause}"
    ))
}
