//! Sends a sequence's matcher out for each step's masks, and takes it back.

use std::{
    cell::OnceCell,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use super::{
    Grammar,
    matcher::{Mask, Matcher},
};
use crate::{Error, worker::Command};

/// What is sent out. The matcher is made there too, since that copies the grammar.
enum Place {
    Start {
        grammar: Arc<Grammar>,
        stop_tokens: Vec<u32>,
        strips_space: bool,
    },
    Within(Box<Matcher>),
}

type Answer = Result<(Box<Matcher>, Vec<Mask>), Error>;

/// The search for the tokens that a grammar allows next. Run it at once, on any thread: the model
/// is computing meanwhile. Dropping it unrun fails the generation.
pub struct MaskJob {
    place: Place,
    drawn: Vec<u32>,
    guesses: Vec<u32>,
    // In this order, so that the engine is woken once there is something for it to find.
    answer: mpsc::Sender<Answer>,
    alarm: Alarm,
}

/// Wakes an engine that has nothing else to do.
struct Alarm(mpsc::Sender<Command>);

impl Drop for Alarm {
    fn drop(&mut self) {
        let _ = self.0.send(Command::Wake);
    }
}

impl MaskJob {
    /// Hands the masks to the engine. Returns about how much memory the generation's place in the
    /// grammar now takes.
    pub fn run(self) -> usize {
        let mut matcher = match self.place {
            Place::Within(matcher) => matcher,
            Place::Start {
                grammar,
                stop_tokens,
                strips_space,
            } => Box::new(Matcher::new(&grammar, stop_tokens, strips_space)),
        };
        let masks = matcher.masks(&self.drawn, &self.guesses);
        let bytes = masks.as_ref().map_or(0, |_| matcher.bytes());
        let _ = self.answer.send(masks.map(|masks| (matcher, masks)));
        drop(self.alarm);
        bytes
    }
}

/// A sequence's side of its grammar.
pub(crate) struct Guide {
    /// `None` from when masks are asked for until they are spent.
    place: Option<Place>,
    /// How many tokens of the reply the matcher has been told of.
    told: usize,
    asked: Option<mpsc::Receiver<Answer>>,
    answer: OnceCell<Answer>,
}

impl Guide {
    pub fn new(grammar: Arc<Grammar>, stop_tokens: Vec<u32>, strips_space: bool) -> Self {
        Self {
            place: Some(Place::Start {
                grammar,
                stop_tokens,
                strips_space,
            }),
            told: 0,
            asked: None,
            answer: OnceCell::new(),
        }
    }

    /// False while it has masks, or is waiting for some.
    pub fn can_ask(&self) -> bool {
        self.place.is_some()
    }

    pub fn ask(
        &mut self,
        reply: &[u32],
        guesses: &[u32],
        commands: &mpsc::Sender<Command>,
    ) -> Option<Box<MaskJob>> {
        let place = self.place.take()?;
        let (answer, asked) = mpsc::channel();
        self.asked = Some(asked);
        Some(Box::new(MaskJob {
            place,
            drawn: reply[std::mem::replace(&mut self.told, reply.len())..].to_vec(),
            guesses: guesses.to_vec(),
            answer,
            alarm: Alarm(commands.clone()),
        }))
    }

    /// Whether masks were asked for, and had not come when [`Guide::collect`] last looked.
    pub fn is_waiting(&self) -> bool {
        self.asked.is_some() && self.answer.get().is_none()
    }

    /// Takes the masks if they come within this time.
    pub fn collect(&self, patience: Duration) {
        let Some(asked) = self.asked.as_ref().filter(|_| self.is_waiting()) else {
            return;
        };
        let answer = match asked.recv_timeout(patience) {
            Ok(answer) => answer,
            Err(RecvTimeoutError::Timeout) => return,
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::Invalid("a grammar's mask was left unmade".into()))
            }
        };
        let _ = self.answer.set(answer);
    }

    /// The mask for the token after so many guesses, if it has one.
    pub fn mask(&self, guesses: usize) -> Result<Option<&[u32]>, Error> {
        match self.answer.get() {
            Some(Ok((_, masks))) => Ok(masks.get(guesses).map(Vec::as_slice)),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(None),
        }
    }

    /// Drops the masks that it has, so that the next can be asked for.
    pub fn spend(&mut self) {
        if let Some(answer) = self.answer.take() {
            self.asked = None;
            self.place = answer.ok().map(|(matcher, _)| Place::Within(matcher));
        }
    }
}
