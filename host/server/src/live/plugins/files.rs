//! Plugins' files: the built-in ones, and those that arrive.

use std::borrow::Cow;
use std::collections::BTreeMap;

use sconce_sandbox::{Limits, LoadError, PluginFile};

use super::record::{Source, Version};
use crate::registry::{Signatures, sha256};

/// Each built-in plugin's package and file.
const BUILT_INS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_ins.rs"));

/// The binary's own plugins, by name.
pub type BuiltIns = BTreeMap<String, Candidate>;

/// A file with a sound manifest. Its code has not been checked.
pub struct Candidate {
    pub name: String,
    /// It has no number yet.
    pub version: Version,
    file: PluginFile,
}

impl Candidate {
    pub fn new(file: PluginFile, source: Source) -> Self {
        let manifest = &file.manifest;
        let version = Version {
            number: 0,
            label: manifest.version.clone(),
            kind: manifest.kind,
            needs_mount: manifest.mount.required == Some(true),
            source,
            digest: sha256(file.bytes()),
            signatures: Signatures::default(),
            origin: None,
            added_at: (source != Source::BuiltIn).then(sconce_store::now),
        };
        let name = manifest.name.clone();
        Self {
            name,
            version,
            file,
        }
    }

    pub fn file(&self) -> &PluginFile {
        &self.file
    }
}

pub fn built_ins(limits: &Limits) -> Result<BuiltIns, LoadError> {
    let read = |&(package, bytes): &(&str, &'static [u8])| {
        let origin = format!("the built-in {package}");
        let file = PluginFile::new(Cow::Borrowed(bytes), origin, limits)?;
        let candidate = Candidate::new(file, Source::BuiltIn);
        Ok((candidate.name.clone(), candidate))
    };
    BUILT_INS.iter().map(read).collect()
}
