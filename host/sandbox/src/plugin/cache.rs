//! Compiled components on disk, so that only a first start pays for the compiler.
//!
//! The cache is never needed: whatever goes wrong with it, the plugin is compiled instead.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

/// The newest files that are kept. Each rebuild of a plugin adds one.
const MAX_ENTRIES: usize = 256;

const CHECKSUM_BYTES: usize = 32;

/// Each file is named for its source and the engine's settings, and begins with a checksum.
pub(crate) struct CodeCache {
    folder: PathBuf,
    engine: Engine,
    engine_hash: u64,
}

impl CodeCache {
    pub(crate) fn new(cache_dir: &Path, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self {
            folder: cache_dir.join("compiled"),
            engine: engine.clone(),
            engine_hash: hasher.finish(),
        }
    }

    pub(crate) fn get_or_compile(
        &self,
        source: &[u8],
        compile: impl FnOnce() -> wasmtime::Result<Component>,
    ) -> wasmtime::Result<Component> {
        let digest = Sha256::digest(source);
        let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!("{digest}-{:016x}", self.engine_hash);
        if let Some(component) = self.read(&name) {
            return Ok(component);
        }
        let component = compile()?;
        if let Err(cause) = self.write(&name, &component) {
            let folder = self.folder.display();
            tracing::warn!(%folder, %cause, "cannot cache a compiled plugin");
        }
        Ok(component)
    }

    #[allow(unsafe_code)]
    fn read(&self, name: &str) -> Option<Component> {
        let entry = fs::read(self.folder.join(name)).ok()?;
        let (stored, code) = entry.split_at_checked(CHECKSUM_BYTES)?;
        if stored != checksum(name, code) {
            return None;
        }
        // SAFETY: the folder is private to this user, and the checksum shows that these are the
        // bytes that `write` took from `Component::serialize` for this source and engine.
        unsafe { Component::deserialize(&self.engine, code) }.ok()
    }

    fn write(&self, name: &str, component: &Component) -> io::Result<()> {
        let code = component.serialize().map_err(io::Error::other)?;
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&checksum(name, &code))?;
        file.write_all(&code)?;
        file.persist(self.folder.join(name))?;
        self.prune()
    }

    fn prune(&self) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        entries.sort();
        for (_, path) in entries.iter().rev().skip(MAX_ENTRIES) {
            // Another server may have removed it first.
            let _ = fs::remove_file(path);
        }
        Ok(())
    }
}

/// Covers the name too, so that one plugin's code is never taken for another's.
fn checksum(name: &str, code: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hasher = Sha256::new().chain_update(name).chain_update(code);
    hasher.finalize().into()
}
