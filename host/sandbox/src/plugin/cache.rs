//! Compiled components on disk, so that only a first start pays for the compiler.
//!
//! The cache is never needed: whatever goes wrong with it, the plugin is compiled instead.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use wasmtime::Engine;

/// Each folder keeps the files that were used last, up to these. Each rebuild of a plugin adds one.
const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: u64 = 2 << 30;

const CHECKSUM_BYTES: usize = 32;

/// Each file is named for its source and the engine's settings, and ends with a checksum.
pub(crate) struct CodeCache {
    root: PathBuf,
    engine_hash: u64,
}

impl CodeCache {
    /// The folder for the operator's plugins.
    pub(super) const OPERATOR: &str = "compiled";
    /// The folder for tenants' uploads, which so cannot push out the operator's.
    pub(super) const TENANTS: &str = "compiled-uploads";

    pub(crate) fn new(cache_dir: &Path, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        // Another release may put other interrupts into the same source.
        env!("CARGO_PKG_VERSION").hash(&mut hasher);
        Self {
            root: cache_dir.to_owned(),
            engine_hash: hasher.finish(),
        }
    }

    /// The code that [`CodeCache::write`] was given for this source, if it is there and whole.
    pub(super) fn read(&self, source: &[u8]) -> Option<Vec<u8>> {
        let name = self.name(source);
        [Self::OPERATOR, Self::TENANTS].iter().find_map(|folder| {
            let path = self.root.join(folder).join(&name);
            let mut code = fs::read(&path).ok()?;
            let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
            let stored = code.split_off(code.len().checked_sub(CHECKSUM_BYTES)?);
            (stored == checksum(&name, &code)).then_some(code)
        })
    }

    pub(super) fn write(&self, folder: &str, source: &[u8], code: &[u8]) {
        let folder = self.root.join(folder);
        if let Err(cause) = store(&folder, &self.name(source), code).and_then(|()| prune(&folder)) {
            let folder = folder.display();
            tracing::warn!(%folder, %cause, "cannot cache a compiled plugin");
        }
    }

    fn name(&self, source: &[u8]) -> String {
        let digest = Sha256::digest(source);
        let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{digest}-{:016x}", self.engine_hash)
    }
}

fn store(folder: &Path, name: &str, code: &[u8]) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700).recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(code)?;
    file.write_all(&checksum(name, code))?;
    file.persist(folder.join(name))?;
    Ok(())
}

fn prune(folder: &Path) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(describe)
        .collect();
    entries.sort();
    let mut total_bytes = 0;
    for (newer, (_, bytes, path)) in entries.iter().rev().enumerate() {
        total_bytes += bytes;
        if newer >= MAX_ENTRIES || total_bytes > MAX_BYTES {
            // Another server may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// Covers the name too, so that one plugin's code is never taken for another's.
fn checksum(name: &str, code: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hasher = Sha256::new().chain_update(name).chain_update(code);
    hasher.finalize().into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn neither_uploads_nor_rebuilds_push_out_what_the_operator_uses() {
        let root = tempfile::tempdir().unwrap();
        let cache = CodeCache::new(root.path(), &Engine::default());
        let backdate = |folder: &str, name: &str, seconds| {
            let path = root.path().join(folder).join(name);
            let file = fs::File::options().append(true).create(true).open(path);
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            file.unwrap().set_modified(time).unwrap();
        };
        for source in [b"used", b"idle"] {
            cache.write(CodeCache::OPERATOR, source, b"code");
            backdate(CodeCache::OPERATOR, &cache.name(source), 1);
        }
        for folder in [CodeCache::TENANTS, CodeCache::OPERATOR] {
            cache.write(folder, b"new", b"code");
            (0..MAX_ENTRIES).for_each(|index| backdate(folder, &index.to_string(), 2));
            assert!(cache.read(b"used").is_some());
            cache.write(folder, b"newer", b"code");
        }
        assert_eq!(cache.read(b"used").unwrap(), b"code");
        assert_eq!(cache.read(b"idle"), None);
    }
}
