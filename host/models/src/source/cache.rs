//! One repository's folder in the Hugging Face cache, which other tools share.
//!
//! `refs/main` names a commit. `snapshots/COMMIT` holds a link into `blobs` for each file that was
//! downloaded whole, and `.no_exist/COMMIT` an empty file for each name that the commit is known to
//! lack.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::files;

/// How deep a snapshot is searched. GGUF repositories have at most a folder for each type.
const MAX_DEPTH: usize = 4;

/// What the cache holds of one commit.
pub(super) struct Snapshot {
    repository: PathBuf,
    commit: String,
}

impl Snapshot {
    /// `None` if `commit` is not a hash, and so is not safe in a path.
    pub fn new(cache: &Path, id: &str, commit: &str) -> Option<Self> {
        let is_hash = commit.len() == 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then(|| Self {
            repository: repository_folder(cache, id),
            commit: commit.to_owned(),
        })
    }

    /// The commit that the main branch was at when it was last downloaded.
    pub fn current(cache: &Path, id: &str) -> Option<Self> {
        let commit = fs::read_to_string(repository_folder(cache, id).join("refs/main")).ok()?;
        Self::new(cache, id, commit.trim())
    }

    pub fn make_current(&self) -> io::Result<()> {
        let refs = self.repository.join("refs");
        fs::create_dir_all(&refs)?;
        // Renamed into place, so that a server that starts meanwhile never reads half of it.
        let _lock = self.lock("main")?;
        let draft = self.repository.join("main.incomplete");
        fs::write(&draft, &self.commit)?;
        fs::rename(draft, refs.join("main"))
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    pub fn folder(&self) -> PathBuf {
        self.repository.join("snapshots").join(&self.commit)
    }

    pub fn has(&self, file: &str) -> bool {
        self.folder().join(file).is_file()
    }

    /// Whether the file is here, or is known not to exist.
    pub fn knows(&self, file: &str) -> bool {
        self.has(file) || self.absent_folder().join(file).exists()
    }

    pub fn note_absent(&self, file: &str) -> io::Result<()> {
        fs::write(with_folder(self.absent_folder().join(file))?, "")
    }

    pub fn blob_path(&self, blob: &str) -> io::Result<PathBuf> {
        with_folder(self.repository.join("blobs").join(blob))
    }

    /// Waits until no other program is downloading this content. The lock ends with the file.
    pub fn lock(&self, blob: &str) -> io::Result<File> {
        let locks = self.repository.with_file_name(".locks");
        let folder = locks.join(self.repository.file_name().unwrap_or_default());
        let file = File::create(with_folder(folder.join(format!("{blob}.lock")))?)?;
        // Where the file system has no locks, the hash still catches a clash.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            tracing::info!("waiting for another program that is downloading the same file");
            file.lock()?;
        }
        Ok(file)
    }

    /// Puts a blob in the snapshot, in place of whatever had that name.
    pub fn link(&self, file: &str, blob: &str) -> io::Result<()> {
        let link = with_folder(self.folder().join(file))?;
        if link.symlink_metadata().is_ok() {
            fs::remove_file(&link)?;
        }
        let up = "../".repeat(Path::new(file).components().count() + 1);
        files::link(Path::new(&format!("{up}blobs/{blob}")), &link)
    }

    /// The names of the files that are here.
    pub fn files(&self) -> Vec<String> {
        let mut files = Vec::new();
        let mut folders = vec![(String::new(), 0)];
        while let Some((prefix, depth)) = folders.pop() {
            for entry in self
                .folder()
                .join(&prefix)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
            {
                let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
                if self.has(&name) {
                    files.push(name);
                } else if depth < MAX_DEPTH {
                    folders.push((format!("{name}/"), depth + 1));
                }
            }
        }
        files
    }

    fn absent_folder(&self) -> PathBuf {
        self.repository.join(".no_exist").join(&self.commit)
    }
}

fn repository_folder(cache: &Path, id: &str) -> PathBuf {
    cache.join(format!("models--{}", id.replace('/', "--")))
}

/// Makes the folder that a file will be in.
fn with_folder(path: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(path.with_file_name("")).map(|()| path)
}
