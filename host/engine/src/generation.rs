//! A request, and the events that answer it.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use sconce_models::Embedded;
use tokio::sync::mpsc::{UnboundedReceiver, error::TryRecvError};

use crate::{Error, Grammar, MaskJob, Owner, Pause, Plan, worker::Command};

/// The most alternatives in a [`Score`].
pub const MAX_TOP_LOGPROBS: usize = 20;

/// What to generate.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// At least one token.
    pub prompt: Vec<u32>,
    /// The tiles of its images, in order.
    pub tiles: Vec<Embedded>,
    /// The most tokens to draw. The context ends the reply too.
    pub max_tokens: Option<usize>,
    /// Drawing one of these ends the reply.
    pub stop_tokens: Vec<u32>,
    /// What the reply must match, compiled for this model's tokens. A stop token can then be drawn
    /// only once the reply is whole.
    pub grammar: Option<Arc<Grammar>>,
    /// Whether the reply's first token will lose its leading space, which a grammar must not count.
    pub strips_leading_space: bool,
    /// How to draw.
    pub plan: Plan,
    /// Score each drawn token, with this many alternatives.
    pub logprobs: Option<usize>,
    /// Score each token of the prompt, with this many alternatives.
    pub prompt_logprobs: Option<usize>,
    /// Whom it runs for.
    pub owner: Owner,
}

/// How likely the model found a token, before any stage.
#[derive(Debug, Clone, PartialEq)]
pub struct Score {
    /// Counted from the start of the prompt.
    pub position: usize,
    /// The token there.
    pub token: u32,
    /// `None` at position 0, which nothing predicts.
    pub logprob: Option<f32>,
    /// The likeliest tokens with their log-probabilities, likeliest first.
    pub top: Vec<(u32, f32)>,
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    /// A stop token was drawn, or the grammar allows nothing more.
    End,
    /// `max_tokens` or the context was reached.
    Length,
}

/// Something that happened to a request.
pub enum Event {
    /// Work on the prompt began.
    Started {
        /// The tokens of the prompt that were found in the prefix cache.
        cached_tokens: usize,
        /// How long the request waited.
        queued: Duration,
    },
    /// The score of the next token of the prompt.
    PromptScore(Score),
    /// A token was drawn, other than a stop token.
    Token {
        /// Its id.
        token: u32,
        /// Present if the request asked for it.
        score: Option<Score>,
    },
    /// A policy is due. The sequence waits until the pause is resumed.
    Adjust(Box<Pause>),
    /// The grammar's masks are due. No token is drawn until the job has run.
    Mask(Box<MaskJob>),
    /// The reply is whole. This is the last event.
    Finished {
        /// Why it ended.
        reason: Finish,
        /// The tokens drawn, a stop token included.
        output_tokens: usize,
    },
    /// The reply broke off. This is the last event.
    Failed(Error),
}

/// A request in progress. Dropping it cancels the request.
///
/// The engine never waits for it to be read. Its buffer holds at most an event for each position.
pub struct Generation {
    pub(crate) events: UnboundedReceiver<Event>,
    pub(crate) commands: mpsc::Sender<Command>,
    pub(crate) ended: bool,
}

impl Generation {
    /// The next event, or `None` after the last. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<Event> {
        let received = self.events.recv().await;
        self.deliver(received)
    }

    /// The next event if there is one already.
    pub fn try_next(&mut self) -> Option<Event> {
        match self.events.try_recv() {
            Err(TryRecvError::Empty) => None,
            received => self.deliver(received.ok()),
        }
    }

    /// As [`Generation::next`], for a thread outside any runtime.
    pub fn blocking_next(&mut self) -> Option<Event> {
        let received = self.events.blocking_recv();
        self.deliver(received)
    }

    fn deliver(&mut self, received: Option<Event>) -> Option<Event> {
        if self.ended {
            return None;
        }
        let event = received.unwrap_or(Event::Failed(Error::Stopped));
        self.ended = matches!(event, Event::Finished { .. } | Event::Failed(_));
        Some(event)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if !self.ended {
            self.events.close();
            let _ = self.commands.send(Command::Wake);
        }
    }
}
