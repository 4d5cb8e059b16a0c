//! Runs plugins in WebAssembly, within limits.
//!
//! A [`Sandbox`] compiles each [`PluginFile`] into a [`Plugin`], and a [`PluginSet`] puts them in
//! order and routes to them. A request takes a [`Scope`], which pins one set for its whole life,
//! and is answered by [`serve`]. Every instance is made for that request and dropped with it.

mod bindings;
mod error;
mod exchange;
mod generation;
mod imports;
mod instance;
mod limits;
mod model;
mod plugin;
mod probe;
mod sandbox;
mod scope;

pub use bindings::types::Error;
pub use error::LoadError;
pub use exchange::{Request, ResponseBody, plain_error, refuse, serve};
pub use limits::Limits;
pub use model::ServedModel;
pub use plugin::{Example, Kind, Lookup, Manifest, Plugin, PluginFile, PluginSet, Route};
pub use probe::probe;
pub use sandbox::Sandbox;
pub use scope::Scope;
