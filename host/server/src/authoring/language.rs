//! What the commands need to know of a language.

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::kit::Files;
use super::project::Project;
use super::{other, rust};

/// A project is in the first of these whose marker it has.
pub const ALL: &[&Language] = &[&rust::RUST, &other::OTHER];

/// One way from a project's sources to WebAssembly.
pub struct Language {
    /// The value of `--lang`, and the folder in `plugins/scaffold`.
    pub name: &'static str,
    /// The file beside `plugin.json` by which a project is known to be in it.
    pub marker: &'static str,
    /// What goes in a project's kit beside the WIT.
    pub kit: fn() -> Result<Files>,
    /// Completes a new project, with no network.
    pub finish: fn(&Project) -> Result<()>,
    /// Returns a component, or a core module that wraps as one. The kit is up to date by then.
    pub compile: fn(&Project) -> Result<Vec<u8>>,
}

/// Reads `--lang`.
pub fn parser() -> impl TypedValueParser<Value = &'static Language> {
    PossibleValuesParser::new(ALL.iter().map(|language| language.name)).try_map(|name| {
        let named = ALL.iter().find(|language| language.name == name);
        named.copied().context("no such language")
    })
}
