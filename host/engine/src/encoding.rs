//! Inputs to embed or rank, from their queues into batches.
//!
//! Owners share the model's tokens by weight. One owner's requests take turns input by input, so a
//! query does not wait for a whole corpus. Background inputs go behind all others.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use sconce_models::{Input, Model};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{EngineConfig, Error, Owner, engine::Ticket, error::guarded};

/// While others wait, one background input runs after this many of their batches.
const BACKGROUND_PATIENCE: usize = 8;

/// Something that happened to a request's inputs. Each kind comes in the order of the inputs.
#[derive(Debug, Clone, PartialEq)]
pub enum Encoded {
    /// Work on an input began.
    Started {
        /// Its length.
        tokens: usize,
        /// How long ago the request was made.
        queued: Duration,
    },
    /// An input's vector, or its one logit.
    Output(Vec<f32>),
}

type Outcome = Result<Encoded, Error>;

/// A request to embed or rank. Dropping it cancels the inputs that have not begun.
pub struct Encoding {
    events: UnboundedReceiver<Outcome>,
}

impl Encoding {
    /// The next event. After the last output there is only [`Error::Stopped`].
    pub async fn next(&mut self) -> Outcome {
        self.events.recv().await.unwrap_or(Err(Error::Stopped))
    }

    /// The next event if there is one already.
    pub fn try_next(&mut self) -> Option<Outcome> {
        self.events.try_recv().ok()
    }

    /// As [`Encoding::next`], for a thread outside any runtime.
    pub fn blocking_next(&mut self) -> Outcome {
        self.events.blocking_recv().unwrap_or(Err(Error::Stopped))
    }
}

/// The engine's side of an [`Encoding`].
pub(crate) struct Job {
    owner: Owner,
    /// Those that have not begun. Never empty.
    inputs: VecDeque<Input>,
    events: UnboundedSender<Outcome>,
    queued_at: Instant,
    ticket: Ticket,
}

impl Job {
    pub fn new(inputs: Vec<Input>, owner: Owner, ticket: Ticket) -> (Self, Encoding) {
        let (sender, events) = unbounded_channel();
        let job = Self {
            owner,
            inputs: inputs.into(),
            events: sender,
            queued_at: Instant::now(),
            ticket,
        };
        (job, Encoding { events })
    }

    fn next_len(&self) -> usize {
        self.inputs[0].tokens.len()
    }
}

struct Queue {
    /// Never empty.
    jobs: VecDeque<Job>,
    /// Where on the clock the owner's last input ended. It starts from the present, so an owner is
    /// owed nothing for time that it did not spend waiting.
    served_to: f64,
}

impl Queue {
    /// Where on the clock its next input would end.
    fn turn(&self) -> f64 {
        self.served_to + self.jobs[0].owner.weigh(self.jobs[0].next_len())
    }
}

pub(crate) struct Jobs {
    awaited: Lane,
    background: Lane,
    /// The batches since a background input last had a turn.
    passed_over: usize,
    max_inputs: usize,
}

struct Lane {
    by_owner: BTreeMap<String, Queue>,
    /// Counts tokens over weight.
    clock: f64,
    batch_tokens: usize,
}

/// Inputs that are computed together.
#[derive(Default)]
pub(crate) struct Batch {
    inputs: Vec<Input>,
    senders: Vec<UnboundedSender<Outcome>>,
    /// The places of the requests that end with this batch.
    tickets: Vec<Ticket>,
    pub requests: usize,
    pub tokens: usize,
}

impl Jobs {
    pub fn new(config: &EngineConfig) -> Self {
        let lane = || Lane {
            by_owner: BTreeMap::new(),
            clock: 0.0,
            batch_tokens: config.batch_tokens,
        };
        Self {
            awaited: lane(),
            background: lane(),
            passed_over: 0,
            max_inputs: config.max_running,
        }
    }

    pub fn add(&mut self, job: Job) {
        match job.owner.background {
            true => self.background.add(job),
            false => self.awaited.add(job),
        }
    }

    /// `None` if nobody waits. While the model `is_generating` for someone, background inputs go
    /// one at a time.
    pub fn next_batch(&mut self, is_generating: bool) -> Option<Batch> {
        if self.passed_over == BACKGROUND_PATIENCE {
            self.passed_over = 0;
            if let Some(batch) = self.background.next_batch(1) {
                return Some(batch);
            }
        }
        if let Some(batch) = self.awaited.next_batch(self.max_inputs) {
            self.passed_over += 1;
            return Some(batch);
        }
        let most = if is_generating { 1 } else { self.max_inputs };
        self.background.next_batch(most)
    }
}

impl Lane {
    fn add(&mut self, job: Job) {
        let queue = self
            .by_owner
            .entry(job.owner.name.clone())
            .or_insert(Queue {
                jobs: VecDeque::new(),
                served_to: self.clock,
            });
        queue.jobs.push_back(job);
    }

    /// An input that is longer than a batch goes alone.
    fn next_batch(&mut self, max_inputs: usize) -> Option<Batch> {
        self.by_owner.retain(|_, queue| {
            queue.jobs.retain(|job| !job.events.is_closed());
            !queue.jobs.is_empty()
        });
        let mut batch = Batch::default();
        while batch.inputs.len() < max_inputs && self.take_next(&mut batch).is_some() {}
        (batch.requests > 0).then_some(batch)
    }

    fn take_next(&mut self, batch: &mut Batch) -> Option<()> {
        let queues = self.by_owner.values_mut();
        let queue = queues.min_by(|a, b| a.turn().total_cmp(&b.turn()))?;
        let tokens = queue.jobs[0].next_len();
        if batch.tokens > 0 && batch.tokens + tokens > self.batch_tokens {
            return None;
        }
        queue.served_to = queue.turn();
        self.clock = self.clock.max(queue.served_to);

        let mut job = queue.jobs.pop_front()?;
        let queued = job.queued_at.elapsed();
        // If the client has left, the next batch notices.
        let _ = job.events.send(Ok(Encoded::Started { tokens, queued }));
        let is_same = |other: &UnboundedSender<Outcome>| other.same_channel(&job.events);
        batch.requests += usize::from(!batch.senders.iter().any(is_same));
        batch.tokens += tokens;
        batch.senders.push(job.events.clone());
        batch.inputs.extend(job.inputs.pop_front());
        if !job.inputs.is_empty() {
            queue.jobs.push_back(job);
            return Some(());
        }
        if queue.jobs.is_empty() {
            self.by_owner.remove(&job.owner.name);
        }
        batch.tickets.push(job.ticket);
        Some(())
    }
}

impl Batch {
    /// However it fails, it costs one batch and not the engine.
    pub fn compute(&self, model: &mut dyn Model) -> Result<Vec<Vec<f32>>, Error> {
        let outputs = guarded(|| model.encode(&self.inputs).map_err(Error::model))?;
        match (self.inputs.len(), outputs.len()) {
            (expected, found) if expected == found => Ok(outputs),
            (expected, found) => Err(Error::Model(format!(
                "expected {expected} outputs, found {found}"
            ))),
        }
    }

    /// Sends the outputs, after making room for the requests that their clients may send next.
    pub fn deliver(self, mut outputs: Result<Vec<Vec<f32>>, Error>) {
        drop(self.tickets);
        for (index, sender) in self.senders.iter().enumerate() {
            let _ = sender.send(match &mut outputs {
                Ok(all) if all[index].iter().all(|value| value.is_finite()) => {
                    Ok(Encoded::Output(std::mem::take(&mut all[index])))
                }
                Ok(_) => Err(Error::model("its output is not finite")),
                Err(error) => Err(error.clone()),
            });
        }
    }
}
