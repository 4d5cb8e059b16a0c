//! The order of a generation's steps.
//!
//! Tokens go through one at a time, and only the events that come out are batched. So what a
//! formatter sees, and the count of tokens at a stop, do not depend on how far ahead the engine is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sconce_engine::{Event as EngineEvent, Finish};
use serde_json::json;

use super::formatters::Filters;
use super::options::Options;
use super::samplers::Policies;
use super::seal::Seal;
use super::sequence::Sequence;
use super::text::{Speller, StopGate};
use super::turn::Turn;
use super::{Batch, Input, SharedTurn, render};
use crate::account::{HeapSize, MemoryLease};
use crate::bindings::inference::{Candidate, Event, Score, Summary};
use crate::bindings::types::Segment;
use crate::images::Prompt;
use crate::plugin::Chain;
use crate::trace::{GenerationTrace, ms};
use crate::{Error, Scope, ServedModel, grammar};

/// The most events to gather before the API plugin, and other requests, get a turn.
const MAX_BATCH_STEPS: usize = 256;

/// Why a generation ended.
enum Ending {
    /// By the engine or by a plugin, for this reason. What was held back is still to be sent.
    Reason(String),
    /// At this stop string. What was held back comes after it.
    StopString(String),
}

/// A generation that the engine has taken, with the plugins that work on it.
pub(super) struct Pipeline {
    scope: Arc<Scope>,
    turn: SharedTurn,
    sequence: Sequence,
    grammar_memory: MemoryLease,
    policies: Policies,
    speller: Speller,
    filters: Filters,
    stops: StopGate,
    events: Vec<Event>,
    events_memory: MemoryLease,
    progress: Progress,
    /// A tenant's own formatter could dawdle while the engine runs ahead, and then stop.
    has_own_formatter: bool,
    _memory: MemoryLease,
}

/// What goes into the summary.
#[derive(Default)]
struct Progress {
    cached_tokens: usize,
    queued: Duration,
    started_at: Option<Instant>,
    first_token_at: Option<Instant>,
}

impl Pipeline {
    pub(super) async fn begin(
        scope: Arc<Scope>,
        model: Arc<ServedModel>,
        input: Input,
        options: &str,
        trace: GenerationTrace,
    ) -> Result<Self, Error> {
        let options = Options::parse(options, MemoryLease::new(scope.account()))?;
        let chain = scope.plugins.chain(model.name(), &options.pick()?)?;
        trace.chain(&chain);
        let seal = Seal::of(&chain);
        options.check(&seal)?;
        let starts_a_text = input.starts_a_text();
        let (segments, tools, formatters) = match input {
            Input::Chat(chat) => {
                let segments = render(&scope, &model, &chain.templates, &chat, &trace).await?;
                (segments, chat.tools, Some(&chain.formatters[..]))
            }
            Input::Prompt(segments) => {
                seal.forbid("a raw completion")?;
                (segments, Vec::new(), None)
            }
        };
        model.check_could_fit(&segments)?;
        let Prompt {
            tokens: prompt,
            images,
            ..
        } = Prompt::tokenize(&scope, &model, segments).await?;
        trace.prompt(&model.tokenizer, &prompt);
        let kept_bytes = size_of_val(&prompt[..]) + tools.heap_size();
        let memory = MemoryLease::of(scope.account(), kept_bytes)?;
        let turn = Turn::new(model.clone(), tools, prompt, options, seal, trace);

        let filters = Filters::begin(&scope, formatters.unwrap_or_default(), &turn).await?;
        let (plan, policies) = Policies::begin(&scope, &chain.samplers, &turn).await?;
        let options = turn.settle()?;
        let stops = StopGate::new(options.stop_strings)?;
        let grammar = match options.constraint {
            Some(constraint) => Some(grammar::compile(&scope, &model, constraint).await?),
            None => None,
        };
        let strips_leading_space = starts_a_text && model.tokenizer.strips_leading_space();
        let tiles = images.tiles(&scope, &model, turn.prompt.len()).await?;
        scope.account().throttle.pace_generation().await;
        scope.tenant.before_generation().await;
        let sequence = Sequence::submit(
            &scope,
            &model,
            sconce_engine::Request {
                prompt: turn.prompt.clone(),
                tiles,
                max_tokens: options.max_tokens,
                stop_tokens: options.stop_tokens,
                grammar,
                strips_leading_space,
                plan,
                logprobs: options.logprobs,
                prompt_logprobs: options.prompt_logprobs,
                owner: scope.owner.clone(),
            },
        )?;
        turn.trace.submitted();
        Ok(Self {
            speller: Speller::new(strips_leading_space),
            grammar_memory: MemoryLease::new(scope.account()),
            events_memory: MemoryLease::new(scope.account()),
            scope,
            turn,
            sequence,
            policies,
            filters,
            stops,
            events: Vec::new(),
            progress: Progress::default(),
            has_own_formatter: chain.formatters.iter().any(|plugin| plugin.is_own()),
            _memory: memory,
        })
    }

    /// Runs to the end, sending the events that are ready whenever it would wait.
    pub(super) async fn run(mut self, send: impl Fn(Batch)) {
        let outcome = match self.follow(&send).await {
            Ok(ending) => self.finish(ending).await,
            Err(error) => Err(error),
        };
        let (events, memory) = self.take_events();
        if let Err(error) = &outcome {
            self.turn.trace.failed(error);
        }
        // The sequence and the instances are free before the client can ask for more.
        drop(self);
        if !events.is_empty() {
            send(Ok((events, memory)));
        }
        if let Err(error) = outcome {
            send(Err(error));
        }
    }

    fn take_events(&mut self) -> (Vec<Event>, MemoryLease) {
        self.turn.trace.sent(&self.events);
        (std::mem::take(&mut self.events), self.events_memory.take())
    }

    async fn follow(&mut self, send: &impl Fn(Batch)) -> Result<Ending, Error> {
        let mut steps = 0;
        loop {
            if let Some(reason) = self.turn.stop_reason() {
                return Ok(Ending::Reason(reason.to_owned()));
            }
            let ready = self.sequence.try_next()?;
            steps += 1;
            // A policy or a mask takes time, and the tokens before it should not wait for that.
            let may_wait = matches!(
                ready,
                None | Some(EngineEvent::Adjust(_) | EngineEvent::Mask(_))
            );
            if (may_wait || steps == MAX_BATCH_STEPS) && !self.events.is_empty() {
                send(Ok(self.take_events()));
            }
            if steps == MAX_BATCH_STEPS {
                steps = 0;
                tokio::task::yield_now().await;
            }
            let event = match ready {
                Some(event) => event,
                None => self.sequence.next().await?,
            };
            if let Some(ending) = self.step(event).await? {
                return Ok(ending);
            }
        }
    }

    async fn step(&mut self, event: EngineEvent) -> Result<Option<Ending>, Error> {
        match event {
            EngineEvent::Started {
                cached_tokens,
                queued,
            } => {
                self.turn.trace.started(queued, cached_tokens);
                self.progress.cached_tokens = cached_tokens;
                self.progress.queued = queued;
                self.progress.started_at = Some(Instant::now());
                let started = json!({
                    "type": "started",
                    "prompt_tokens": self.turn.prompt.len(),
                    "cached_tokens": cached_tokens,
                });
                self.events.push(Event::Other(started.to_string()));
            }
            EngineEvent::PromptScore(score) => self.push_score(score)?,
            EngineEvent::Adjust(pause) => self.policies.adjust(&self.turn, pause).await?,
            EngineEvent::Mask(job) => {
                let bytes = self.scope.account().make_masks(job).await?;
                self.grammar_memory.grow_to(bytes)?;
            }
            EngineEvent::Token { token, score } => {
                self.progress
                    .first_token_at
                    .get_or_insert_with(Instant::now);
                if let Some(score) = score {
                    self.push_score(score)?;
                }
                let deltas = self.speller.push(&self.turn.model.tokenizer, token);
                self.turn.trace.drew(&self.turn.model.tokenizer, token);
                self.turn.trace.raw(&deltas);
                let deltas = self.filters.push(deltas).await?;
                self.events_memory.grow(deltas.heap_size())?;
                return Ok(self
                    .stops
                    .push(deltas, &mut self.events)
                    .map(Ending::StopString));
            }
            EngineEvent::Finished { reason, .. } => {
                self.progress
                    .first_token_at
                    .get_or_insert_with(Instant::now);
                let reason = match reason {
                    Finish::End => "end",
                    Finish::Length => "length",
                };
                return Ok(Some(Ending::Reason(reason.to_owned())));
            }
            EngineEvent::Failed(cause) => {
                let (id, model) = (self.scope.request_id(), self.turn.model.name());
                tracing::warn!(id, model, %cause, "generation failed");
                return Err(cause.into());
            }
        }
        Ok(None)
    }

    fn push_score(&mut self, score: sconce_engine::Score) -> Result<(), Error> {
        let tokenizer = &self.turn.model.tokenizer;
        let bytes = |token| tokenizer.token_bytes(token).unwrap_or_default().to_vec();
        let candidate = |(token, logprob)| Candidate {
            token,
            bytes: bytes(token),
            logprob,
        };
        let score = Score {
            position: score.position as u32,
            token: score.token,
            bytes: bytes(score.token),
            logprob: score.logprob,
            top: score.top.into_iter().map(candidate).collect(),
        };
        self.events_memory
            .grow(size_of::<Event>() + score.heap_size())?;
        self.events.push(Event::Score(score));
        Ok(())
    }

    async fn finish(&mut self, mut ending: Ending) -> Result<(), Error> {
        if let Ending::Reason(reason) = &mut ending {
            let last = self.speller.flush();
            self.turn.trace.raw(&last);
            let held = self.filters.finish(last).await?;
            self.events_memory.grow(held.heap_size())?;
            if let Some(given) = self.turn.stop_reason() {
                given.clone_into(reason);
            }
            match self.stops.push(held, &mut self.events) {
                Some(stop) => ending = Ending::StopString(stop),
                None => self.stops.flush(&mut self.events),
            }
        }
        if !self.has_own_formatter {
            self.sequence.excuse_unread();
        }
        let output_tokens = self.sequence.output_tokens();
        let summary = self
            .progress
            .summary(ending, self.turn.prompt.len(), output_tokens);
        self.events.push(Event::Finished(summary));
        Ok(())
    }
}

/// Has a chain's formatters and samplers begin a turn that never reaches the engine.
pub(crate) async fn rehearse(
    scope: &Arc<Scope>,
    model: &Arc<ServedModel>,
    chain: &Chain,
) -> Result<(), Error> {
    let options = Options::parse("", MemoryLease::new(scope.account()))?;
    let hello = vec![Segment::Text("Hello".to_owned())];
    let (prompt, _) = model.tokenize(scope.account(), hello).await?;
    let (seal, untraced) = (Seal::of(chain), GenerationTrace::default());
    let turn = Turn::new(model.clone(), Vec::new(), prompt, options, seal, untraced);
    Filters::begin(scope, &chain.formatters, &turn).await?;
    Policies::begin(scope, &chain.samplers, &turn).await?;
    Ok(())
}

impl Progress {
    fn summary(&self, ending: Ending, prompt_tokens: usize, output_tokens: u64) -> Summary {
        let now = Instant::now();
        let first_token_at = self.first_token_at.unwrap_or(now);
        let started_at = self.started_at.unwrap_or(first_token_at);
        let mut extra = json!({
            "queue_ms": ms(self.queued),
            "prefill_ms": ms(first_token_at - started_at),
            "decode_ms": ms(now - first_token_at),
        });
        let reason = match ending {
            Ending::Reason(reason) => reason,
            Ending::StopString(stop) => {
                extra["stop"] = stop.into();
                "stop".to_owned()
            }
        };
        Summary {
            reason,
            prompt_tokens: prompt_tokens as u32,
            cached_tokens: self.cached_tokens as u32,
            output_tokens: output_tokens as u32,
            extra: extra.to_string(),
        }
    }
}
