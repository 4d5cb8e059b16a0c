//! Runs many generations on one model: scheduling, the paged KV cache, the prefix cache,
//! speculation and sampling. It deals in tokens, and knows nothing of WebAssembly or HTTP.
//!
//! [`Engine::submit`] takes a [`Request`] and returns a [`Generation`], a stream of [`Event`]s.
//! [`Engine::encode`] does the like for inputs to embed or rank.
//! With the tuned CPU kernels, what a request produces does not depend on the other requests, the
//! cache or speculation.

mod config;
mod encoding;
mod engine;
mod error;
mod generation;
mod grammar;
mod owner;
mod pages;
mod runner;
mod sampling;
mod scheduler;
mod sequence;
mod speculation;
mod text;
mod tiles;
mod worker;

pub use config::{EngineConfig, free_memory};
pub use encoding::{Encoded, Encoding};
pub use engine::{Engine, Stats, wait_for_dropped_engines};
pub use error::Error;
pub use generation::{Event, Finish, Generation, MAX_TOP_LOGPROBS, Request, Score};
pub use grammar::{Constraint, Grammar, MaskJob, Refusal, Vocabulary};
pub use owner::Owner;
pub use sampling::{HeldLogits, MAX_STAGES, Pause, Plan, Stage, check_sampling};
pub use text::{StopStrings, Utf8Stream};
