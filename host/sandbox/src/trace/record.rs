//! What a trace holds, and what of it a tenant may see. docs/observing.md describes the JSON.

use serde::Serialize;
use utoipa::ToSchema;

use super::content::{Piece, Tokens, TracedConversation};
use super::json::Json;
use crate::logs::clip;
use crate::{Error, LogMessage};

const MAX_CODE_BYTES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 1000;

/// One request's way through the plugins. Times are in milliseconds, from its start.
#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Trace {
    /// Which request it is.
    #[serde(flatten)]
    pub summary: TraceSummary,
    /// The prefix that its route is mounted under.
    #[serde(skip)]
    pub mount: String,
    /// Why the host refused or ended it.
    pub error: Option<TraceError>,
    /// Whether something was left out for want of room.
    pub truncated: bool,
    /// In the order of their starts.
    pub generations: Vec<TracedGeneration>,
    /// Each instance that has ended, in the order of their starts.
    pub plugins: Vec<TracedRun>,
    /// A tenant gets only those of its own plugins.
    pub logs: Vec<TracedLog>,
}

/// A traced request in brief.
#[derive(Clone, Default, Serialize, ToSchema)]
pub struct TraceSummary {
    /// Its `x-request-id`.
    pub id: String,
    /// Whom it ran for.
    pub tenant: String,
    /// When its headers had come.
    #[schema(format = DateTime)]
    pub at: String,
    /// Whether all its work has ended, so that the trace is final.
    pub done: bool,
    /// The manifest's pattern, or `job`.
    pub route: Option<String>,
    /// The plugin of the route or the job.
    pub plugin: Option<String>,
    /// The model of its first generation.
    pub model: Option<String>,
    /// What the client was sent, or 499 if it left before that.
    pub status: Option<u16>,
    /// How long it took.
    pub ms: Option<f64>,
}

/// An error, as the host or a plugin gave it.
#[derive(Clone, Serialize, ToSchema)]
pub struct TraceError {
    /// The HTTP status that fits it.
    pub status: u16,
    /// For programs.
    pub code: String,
    /// For people.
    pub message: String,
}

/// Which function of `inference` was called.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum GenerationKind {
    /// Through the template, the samplers and the formatters.
    #[default]
    Chat,
    /// Through the samplers.
    Completion,
    /// The template alone.
    Render,
    /// Vectors for some inputs.
    Embed,
    /// Scores for some documents.
    Rank,
}

/// One use of a model. What it did not reach, did not fit or is withheld is `null`.
#[derive(Clone, Default, Serialize, ToSchema)]
pub struct TracedGeneration {
    /// What was asked of the model.
    pub kind: GenerationKind,
    /// The model's own name.
    pub model: String,
    /// When the API plugin asked for it.
    pub start_ms: f64,
    /// How long it took.
    pub ms: Option<f64>,
    /// As the API plugin gave it.
    pub(super) conversation: Option<TracedConversation>,
    /// As the API plugin gave them.
    #[schema(value_type = Option<Object>)]
    pub(super) options: Option<Json>,
    /// The template plugin that wrote the segments.
    pub(super) template: Option<String>,
    /// The prompt, before it was tokenized.
    pub(super) segments: Option<Vec<Piece>>,
    /// The prompt's tokens.
    #[schema(value_type = Option<Vec<super::content::TracedToken>>)]
    pub(super) prompt: Option<Tokens>,
    /// What the formatters and the samplers set, in order.
    pub plan: Vec<PlanStep>,
    /// The tokens drawn, less a stop token.
    #[schema(value_type = Option<Vec<super::content::TracedToken>>)]
    pub(super) tokens: Option<Tokens>,
    /// Their text, as the first formatter got it.
    pub(super) raw: Option<String>,
    /// What the API plugin got, after the formatters and the stop strings.
    pub(super) output: Option<Vec<Piece>>,
    /// `end`, `length`, `stop`, a plugin's reason, `error` or `cancelled`.
    pub finish: Option<String>,
    /// Why it was refused or broke off.
    pub error: Option<TraceError>,
    /// The length of the prompt, or of all inputs.
    pub prompt_tokens: u32,
    /// How many of those came from the prefix cache.
    pub cached_tokens: u32,
    /// The tokens drawn, with a stop token.
    pub output_tokens: u32,
    /// When the engine took it.
    #[serde(skip)]
    pub submitted_ms: Option<f64>,
    /// How long it then waited.
    pub queue_ms: Option<f64>,
    /// From then to its first token.
    pub prefill_ms: Option<f64>,
    /// From then to its end.
    pub decode_ms: Option<f64>,
    /// The keys of this object from which something is kept back.
    #[schema(value_type = Vec<String>)]
    pub(super) withheld: Vec<&'static str>,
    /// The operator requires a plugin, which the raw reply would bypass.
    #[serde(skip)]
    pub(super) is_reply_sealed: bool,
    /// The operator requires the template.
    #[serde(skip)]
    pub(super) is_prompt_sealed: bool,
}

/// One thing that a plugin set for a generation.
#[derive(Clone, Serialize, ToSchema)]
pub struct PlanStep {
    /// Who set it.
    pub plugin: String,
    /// `option`, `seed`, or a stage, such as `temperature` or `step_by_step`.
    #[schema(value_type = String)]
    pub stage: &'static str,
    /// The name of an option.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    /// What it was set to.
    #[schema(value_type = Value)]
    pub value: Option<Json>,
    /// Present if the value is kept back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) withheld: Option<bool>,
    /// One of the operator's plugins may have made the value from a secret, such as a key.
    #[serde(skip)]
    pub(super) is_private: bool,
}

/// The life of one instance.
#[derive(Clone, Serialize, ToSchema)]
pub struct TracedRun {
    /// The plugin's name.
    pub name: String,
    /// `api`, `template`, `sampler` or `formatter`.
    pub kind: String,
    /// The manifest's `version`.
    pub version: String,
    /// Whether it is the tenant's own.
    pub own: bool,
    /// The index of the generation that it worked on, if on one.
    pub generation: Option<usize>,
    /// When it was made.
    pub start_ms: f64,
    /// How long it lived, with its waits.
    pub ms: f64,
    /// How long it computed.
    pub cpu_ms: f64,
    /// It trapped, passed a limit, broke the contract or gave a 5xx of its own making.
    pub failed: bool,
    /// The guards that stopped it or refused it something.
    #[schema(value_type = Vec<String>)]
    pub guards: Vec<&'static str>,
}

/// A line of a plugin's log.
#[derive(Clone, Serialize, ToSchema)]
pub struct TracedLog {
    /// The plugin's name.
    pub plugin: String,
    /// Whether it is the tenant's own.
    pub own: bool,
    /// When it was written.
    pub at_ms: f64,
    /// What it says.
    #[serde(flatten)]
    pub message: LogMessage,
}

impl From<&Error> for TraceError {
    fn from(error: &Error) -> Self {
        Self {
            status: error.status,
            code: clip(&error.code, MAX_CODE_BYTES),
            message: clip(&error.message, MAX_MESSAGE_BYTES),
        }
    }
}

impl Trace {
    /// Takes out what grows with the prompt, and all forms of the reply but `raw`.
    pub fn abridge(&mut self) {
        for one in &mut self.generations {
            (one.conversation, one.segments, one.prompt) = (None, None, None);
            (one.tokens, one.output) = (None, None);
        }
    }

    /// Takes out what is the operator's: all that would bypass a required plugin, and what the
    /// operator's plugins logged, or may have put in the plan from their settings.
    pub fn withhold_from_tenant(&mut self) {
        self.logs.retain(|line| line.own);
        for generation in &mut self.generations {
            if generation.is_prompt_sealed {
                (generation.segments, generation.prompt) = (None, None);
                generation.withheld.extend(["segments", "prompt"]);
            }
            if generation.is_reply_sealed {
                (generation.tokens, generation.raw) = (None, None);
                generation.withheld.extend(["tokens", "raw"]);
            }
            for step in generation.plan.iter_mut().filter(|step| step.is_private) {
                (step.value, step.withheld) = (None, Some(true));
            }
            if generation.plan.iter().any(|step| step.is_private) {
                generation.withheld.push("plan");
            }
        }
    }
}
