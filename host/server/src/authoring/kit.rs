//! The WIT, the SDKs and the scaffolds that the binary carries, and a project's copy of them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::project::Project;

/// Each by its path in the repository.
const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kit.rs"));

/// Keeps a kit out of git, shows that the folder is ours to replace, and has its digest.
const STAMP_FILE: &str = ".gitignore";
const STAMP: &str = "# `sconce plugin build` writes this folder, and undoes any change to it.";

/// When every kit's files were written, as far as compilers can tell. So to a cache that projects
/// share, a new copy is nothing new.
const WRITTEN_AT: Duration = Duration::from_secs(1_000_000_000);

/// Contents by relative path.
pub type Files = BTreeMap<String, Cow<'static, [u8]>>;

/// One embedded file.
pub fn file(path: &str) -> Result<&'static [u8]> {
    let found = EMBEDDED.iter().find(|(name, _)| *name == path);
    let found = found.with_context(|| format!("this binary was built without {path}"))?;
    Ok(found.1)
}

/// The embedded files below `from`, as if that folder were `to`, which may be empty.
pub fn folder(from: &str, to: &str) -> Files {
    let moved = |&(name, bytes): &(&str, &'static [u8])| {
        let rest = name.strip_prefix(from)?.strip_prefix('/')?;
        let path = Path::new(to).join(rest).display().to_string();
        Some((path, Cow::Borrowed(bytes)))
    };
    EMBEDDED.iter().filter_map(moved).collect()
}

/// A short name for exactly these files.
pub fn digest(files: &Files) -> String {
    let mut hasher = Sha256::new();
    for (path, bytes) in files {
        hasher.update(format!("{path}\0{}\0", bytes.len()));
        hasher.update(bytes);
    }
    crate::registry::hex(&hasher.finalize()[..6])
}

/// Makes a project's kit that of this binary. One that is so already is left alone, with whatever
/// was generated in it.
pub fn refresh(project: &Project) -> Result<()> {
    let mut files = (project.language.kit)()?;
    files.extend(folder("wit", "wit"));
    let stamp = format!("{STAMP}\n# {}\n*\n", digest(&files));
    files.insert(STAMP_FILE.to_owned(), stamp.into_bytes().into());

    let kit = project.kit();
    let is_there = |(path, bytes): (&String, &Cow<[u8]>)| {
        fs::read(kit.join(path)).is_ok_and(|found| found == **bytes)
    };
    if files.iter().all(is_there) {
        return Ok(());
    }
    let is_ours = fs::read_to_string(kit.join(STAMP_FILE)).is_ok_and(|old| old.starts_with(STAMP));
    let is_empty = fs::read_dir(&kit).map_or(true, |mut entries| entries.next().is_none());
    ensure!(
        is_ours || is_empty,
        "{} is where the WIT and the SDK go, and it holds something else; move that away",
        kit.display()
    );
    replace(&kit, &files).with_context(|| format!("cannot write {}", kit.display()))
}

fn replace(kit: &Path, files: &Files) -> io::Result<()> {
    if kit.is_dir() {
        fs::remove_dir_all(kit)?;
    }
    write(kit, files)?;
    let written_at = SystemTime::UNIX_EPOCH + WRITTEN_AT;
    let mut paths = files.keys().map(|path| kit.join(path));
    paths.try_for_each(|path| File::open(path)?.set_modified(written_at))
}

/// Writes files below a folder, and the folders that they need.
pub fn write(folder: &Path, files: &Files) -> io::Result<()> {
    for (path, bytes) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, bytes)?;
    }
    Ok(())
}
