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
use super::text::{Speller, StopGate};
use super::turn::Turn;
use super::{Batch, Input, SharedTurn, render};
use crate::bindings::inference::{Candidate, Event, Score, Summary};
use crate::{Error, Scope, ServedModel};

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
    sequence: sconce_engine::Generation,
    policies: Policies,
    speller: Speller,
    filters: Filters,
    stops: StopGate,
    events: Vec<Event>,
    progress: Progress,
}

/// What goes into the summary.
#[derive(Default)]
struct Progress {
    cached_tokens: usize,
    output_tokens: usize,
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
    ) -> Result<Self, Error> {
        let options = Options::parse(options)?;
        let is_chat = matches!(input, Input::Chat(_));
        let (segments, tools) = match input {
            Input::Chat(chat) => (render(&scope, &model, &chat).await?, chat.tools),
            Input::Prompt(segments) => (segments, Vec::new()),
        };
        model.check_could_fit(&segments)?;
        let (prompt, _) = model.tokenize(segments).await?;
        let turn = Turn::new(model.clone(), tools, prompt, options);

        let filters = if is_chat {
            Filters::begin(&scope, &turn).await?
        } else {
            Filters::default()
        };
        let (plan, policies) = Policies::begin(&scope, &turn).await?;
        let options = turn.settle()?;
        let stops = StopGate::new(options.stop_strings)?;
        let sequence = model.engine.submit(sconce_engine::Request {
            prompt: turn.prompt.clone(),
            max_tokens: options.max_tokens,
            stop_tokens: options.stop_tokens,
            plan,
            logprobs: options.logprobs,
            prompt_logprobs: options.prompt_logprobs,
            owner: sconce_engine::Owner::named(&scope.tenant),
        })?;
        Ok(Self {
            // A reply is a text of its own, but a completion goes on from its prompt.
            speller: Speller::new(is_chat && model.tokenizer.strips_leading_space()),
            scope,
            turn,
            sequence,
            policies,
            filters,
            stops,
            events: Vec::new(),
            progress: Progress::default(),
        })
    }

    /// Runs to the end, sending the events that are ready whenever it would wait.
    pub(super) async fn run(mut self, send: impl Fn(Batch)) {
        let outcome = match self.follow(&send).await {
            Ok(ending) => self.finish(ending).await,
            Err(error) => Err(error),
        };
        let events = std::mem::take(&mut self.events);
        // The sequence and the instances are free before the client can ask for more.
        drop(self);
        if !events.is_empty() {
            send(Ok(events));
        }
        if let Err(error) = outcome {
            send(Err(error));
        }
    }

    async fn follow(&mut self, send: &impl Fn(Batch)) -> Result<Ending, Error> {
        let mut steps = 0;
        loop {
            if let Some(reason) = self.turn.stop_reason() {
                return Ok(Ending::Reason(reason.to_owned()));
            }
            let ready = self.sequence.try_next();
            steps += 1;
            // A policy may take its time, and the tokens before it should not wait for that.
            let may_wait = matches!(ready, None | Some(EngineEvent::Adjust(_)));
            if (may_wait || steps == MAX_BATCH_STEPS) && !self.events.is_empty() {
                send(Ok(std::mem::take(&mut self.events)));
            }
            if steps == MAX_BATCH_STEPS {
                steps = 0;
                tokio::task::yield_now().await;
            }
            let event = match ready {
                Some(event) => event,
                None => self.sequence.next().await.ok_or_else(Error::interrupted)?,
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
                self.scope.prompt_tokens.add(self.turn.prompt.len());
                self.scope.cached_tokens.add(cached_tokens);
                self.progress.cached_tokens = cached_tokens;
                self.progress.queued = queued;
                self.progress.started_at = Some(Instant::now());
            }
            EngineEvent::PromptScore(score) => self.push_score(score),
            EngineEvent::Adjust(pause) => self.policies.adjust(&self.turn, pause).await?,
            EngineEvent::Token { token, score } => {
                self.count_output(1);
                if let Some(score) = score {
                    self.push_score(score);
                }
                let deltas = self.speller.push(&self.turn.model.tokenizer, token);
                let deltas = self.filters.push(deltas).await?;
                return Ok(self
                    .stops
                    .push(deltas, &mut self.events)
                    .map(Ending::StopString));
            }
            EngineEvent::Finished {
                reason,
                output_tokens,
            } => {
                self.count_output(output_tokens.saturating_sub(self.progress.output_tokens));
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

    fn count_output(&mut self, tokens: usize) {
        self.progress
            .first_token_at
            .get_or_insert_with(Instant::now);
        self.progress.output_tokens += tokens;
        self.scope.output_tokens.add(tokens);
    }

    fn push_score(&mut self, score: sconce_engine::Score) {
        let tokenizer = &self.turn.model.tokenizer;
        let bytes = |token| tokenizer.token_bytes(token).unwrap_or_default().to_vec();
        let candidate = |(token, logprob)| Candidate {
            token,
            bytes: bytes(token),
            logprob,
        };
        self.events.push(Event::Score(Score {
            position: score.position as u32,
            token: score.token,
            bytes: bytes(score.token),
            logprob: score.logprob,
            top: score.top.into_iter().map(candidate).collect(),
        }));
    }

    async fn finish(&mut self, mut ending: Ending) -> Result<(), Error> {
        if let Ending::Reason(reason) = &mut ending {
            let held = self.filters.finish(self.speller.flush()).await?;
            if let Some(given) = self.turn.stop_reason() {
                given.clone_into(reason);
            }
            match self.stops.push(held, &mut self.events) {
                Some(stop) => ending = Ending::StopString(stop),
                None => self.stops.flush(&mut self.events),
            }
        }
        let summary = self.progress.summary(ending, self.turn.prompt.len());
        self.events.push(Event::Finished(summary));
        Ok(())
    }
}

impl Progress {
    fn summary(&self, ending: Ending, prompt_tokens: usize) -> Summary {
        let now = Instant::now();
        let first_token_at = self.first_token_at.unwrap_or(now);
        let started_at = self.started_at.unwrap_or(first_token_at);
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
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
            output_tokens: self.output_tokens as u32,
            extra: extra.to_string(),
        }
    }
}
