//! A plugin's file: its manifest, and its code as a component.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use wasm_encoder::{CustomSection, Encode, SectionId};
use wasmparser::{BinaryReader, Parser, Payload};

use super::interrupts::HEADER_BYTES;
use crate::{Contract, Limits, LoadError, Manifest};

const MANIFEST_SECTION: &str = "sconce-manifest";

/// A plugin that has been read but not compiled.
#[derive(Clone)]
pub struct PluginFile {
    /// What the plugin says of itself.
    pub manifest: Manifest,
    /// What it was built for. With none, it will not link.
    pub contract: Option<Contract>,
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
        let refuse = |fault| LoadError::new(format!("{origin} {fault}"));
        let mut outline = Outline::read(&bytes).map_err(refuse)?;
        // First, since a newer manifest may not parse.
        let contract = outline.contract().map_err(refuse)?;
        let section = outline.manifest().map_err(refuse)?;
        let manifest = Manifest::parse(section).map_err(|fault| {
            LoadError::new(format!("the manifest of {origin} is wrong: {fault}"))
        })?;
        Ok(Self {
            manifest,
            contract,
            bytes,
            origin,
        })
    }

    /// Makes a plugin of what a toolchain wrote: a component, with this manifest.
    pub fn assemble(
        code: &[u8],
        manifest: &[u8],
        origin: String,
        limits: &Limits,
    ) -> Result<Self, LoadError> {
        let refuse = |fault| LoadError::new(format!("{origin} {fault}"));
        Outline::read(code).map_err(refuse)?;
        let bytes = with_manifest(&as_component(code).map_err(refuse)?, manifest)
            .map_err(|error| refuse(format!("is damaged: {error}")))?;
        Self::new(bytes.into(), origin, limits)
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

/// What a file says of itself.
#[derive(Default)]
struct Outline<'a> {
    /// Each with its depth. Wrapping a module leaves its sections inside it.
    manifests: Vec<(usize, &'a [u8])>,
    /// Those of its own imports and exports.
    contracts: BTreeSet<Contract>,
}

impl<'a> Outline<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, String> {
        if !bytes.starts_with(b"\0asm") {
            return Err("is not a WebAssembly file".to_owned());
        }
        Self::parse(bytes).map_err(|error| format!("is damaged or cut short: {error}"))
    }

    fn parse(bytes: &'a [u8]) -> wasmparser::Result<Self> {
        let mut outline = Self::default();
        let mut note = |name: &str| outline.contracts.extend(Contract::named_in(name));
        let mut depth = 0_usize;
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
                    outline.manifests.push((depth, section.data()));
                }
                _ if depth > 1 => {}
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        note(import?.module);
                    }
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        note(export?.name);
                    }
                }
                Payload::ComponentImportSection(imports) => {
                    for import in imports {
                        note(import?.name.name);
                    }
                }
                Payload::ComponentExportSection(exports) => {
                    for export in exports {
                        note(export?.name.name);
                    }
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    /// The outermost one holds, so that a component composed from other plugins can have its own.
    fn manifest(&mut self) -> Result<&'a [u8], String> {
        self.manifests.sort_by_key(|&(depth, _)| depth);
        match self.manifests[..] {
            [] => Err(format!(
                "has no `{MANIFEST_SECTION}` section, so it is not a Sconce plugin; `sconce plugin \
                 build --from FILE` attaches one"
            )),
            [(first, _), (second, _), ..] if first == second => {
                Err(format!("has more than one `{MANIFEST_SECTION}` section"))
            }
            [(_, section), ..] => Ok(section),
        }
    }

    /// The newest that it names, if this host implements them all.
    fn contract(&self) -> Result<Option<Contract>, String> {
        let mut newest_first = self.contracts.iter().rev();
        newest_first.try_for_each(|contract| contract.check_runs_on(Contract::HOST))?;
        Ok(self.contracts.last().copied())
    }
}

/// Wraps a core module that has component type information.
pub(super) fn as_component(code: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if Parser::is_component(code) {
        return Ok(code.into());
    }
    let encoder = wit_component::ComponentEncoder::default().module(code);
    let component = encoder.and_then(|mut encoder| encoder.encode());
    component
        .map(Cow::Owned)
        .map_err(|error| format!("does not wrap as a component: {error:#}"))
}

/// The same code, with this manifest in the place of any outermost one.
fn with_manifest(code: &[u8], manifest: &[u8]) -> wasmparser::Result<Vec<u8>> {
    let mut reader = BinaryReader::new(code, 0);
    let mut rewritten = reader.read_bytes(HEADER_BYTES)?.to_vec();
    while !reader.eof() {
        let (id, size) = (reader.read_u8()?, reader.read_var_u32()?);
        let section = reader.read_bytes(size as usize)?;
        let is_custom = id == SectionId::Custom as u8;
        if !is_custom || BinaryReader::new(section, 0).read_string()? != MANIFEST_SECTION {
            rewritten.push(id);
            section.encode(&mut rewritten);
        }
    }
    rewritten.push(SectionId::Custom as u8);
    let (name, data) = (MANIFEST_SECTION.into(), manifest.into());
    CustomSection { name, data }.encode(&mut rewritten);
    Ok(rewritten)
}
