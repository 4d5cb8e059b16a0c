//! A draw that has left the engine's thread for a policy.

use std::sync::mpsc;

use super::{
    HeldLogits, Sampler,
    sampler::{Draw, Progress},
};
use crate::{Error, worker::Command};

/// One position's logits, waiting for a policy. Dropping it unresumed fails the generation.
pub struct Pause {
    draw: Draw,
    reply: Reply,
}

/// Tells the engine how the pause ended, whichever way that was.
struct Reply {
    sequence: u64,
    drawn: Option<Result<(Sampler, u32), Error>>,
    commands: mpsc::Sender<Command>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        let _ = self
            .commands
            .send(Command::Resume(self.sequence, self.drawn.take()));
    }
}

impl Pause {
    pub(crate) fn new(sequence: u64, draw: Draw, commands: mpsc::Sender<Command>) -> Box<Self> {
        Box::new(Self {
            draw,
            reply: Reply {
                sequence,
                drawn: None,
                commands,
            },
        })
    }

    /// The id in the [`Stage::Policy`](crate::Stage::Policy) that is due.
    pub fn policy(&self) -> usize {
        self.draw.policy
    }

    /// The tokens drawn since this policy was last due.
    pub fn accepted(&self) -> &[u32] {
        self.draw.accepted()
    }

    /// A number in [0, 1), fixed by the seed, the position, the stage and how many were taken.
    pub fn random(&mut self) -> f64 {
        self.draw.random()
    }

    /// The logits after the earlier stages.
    pub fn logits(&mut self) -> &mut HeldLogits {
        &mut self.draw.logits
    }

    /// Runs the later stages on this thread. Returns the next pause if another policy is due, and
    /// `None` once the token, or the device's failure to draw it, is back with the engine.
    pub fn resume(mut self: Box<Self>, call_again: bool) -> Option<Box<Self>> {
        match self.draw.resume(call_again) {
            Ok(Progress::Due(draw)) => {
                self.draw = draw;
                Some(self)
            }
            Ok(Progress::Drawn(sampler, token)) => {
                self.reply.drawn = Some(Ok((sampler, token)));
                None
            }
            Err(error) => {
                self.reply.drawn = Some(Err(error));
                None
            }
        }
    }
}
