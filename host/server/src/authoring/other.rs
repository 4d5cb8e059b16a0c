//! Any other toolchain, which the author runs.

use std::fs;

use anyhow::{Context, Result};

use super::kit::Files;
use super::language::Language;
use super::project::Project;

/// A project whose code arrives ready-made.
pub const OTHER: Language = Language {
    name: "other",
    marker: "component.wasm",
    kit: || Ok(Files::new()),
    finish: |_| Ok(()),
    compile,
};

fn compile(project: &Project) -> Result<Vec<u8>> {
    let path = project.dir.join(OTHER.marker);
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}
