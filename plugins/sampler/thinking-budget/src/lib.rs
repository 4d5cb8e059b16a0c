//! Closes the model's reasoning once it has taken `thinking_budget` tokens. The reasoning formatter
//! says which tokens open and close it.

mod tag;

use sconce_sdk::{Fields, Logits, Model, Plan, Result, Sampler, Turn, context, json};

use tag::{Tag, Tail};

/// A character has at most this many more bytes after its first.
const MAX_OVERRUN: usize = 3;

/// A model that has not begun to think after so many tokens is answering. Any tag fits, byte by byte.
const MAX_TOKENS_BEFORE: usize = 64;

struct Budget {
    model: Model,
    open: Tag,
    close: Tag,
    budget: usize,
    used: usize,
    /// The tokens before the reasoning.
    before: usize,
    tail: Tail,
    state: State,
    /// Whether it has had to step in.
    has_closed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Thinking,
    /// So many of the closing tokens have been forced.
    Closing(usize),
}

impl Sampler for Budget {
    fn begin(turn: &Turn, _plan: &Plan) -> Result<Option<Self>> {
        let mut budget = -1;
        context::config_then_options(turn, |layer| {
            budget = (layer.integer("thinking_budget", -1..=i32::MAX)?).unwrap_or(budget);
            Ok(())
        })?;
        let options = json::object(&turn.options())?;
        let reasoning = Fields::new(&options).object("sconce:reasoning")?;
        let (Ok(budget), Some(reasoning)) = (usize::try_from(budget), reasoning) else {
            return Ok(None);
        };
        let model = turn.model();
        Ok(Some(Self {
            open: Tag::read(&reasoning, "open", &model)?,
            close: Tag::read(&reasoning, "close", &model)?,
            model,
            budget,
            used: 0,
            before: 0,
            tail: Tail::default(),
            state: match reasoning.boolean("inside")? {
                Some(true) => State::Thinking,
                _ => State::Outside,
            },
            has_closed: false,
        }))
    }

    fn adjust(&mut self, _turn: &Turn, logits: &Logits) -> Result<bool> {
        let accepted = logits.accepted();
        for (&token, bytes) in accepted.iter().zip(self.model.token_bytes(&accepted)?) {
            self.tail.push(token, &bytes);
            match self.state {
                State::Outside if self.tail.completes(&self.open) => self.state = State::Thinking,
                State::Outside if self.has_closed => {}
                State::Outside => self.before += 1,
                // It kept to its budget, so the engine may go on alone, and guess ahead again.
                State::Thinking if self.tail.completes(&self.close) && !self.has_closed => {
                    return Ok(false);
                }
                _ if self.tail.completes(&self.close) => self.state = State::Outside,
                State::Closing(done) if done == self.close.tokens.len() => {
                    self.state = State::Outside;
                }
                _ => self.used += 1,
            }
        }
        let grace = if self.tail.splits_a_character() {
            MAX_OVERRUN
        } else {
            0
        };
        match self.state {
            State::Thinking if self.used >= self.budget + grace => {
                self.force(self.tail.begun(&self.close), logits)?;
            }
            State::Closing(done) => self.force(done, logits)?,
            State::Outside if self.has_closed => self.forbid_markers(logits)?,
            State::Outside => return Ok(self.before < MAX_TOKENS_BEFORE),
            State::Thinking => {}
        }
        Ok(true)
    }
}

impl Budget {
    /// Chooses one of the closing tokens. If a grammar rules it out here, the next step tries again.
    fn force(&mut self, index: usize, logits: &Logits) -> Result<()> {
        let token = &self.close.tokens[index..=index];
        self.state = State::Thinking;
        if logits.get(token)?[0].is_finite() {
            logits.keep(token)?;
            (self.state, self.has_closed) = (State::Closing(index + 1), true);
        }
        Ok(())
    }

    /// A model that was cut short tends to close its reasoning again, in the answer. Markers that
    /// are not a pair, as those of channels, have other uses.
    fn forbid_markers(&self, logits: &Logits) -> Result<()> {
        let markers = match (self.open.marker(), self.close.marker()) {
            (Some(open), Some(close)) => [open, close],
            _ => return Ok(()),
        };
        // A grammar may need one of them.
        let others = logits.top(markers.len() as u32 + 1);
        if others.iter().any(|(token, _)| !markers.contains(token)) {
            logits.bias(&markers.map(|token| (token, f32::NEG_INFINITY)))?;
        }
        Ok(())
    }
}

sconce_sdk::export_sampler!(Budget);
