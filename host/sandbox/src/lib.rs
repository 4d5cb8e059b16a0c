//! Runs plugins in WebAssembly, within limits.
//!
//! A [`PluginFile`] is [`Compiled`] once, and becomes a [`Plugin`] with its [`Setup`]. A
//! [`PluginSet`] routes to plugins and binds them to models. A request takes a [`Scope`], which
//! pins one set for its whole life, and is answered by [`serve`]. Every instance is made for that
//! request and dropped with it, and all that they use is charged to one tenant's [`Account`].

mod account;
mod bindings;
mod capability;
mod child;
mod encoding;
mod error;
mod exchange;
mod generation;
mod grammar;
mod guard;
mod images;
mod imports;
mod instance;
mod job;
mod limits;
mod logs;
mod model;
mod model_list;
mod plugin;
mod probe;
mod sandbox;
mod scope;
mod tenancy;
mod trace;
mod vet;

pub use account::{Account, AccountStats};
pub use bindings::jobs::{Counts as JobCounts, Job, State as JobState};
pub use bindings::types::Error;
pub use capability::jobs::{JobSearch, JobStore, NewJobs};
pub use capability::key_value::{Expected, KeyValue, Write, Written};
pub use capability::outbound::STAND_IN_URL;
pub use capability::storage::{Space, Stored};
pub use capability::{Capability, Grant};
pub use error::LoadError;
pub use exchange::{KEY_HEADERS, Request, ResponseBody, plain_error, refuse, serve};
pub use grammar::{GRAMMAR_COMMAND, run_grammar_trial};
pub use guard::Guard;
pub use images::ImageHost;
pub use job::run_job;
pub use limits::Limits;
pub use logs::{LogLevel, LogLine, LogMessage, LogPage, LogSource, PluginLogs};
pub use model::ServedModel;
pub use model_list::Models;
pub use plugin::{
    Binding, COMPILER_COMMAND, Compiled, Contract, Example, Kind, Lookup, Manifest, Mount,
    MountDefaults, Plugin, PluginFile, PluginSet, Route, Rules, Setup, run_compiler,
};
pub use probe::{probe_model, trial};
pub use sandbox::Sandbox;
pub use scope::Scope;
pub use tenancy::{PluginRun, RequestEnd, Tenancy, Unmetered, Usage, Watcher};
pub use trace::{
    GenerationKind, Keeper, Recorder, SharedTrace, Trace, TraceSummary, TracedGeneration, TracedRun,
};
pub use vet::vet;
