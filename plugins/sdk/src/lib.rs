//! Write Sconce plugins in Rust.
//!
//! Implement one of [`Api`], [`Template`], [`Sampler`] and [`Formatter`], name the type in the
//! matching `export_` macro, and put the manifest in `plugin.json` beside `Cargo.toml`.
//!
//! Calls to the host exist only in WebAssembly and panic elsewhere. Records, [`Error`], [`Fields`]
//! and [`mod@json`] work anywhere, so logic that sticks to them runs under plain `cargo test`.

pub mod agents;
#[doc(hidden)]
pub mod bindings;
pub mod context;
mod conversation;
mod error;
#[doc(hidden)]
pub mod export;
pub mod fastapi;
mod fields;
pub mod files;
mod http;
pub mod inference;
pub mod jobs;
pub mod json;
pub mod key_value;
mod kinds;
pub mod logprobs;
pub mod outbound;
pub mod reply;
mod route;
pub mod sse;
pub mod written;

pub use bindings::api::sconce::plugin::catalog::Model;
pub use bindings::api::sconce::plugin::http::{Request, Response};
pub use bindings::api::sconce::plugin::types::{
    Conversation, Delta, Error, Marker, Media, Message, Part, Segment, Token, ToolCall,
};
pub use bindings::sampler::sconce::plugin::decoding::{Logits, Plan, Turn};
pub use error::Result;
pub use fields::Fields;
pub use json::Object;
pub use kinds::{Api, Formatter, Sampler, Template, Worker};
pub use reply::Reply;
pub use route::Route;
pub use serde_json::{self, Value, json};
