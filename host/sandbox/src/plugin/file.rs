//! A plugin's file: its manifest, and its code as a component.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use wasmparser::{Parser, Payload};

use crate::{Limits, LoadError, Manifest};

const MANIFEST_SECTION: &str = "sconce-manifest";

/// A plugin that has been read but not compiled.
#[derive(Clone)]
pub struct PluginFile {
    /// What the plugin says of itself.
    pub manifest: Manifest,
    bytes: Cow<'static, [u8]>,
    origin: String,
}

impl PluginFile {
    /// Reads a `.wasm` file.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self, LoadError> {
        let origin = path.display().to_string();
        let mut bytes = Vec::new();
        let most = (limits.module_bytes as u64).saturating_add(1);
        File::open(path)
            .and_then(|file| file.take(most).read_to_end(&mut bytes))
            .map_err(|error| LoadError::new(format!("cannot read {origin}: {error}")))?;
        Self::new(bytes.into(), origin, limits)
    }

    /// Takes a plugin from memory. `origin` names it in messages.
    pub fn new(
        bytes: Cow<'static, [u8]>,
        origin: String,
        limits: &Limits,
    ) -> Result<Self, LoadError> {
        if bytes.len() > limits.module_bytes {
            return Err(LoadError::new(format!(
                "{origin} is over the limit of {} bytes for a plugin's file",
                limits.module_bytes
            )));
        }
        let section = manifest_section(&bytes)
            .map_err(|fault| LoadError::new(format!("{origin} {fault}")))?;
        let manifest = Manifest::parse(section).map_err(|fault| {
            LoadError::new(format!("the manifest of {origin} is wrong: {fault}"))
        })?;
        Ok(Self {
            manifest,
            bytes,
            origin,
        })
    }

    /// Where the plugin came from.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Finds the manifest at any depth, since wrapping a module leaves its sections inside it. The
/// outermost one holds, so that a component composed from other plugins can have its own.
fn manifest_section(bytes: &[u8]) -> Result<&[u8], String> {
    if !bytes.starts_with(b"\0asm") {
        return Err("is not a WebAssembly file".to_owned());
    }
    let mut depth = 0_usize;
    let mut found = Vec::new();
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.map_err(|error| format!("is damaged or cut short: {error}"))? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
                found.push((depth, section.data()));
            }
            _ => {}
        }
    }
    found.sort_by_key(|&(depth, _)| depth);
    match found[..] {
        [] => Err(format!(
            "has no `{MANIFEST_SECTION}` section, so it is not a Sconce plugin"
        )),
        [(first, _), (second, _), ..] if first == second => {
            Err(format!("has more than one `{MANIFEST_SECTION}` section"))
        }
        [(_, section), ..] => Ok(section),
    }
}
