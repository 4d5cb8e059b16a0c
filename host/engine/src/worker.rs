//! The engine's thread: listen, schedule, run, post-process.

use std::{
    cell::LazyCell,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use candle_core::Device;

use crate::{
    Error,
    encoding::{Job, Jobs},
    engine::Status,
    runner::Runner,
    sampling::Sampler,
    scheduler::Scheduler,
    sequence::Sequence,
    speculation::Speculator,
    tiles,
};

/// How long the next batch waits for policies. A late one sits out a step.
const POLICY_WAIT: Duration = Duration::from_millis(2);

/// How long a computed batch waits for its grammars' masks. A late one sits out until it comes.
const MASK_WAIT: Duration = Duration::from_millis(2);

pub(crate) enum Command {
    Submit(Box<Sequence>),
    Encode(Job),
    /// The end of a pause: the sampler with the token that it drew, or nothing if it was dropped.
    Resume(u64, Option<Result<(Sampler, u32), Error>>),
    /// A client has left, or masks have come.
    Wake,
    Stop,
}

pub(crate) struct Worker {
    pub runner: Runner,
    pub scheduler: Scheduler,
    pub speculator: Speculator,
    pub jobs: Jobs,
    pub inbox: mpsc::Receiver<Command>,
    pub commands: mpsc::Sender<Command>,
    pub status: Arc<Status>,
}

impl Worker {
    pub fn run(mut self) {
        let mut idle = true;
        let mut paused = Vec::new();
        let mut tower_turns = 0;
        while self.listen(idle, &mut paused) {
            self.retire();
            idle = !self.scheduler.schedule();
            self.drop_old_states();
            *self.status.stats.lock() = self.scheduler.snapshot();
            if !idle {
                *self.status.step_began.lock() = Some(Instant::now());
                paused = self.step();
                *self.status.step_began.lock() = None;
                self.retire();
            }
            idle &= !self.encode();
            idle &= !self.run_tower(&mut tower_turns);
        }
    }

    /// Runs a batch of inputs to embed or rank. False if there are none.
    fn encode(&mut self) -> bool {
        let Some(batch) = self.jobs.next_batch(self.scheduler.runs_awaited()) else {
            return false;
        };
        self.status.stats.lock().running += batch.requests;
        *self.status.step_began.lock() = Some(Instant::now());
        let outputs = batch.compute(&mut *self.runner.model);
        *self.status.step_began.lock() = None;
        if let Err(error) = &outputs {
            tracing::error!(%error, requests = batch.requests, "a batch failed");
        }
        self.scheduler.stats.prompt_tokens += batch.tokens as u64;
        *self.status.stats.lock() = self.scheduler.snapshot();
        batch.deliver(outputs);
        true
    }

    /// Takes the commands that have come. Sleeps until there is one if `idle`, and waits a moment
    /// for the sequences that the last step paused. False when it is time to stop.
    fn listen(&mut self, mut idle: bool, paused: &mut Vec<u64>) -> bool {
        let deadline = Instant::now() + POLICY_WAIT;
        loop {
            let command = if std::mem::take(&mut idle) {
                self.inbox.recv().ok()
            } else if paused.is_empty() {
                self.inbox.try_recv().ok()
            } else {
                self.inbox
                    .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                    .ok()
            };
            match command {
                Some(Command::Submit(sequence)) => self.scheduler.add(*sequence),
                Some(Command::Encode(job)) => self.jobs.add(job),
                Some(Command::Resume(id, drawn)) => {
                    paused.retain(|&other| other != id);
                    self.resume(id, drawn);
                }
                Some(Command::Wake) => {}
                Some(Command::Stop) => return false,
                None => {
                    paused.clear();
                    return true;
                }
            }
        }
    }

    fn resume(&mut self, id: u64, drawn: Option<Result<(Sampler, u32), Error>>) {
        match (self.scheduler.find(id), drawn) {
            (Some(sequence), Some(Ok((sampler, token)))) => {
                sequence.accept(sampler, token);
                self.scheduler.stats.output_tokens += 1;
            }
            (Some(sequence), Some(Err(error))) => sequence.fail(error),
            (Some(sequence), None) => {
                sequence.fail(Error::Invalid("a sampler left a token undrawn".into()));
            }
            (None, _) => {}
        }
    }

    /// Runs the scheduled batch. Returns the sequences that are now with a policy.
    fn step(&mut self) -> Vec<u64> {
        let Scheduler {
            running,
            pages,
            stats,
            ..
        } = &mut self.scheduler;
        let mut batch: Vec<_> = running
            .iter_mut()
            .filter(|sequence| sequence.scheduled > 0)
            .collect();
        for sequence in batch.iter_mut().filter(|sequence| !sequence.is_decoding()) {
            stats.cached_tokens += sequence.start() as u64;
            stats.prompt_tokens += sequence.scheduled as u64;
        }
        self.speculator.guess(&mut batch, pages);
        for sequence in &mut batch {
            sequence.ask_for_masks(&self.commands);
        }

        let chunks: Vec<_> = batch.iter().map(|sequence| sequence.chunk()).collect();
        let outputs: Vec<_> = chunks.iter().map(|chunk| chunk.outputs).collect();
        let device = self.runner.device();
        // A device needs the masks for its jobs, and the host only once it has the logits.
        let masks = LazyCell::new(|| collect_masks(&batch, device));
        let jobs = || {
            LazyCell::force(&masks);
            batch.iter().flat_map(|sequence| sequence.jobs()).collect()
        };
        let computed = self.runner.run(&chunks, jobs);
        LazyCell::force(&masks);
        let mut rows = match computed {
            Ok(rows) => rows,
            Err(error) => {
                tracing::error!(%error, sequences = batch.len(), "a batch failed");
                batch
                    .iter_mut()
                    .for_each(|sequence| sequence.fail(error.clone()));
                return Vec::new();
            }
        };

        let mut first = 0;
        for (sequence, outputs) in batch.iter_mut().zip(outputs) {
            let own = (first..first + outputs).map(|index| rows.take(index));
            first += outputs;
            let (drafted, known) = (sequence.drafted, sequence.tokens.len() - sequence.drafted);
            let accepted = sequence.advance(own, &self.commands);
            sequence.guesses.record(drafted, accepted);
            stats.output_tokens += (sequence.tokens.len() - known) as u64;
            stats.drafted_tokens += drafted as u64;
            stats.accepted_tokens += accepted as u64;
        }
        self.speculator.keep_up(&mut batch);
        let paused = batch.iter().filter(|sequence| sequence.is_with_policy());
        let paused = paused.map(|sequence| sequence.id).collect();
        self.scheduler.publish();
        paused
    }

    /// Frees what the model keeps for sequences that have ended or given up their pages.
    fn drop_old_states(&mut self) {
        if self.runner.model.has_own_state() {
            let running = self.scheduler.running.iter();
            let first_pages = running.filter_map(|sequence| sequence.pages.first().copied());
            self.runner.model.retain(&first_pages.collect::<Vec<_>>());
        }
    }

    /// Gives one sequence a turn at the tower. False if none has tiles that are due.
    fn run_tower(&mut self, turns: &mut u32) -> bool {
        let Scheduler { running, stats, .. } = &mut self.scheduler;
        let Some(sequence) = tiles::whose_turn(running, *turns) else {
            return false;
        };
        *turns = turns.wrapping_add(1);
        // From here on the prompt counts against its owner, even if the client leaves.
        stats.cached_tokens += sequence.start() as u64;
        *self.status.step_began.lock() = Some(Instant::now());
        match sequence.tiles.take_turn(sequence.computed) {
            Ok(finished) => stats.image_tiles += finished,
            Err(error) => {
                tracing::error!(%error, "an image could not be encoded");
                sequence.fail(error);
            }
        }
        *self.status.step_began.lock() = None;
        true
    }

    fn retire(&mut self) {
        let over = self.scheduler.retire();
        *self.status.stats.lock() = self.scheduler.snapshot();
        over.into_iter().for_each(Sequence::end);
    }
}

/// Gives the masks the time that the model takes, and a moment more.
fn collect_masks(batch: &[&mut Sequence], device: Option<Device>) {
    batch
        .iter()
        .for_each(|one| one.collect_masks(Duration::ZERO));
    if let Some(device) = device.filter(|_| batch.iter().any(|one| one.awaits_masks())) {
        // If the device has failed, the launch that follows says so.
        let _ = device.synchronize();
    }
    let deadline = Instant::now() + MASK_WAIT;
    for sequence in batch.iter().filter(|one| one.awaits_masks()) {
        sequence.collect_masks(deadline.saturating_duration_since(Instant::now()));
    }
}
