//! Reading the operator's files. The manifest must ask for `files=NAME`, and `folder` is that name.

use crate::Result;

pub use crate::bindings::api::sconce::plugin::files::{entries, read, size};

/// A whole file.
pub fn bytes(folder: &str, path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match read(folder, path, bytes.len() as u64, u32::MAX)? {
            more if more.is_empty() => return Ok(bytes),
            more => bytes.extend(more),
        }
    }
}
