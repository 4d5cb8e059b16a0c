//! One commit's files, as the hub has them or as far as the cache knows.

use std::cell::Cell;
use std::path::PathBuf;

use super::cache::Snapshot;
use super::hub::HubName;
use super::remote::Remote;
use crate::error::{Error, quoted};

pub(super) struct Repository<'a> {
    pub name: &'a HubName<'a>,
    snapshot: &'a Snapshot,
    remote: Option<&'a Remote<'a>>,
    /// Whether files that the cache has are checked against the hub.
    rechecks: bool,
    /// The cache was asked about a file that it knows nothing of.
    in_doubt: Cell<bool>,
}

impl<'a> Repository<'a> {
    pub fn cached(name: &'a HubName<'a>, snapshot: &'a Snapshot) -> Self {
        Self {
            name,
            snapshot,
            remote: None,
            rechecks: false,
            in_doubt: Cell::new(false),
        }
    }

    pub fn remote(name: &'a HubName<'a>, remote: &'a Remote<'a>, rechecks: bool) -> Self {
        Self {
            remote: Some(remote),
            rechecks,
            ..Self::cached(name, &remote.snapshot)
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt.get()
    }

    /// Where the files are, once they have been got.
    pub fn folder(&self) -> PathBuf {
        self.snapshot.folder()
    }

    pub fn files(&self) -> Vec<String> {
        (self.remote).map_or_else(|| self.snapshot.files(), |remote| remote.files.clone())
    }

    pub fn has(&self, file: &str) -> bool {
        let Some(remote) = self.remote else {
            self.in_doubt
                .update(|so_far| so_far || !self.snapshot.knows(file));
            return self.snapshot.has(file);
        };
        let is_listed = remote.files.iter().any(|listed| listed == file);
        if !is_listed {
            // Without the note, the next start only has to ask again.
            let _ = self.snapshot.note_absent(file);
        }
        is_listed
    }

    /// Gets files that the model needs, if the repository has them all.
    pub fn get(&self, files: &[impl AsRef<str>]) -> Result<(), Error> {
        let mut files = files.iter().map(AsRef::as_ref);
        if let Some(file) = files.clone().find(|file| !self.has(file)) {
            let problem = format!(
                "the repository lacks {}, which the model needs",
                quoted(file)
            );
            return Err(self.name.error(problem));
        }
        files.try_for_each(|file| match self.remote {
            Some(remote) if self.rechecks || !self.snapshot.has(file) => {
                let failed = |problem| format!("downloading {file} failed: {problem}");
                (remote.download(file)).map_err(|problem| self.name.error(failed(problem)))
            }
            _ => Ok(()),
        })
    }

    /// Gets those of the files that the repository has.
    pub fn get_any(&self, files: &[impl AsRef<str>]) -> Result<(), Error> {
        let files = files.iter().map(AsRef::as_ref);
        self.get(&files.filter(|file| self.has(file)).collect::<Vec<_>>())
    }
}
