//! The record of one request's way through the plugins and the engine.
//!
//! A request has a [`Recorder`] only if someone wants the record. Its outline, which is names, counts
//! and times, is always written. Its text is written only for a [`Keeper`] that asks for it.

mod content;
mod generation;
mod json;
mod record;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

pub(crate) use generation::GenerationTrace;
pub use record::{GenerationKind, Trace, TraceSummary, TracedGeneration, TracedRun};
use record::{PlanStep, TraceError, TracedLog};

use crate::logs::timestamp;
use crate::{Error, LogMessage, Plugin, PluginRun};

/// Each has a limit of its own, so that a long prompt cannot crowd out the times.
const MAX_TEXT_BYTES: usize = 7 << 20;
const MAX_OUTLINE_BYTES: usize = 1 << 20;

/// Room is asked for in such steps, and not for each token.
const ROOM_STEP_BYTES: usize = 4 << 10;

/// A trace that may still be growing.
pub type SharedTrace = Arc<Mutex<Trace>>;

/// Whoever wants a request's trace.
pub trait Keeper: Send + Sync {
    /// Whether it wants prompts, replies, options and log lines too.
    fn wants_text(&self) -> bool;

    /// Whether the trace may grow by so much. It must not lock a trace.
    fn find_room(&self, bytes: usize) -> bool;

    /// The request's last instance and generation have ended.
    fn finished(&mut self, trace: &Trace);
}

/// Writes one request's trace. Dropping it finishes the trace.
pub struct Recorder {
    began: Instant,
    trace: SharedTrace,
    budget: Mutex<Budget>,
    keeper: Box<dyn Keeper>,
}

struct Budget {
    text_left: usize,
    outline_left: usize,
    /// Room that the keeper has given, and that is not used yet.
    spare: usize,
}

#[derive(Clone, Copy)]
enum Part {
    Text,
    Outline,
}

impl Trace {
    /// An empty trace of a request that began at `at`.
    pub fn new(id: &str, tenant: &str, at: SystemTime) -> SharedTrace {
        let summary = TraceSummary {
            id: id.to_owned(),
            tenant: tenant.to_owned(),
            at: timestamp(at),
            ..TraceSummary::default()
        };
        Arc::new(Mutex::new(Self {
            summary,
            ..Self::default()
        }))
    }
}

impl Recorder {
    /// The trace's times are counted from `began`.
    pub fn new(trace: SharedTrace, began: Instant, keeper: Box<dyn Keeper>) -> Arc<Self> {
        let budget = Mutex::new(Budget {
            text_left: MAX_TEXT_BYTES,
            outline_left: MAX_OUTLINE_BYTES,
            spare: 0,
        });
        Arc::new(Self {
            began,
            trace,
            budget,
            keeper,
        })
    }

    /// The response or the job has ended. `error` is why the host stepped in, if it did.
    pub fn ended(&self, status: u16, error: Option<&Error>) {
        let mut trace = self.trace.lock();
        trace.summary.status = Some(status);
        trace.summary.ms = Some(self.now_ms());
        trace.error = error.map(TraceError::from);
    }

    pub(crate) fn routed(&self, route: &str, mount: &str, plugin: &Plugin) {
        let mut trace = self.trace.lock();
        trace.summary.route = Some(route.to_owned());
        trace.summary.plugin = Some(plugin.name().to_owned());
        mount.clone_into(&mut trace.mount);
    }

    pub(crate) fn plugin_ran(&self, run: &PluginRun<'_>, start_ms: f64, generation: Option<usize>) {
        let manifest = run.plugin.manifest();
        let names = manifest.name.len() + manifest.version.len() + size_of_val(run.guards);
        if !self.afford(Part::Outline, 2 * size_of::<TracedRun>() + names) {
            return;
        }
        let run = TracedRun {
            name: manifest.name.clone(),
            kind: manifest.kind.to_string(),
            version: manifest.version.clone(),
            own: run.plugin.is_own(),
            generation,
            start_ms,
            ms: between(start_ms, self.now_ms()),
            cpu_ms: ms(run.cpu),
            failed: run.failed,
            guards: run.guards.iter().map(|guard| guard.name()).collect(),
        };
        let runs = &mut self.trace.lock().plugins;
        runs.insert(runs.partition_point(|each| each.start_ms <= start_ms), run);
    }

    pub(crate) fn logged(&self, plugin: &Plugin, message: &LogMessage) {
        if self.wants(Part::Text) && self.afford(Part::Text, message.bytes()) {
            self.trace.lock().logs.push(TracedLog {
                plugin: plugin.name().to_owned(),
                own: plugin.is_own(),
                at_ms: self.now_ms(),
                message: message.clone(),
            });
        }
    }

    pub(crate) fn now_ms(&self) -> f64 {
        ms(self.began.elapsed())
    }

    fn wants(&self, part: Part) -> bool {
        matches!(part, Part::Outline) || self.keeper.wants_text()
    }

    /// Pays for something that is about to be written, or else marks the trace as truncated.
    fn afford(&self, part: Part, bytes: usize) -> bool {
        let budget = &mut *self.budget.lock();
        let left = match part {
            Part::Text => &mut budget.text_left,
            Part::Outline => &mut budget.outline_left,
        };
        let more = bytes.saturating_sub(budget.spare);
        let more = more.next_multiple_of(ROOM_STEP_BYTES);
        let fits = bytes <= *left && (more == 0 || self.keeper.find_room(more));
        if fits {
            *left -= bytes;
            budget.spare = budget.spare + more - bytes;
        } else {
            self.trace.lock().truncated = true;
        }
        fits
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let mut trace = self.trace.lock();
        trace.summary.done = true;
        // A job that was interrupted has had no other end.
        trace.summary.ms.get_or_insert(self.now_ms());
        self.keeper.finished(&trace);
    }
}

/// To the microsecond.
pub(crate) fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

fn between(start_ms: f64, end_ms: f64) -> f64 {
    ((end_ms - start_ms) * 1000.0).round().max(0.0) / 1000.0
}
