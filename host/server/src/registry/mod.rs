//! How plugins get from authors to servers: OCI registries and signatures. docs/distribution.md is
//! the manual.
//!
//! Only the commands reach a registry. The server gets a file with its [`Signatures`], and decides
//! by its [`TrustedKeys`] alone.

mod attached;
mod bundle;
mod commands;
mod failure;
mod keys;
mod layout;
mod login;
mod repository;
mod signature;
mod source;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use bundle::{SUFFIX as SIGNATURE_SUFFIX, path_beside as signature_path};
pub use commands::{Command, run};
pub use keys::TrustedKeys;
pub use signature::Signatures;
pub use source::Source;

/// Of a file of keys or of signatures, and of one signature in a registry.
const MAX_SMALL_FILE_BYTES: usize = 1 << 20;

/// In hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// Two digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A file of keys or of signatures, without the mark that an editor may put first.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let most = MAX_SMALL_FILE_BYTES as u64 + 1;
    File::open(path)
        .and_then(|file| file.take(most).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= MAX_SMALL_FILE_BYTES,
        "{} is over the limit of {MAX_SMALL_FILE_BYTES} bytes for keys or signatures",
        path.display()
    );
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
