//! Writes one generation's part of a trace.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sconce_engine::Stage;
use sconce_models::Tokenizer;
use serde_json::json;

use super::content::{Piece, Tokens};
use super::json::Json;
use super::{GenerationKind, Part, PlanStep, Recorder, TracedGeneration, between, ms};
use crate::account::HeapSize;
use crate::bindings::inference::Event;
use crate::bindings::types::{Conversation, Delta, Segment};
use crate::plugin::Chain;
use crate::{Error, Plugin, Scope, ServedModel};

/// The most that an error or a reason adds to a generation's outline.
const ENDING_BYTES: usize = 1200;

/// The most that a bias takes as JSON.
const BIAS_BYTES: usize = 32;

/// Does nothing unless the request is traced. A generation that has no other end when the last
/// clone is dropped was cancelled.
#[derive(Clone, Default)]
pub(crate) struct GenerationTrace(Option<Arc<Open>>);

struct Open {
    recorder: Arc<Recorder>,
    index: usize,
    /// Some of the reply did not fit. The rest is left out too, so that it has no holes.
    is_cut: AtomicBool,
}

impl GenerationTrace {
    pub(crate) fn begin(scope: &Scope, kind: GenerationKind, model: &ServedModel) -> Self {
        let bytes = 2 * size_of::<TracedGeneration>() + model.name().len() + ENDING_BYTES;
        let recorder = scope.recorder();
        let Some(recorder) = recorder.filter(|recorder| recorder.afford(Part::Outline, bytes))
        else {
            return Self::default();
        };
        let mut trace = recorder.trace.lock();
        let model = model.name().to_owned();
        trace.summary.model.get_or_insert_with(|| model.clone());
        trace.generations.push(TracedGeneration {
            kind,
            model,
            start_ms: recorder.now_ms(),
            ..TracedGeneration::default()
        });
        Self(Some(Arc::new(Open {
            recorder: recorder.clone(),
            index: trace.generations.len() - 1,
            is_cut: AtomicBool::new(false),
        })))
    }

    /// Its place among the request's generations.
    pub(crate) fn index(&self) -> Option<usize> {
        self.0.as_ref().map(|open| open.index)
    }

    pub(crate) fn conversation(&self, conversation: &Conversation) {
        let write = |it: &mut TracedGeneration| it.conversation = Some(conversation.into());
        self.write_text(|| conversation.heap_size(), write);
    }

    pub(crate) fn options(&self, json: &str) {
        self.write_text(|| json.len(), |it| it.options = Some(Json::given(json)));
    }

    /// Call it before anything is written that the chain's required plugins stand in front of.
    pub(crate) fn chain(&self, chain: &Chain) {
        self.write(|it, _| {
            it.is_reply_sealed = chain.required.is_some();
            it.is_prompt_sealed = chain.requires_template;
        });
    }

    /// `template` is the plugin that wrote them, if one did.
    pub(crate) fn segments(&self, template: Option<&Plugin>, segments: &[Segment]) {
        let bytes = |segment: &Segment| size_of::<Piece>() + segment.heap_size();
        self.write(|it, _| it.template = template.map(|plugin| plugin.name().to_owned()));
        self.write_text(
            || segments.iter().map(bytes).sum(),
            |it| it.segments = Some(segments.iter().map(Piece::from).collect()),
        );
    }

    pub(crate) fn prompt(&self, tokenizer: &Tokenizer, tokens: &[u32]) {
        self.write(|it, _| it.prompt_tokens = tokens.len() as u32);
        self.write_text(
            || Tokens::bytes_for(tokenizer, tokens),
            |it| it.prompt = Some(Tokens::of(tokenizer, tokens)),
        );
    }

    pub(crate) fn set_option(&self, plugin: &Plugin, key: &str, json: &str) {
        self.private_step(plugin, "option", Some(key), json.len(), || {
            Json::given(json)
        });
    }

    pub(crate) fn seed(&self, plugin: &Plugin, seed: u64) {
        // As a string, since many readers of JSON keep only 53 bits.
        let value = || Json::of(&seed.to_string());
        self.private_step(plugin, "seed", None, size_of_val(&seed), value);
    }

    pub(crate) fn stage(&self, plugin: &Plugin, stage: &Stage) {
        match stage {
            Stage::Bias(biases) => {
                let bytes = biases.len() * BIAS_BYTES;
                self.private_step(plugin, "bias", None, bytes, || Json::of(biases));
            }
            Stage::RepetitionPenalty { factor, window } => {
                let value = || Json::of(&json!({ "factor": exact(*factor), "window": window }));
                self.step(plugin, "repetition_penalty", || Some(value()));
            }
            &Stage::FrequencyPenalty {
                frequency,
                presence,
            } => {
                let value =
                    || json!({ "frequency": exact(frequency), "presence": exact(presence) });
                self.step(plugin, "frequency_penalty", || Some(Json::of(&value())));
            }
            Stage::Temperature(value) => self.step(plugin, "temperature", || Some(Json::of(value))),
            Stage::TopK(count) => self.step(plugin, "top_k", || Some(Json::of(count))),
            Stage::TopP(mass) => self.step(plugin, "top_p", || Some(Json::of(mass))),
            Stage::MinP(ratio) => self.step(plugin, "min_p", || Some(Json::of(ratio))),
            Stage::Policy(_) => self.step_by_step(plugin, false),
        }
    }

    pub(crate) fn step_by_step(&self, plugin: &Plugin, is_last: bool) {
        let stage = ["step_by_step", "step_by_step_last"][usize::from(is_last)];
        self.step(plugin, stage, || None);
    }

    /// The engine has taken it.
    pub(crate) fn submitted(&self) {
        self.write(|it, now_ms| it.submitted_ms = Some(now_ms));
    }

    /// The engine has begun on it, or on another of its inputs.
    pub(crate) fn started(&self, queued: Duration, cached_tokens: usize) {
        self.write(|it, _| {
            it.queue_ms.get_or_insert(ms(queued));
            it.cached_tokens = cached_tokens as u32;
        });
    }

    /// Counts inputs to embed or rank.
    pub(crate) fn inputs(&self, tokens: u64) {
        self.write(|it, _| it.prompt_tokens = tokens as u32);
    }

    pub(crate) fn drew(&self, tokenizer: &Tokenizer, token: u32) {
        self.write(|it, now_ms| {
            end_prefill(it, now_ms);
            it.output_tokens += 1;
        });
        self.append(
            || Tokens::bytes_for(tokenizer, &[token]),
            |it| it.tokens.get_or_insert_default().push(tokenizer, token),
        );
    }

    /// What goes into the formatters.
    pub(crate) fn raw(&self, deltas: &[Delta]) {
        let texts = deltas.iter().map(|delta| match delta {
            Delta::Text(text) => text.as_str(),
            Delta::Marker(marker) => marker.text.as_str(),
            _ => "",
        });
        self.append(
            || texts.clone().map(str::len).sum(),
            |it| it.raw.get_or_insert_default().extend(texts.clone()),
        );
    }

    /// What goes to the API plugin.
    pub(crate) fn sent(&self, events: &[Event]) {
        for event in events.iter().take_while(|_| self.0.is_some()) {
            match event {
                Event::Delta(delta) => self.append(
                    || size_of::<Piece>() + delta.heap_size(),
                    |it| Piece::append(it.output.get_or_insert_default(), delta),
                ),
                Event::Finished(summary) => self.write(|it, now_ms| {
                    end_prefill(it, now_ms);
                    it.output_tokens = summary.output_tokens;
                    end(it, now_ms, &summary.reason);
                }),
                Event::Score(_) | Event::Other(_) => {}
            }
        }
    }

    pub(crate) fn failed(&self, error: &Error) {
        self.write(|it, now_ms| {
            it.error = Some(error.into());
            end(it, now_ms, "error");
        });
    }

    /// Ends one that has no events.
    pub(crate) fn returned<T>(&self, outcome: &Result<T, Error>) {
        match outcome {
            Ok(_) => self.write(|it, now_ms| end(it, now_ms, "end")),
            Err(error) => self.failed(error),
        }
    }

    /// A step whose value is a number or two, and a part of the outline.
    fn step(&self, plugin: &Plugin, stage: &'static str, value: impl FnOnce() -> Option<Json>) {
        if self.afford(Part::Outline, || step_bytes(plugin)) {
            let step = plan_step(plugin, stage, value());
            self.write(|it, _| it.plan.push(step));
        }
    }

    /// A step whose value can hold anything.
    fn private_step(
        &self,
        plugin: &Plugin,
        stage: &'static str,
        key: Option<&str>,
        value_bytes: usize,
        value: impl FnOnce() -> Json,
    ) {
        let bytes = || step_bytes(plugin) + key.map_or(0, str::len) + value_bytes;
        self.write_text(bytes, |it| {
            it.plan.push(PlanStep {
                key: key.map(str::to_owned),
                is_private: !plugin.is_own(),
                ..plan_step(plugin, stage, Some(value()))
            });
        });
    }

    /// Adds to the reply, whose buffers may be twice the size of what they hold.
    fn append(&self, bytes: impl FnOnce() -> usize, write: impl FnOnce(&mut TracedGeneration)) {
        if let Some(open) = &self.0
            && !open.is_cut.load(Relaxed)
            && !self.write_text(|| 2 * bytes(), write)
        {
            open.is_cut.store(true, Relaxed);
        }
    }

    fn write_text(
        &self,
        bytes: impl FnOnce() -> usize,
        write: impl FnOnce(&mut TracedGeneration),
    ) -> bool {
        let fits = self.afford(Part::Text, bytes);
        if fits {
            self.write(|it, _| write(it));
        }
        fits
    }

    fn afford(&self, part: Part, bytes: impl FnOnce() -> usize) -> bool {
        let recorder = self.0.as_ref().map(|open| &open.recorder);
        recorder.is_some_and(|recorder| recorder.wants(part) && recorder.afford(part, bytes()))
    }

    fn write(&self, write: impl FnOnce(&mut TracedGeneration, f64)) {
        if let Some(open) = &self.0 {
            open.write(write);
        }
    }
}

impl Open {
    /// `write` gets the time too.
    fn write(&self, write: impl FnOnce(&mut TracedGeneration, f64)) {
        let generation = &mut self.recorder.trace.lock().generations[self.index];
        write(generation, self.recorder.now_ms());
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.write(|it, now_ms| end(it, now_ms, "cancelled"));
    }
}

fn plan_step(plugin: &Plugin, stage: &'static str, value: Option<Json>) -> PlanStep {
    PlanStep {
        plugin: plugin.name().to_owned(),
        stage,
        key: None,
        value,
        withheld: None,
        is_private: false,
    }
}

fn step_bytes(plugin: &Plugin) -> usize {
    2 * size_of::<PlanStep>() + plugin.name().len()
}

/// The number as it was written: 1.1, and not 1.100000023841858.
fn exact(number: f32) -> Option<f64> {
    number.to_string().parse().ok()
}

fn end_prefill(it: &mut TracedGeneration, now_ms: f64) {
    if let Some((submitted_ms, queue_ms)) = it.submitted_ms.zip(it.queue_ms) {
        let prefill_ms = between(submitted_ms + queue_ms, now_ms);
        it.prefill_ms.get_or_insert(prefill_ms);
    }
}

/// Ends the generation, and whichever of its phases it is in. The first end holds.
fn end(it: &mut TracedGeneration, now_ms: f64, finish: &str) {
    if it.finish.is_some() {
        return;
    }
    it.finish = Some(finish.to_owned());
    it.ms = Some(between(it.start_ms, now_ms));
    match (it.submitted_ms, it.queue_ms, it.prefill_ms) {
        (None, ..) => {}
        (Some(submitted_ms), None, _) => it.queue_ms = Some(between(submitted_ms, now_ms)),
        (Some(_), Some(_), None) => end_prefill(it, now_ms),
        (Some(submitted_ms), Some(queue_ms), Some(prefill_ms)) => {
            it.decode_ms = Some(between(submitted_ms + queue_ms + prefill_ms, now_ms));
        }
    }
}
