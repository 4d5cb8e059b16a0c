//! Notices when a project is saved.
//!
//! A project has few files, so they are polled. That works however an editor replaces them, and in
//! the mounts of containers and networks, which send no events.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::authoring::other::OTHER;

/// What tools write, and what no build reads.
const SKIPPED: [&str; 5] = [
    "__pycache__",
    "Cargo.lock",
    "node_modules",
    "README.md",
    "target",
];
const SKIPPED_ENDINGS: [&str; 5] = ["~", "#", ".log", ".out", ".sigstore.json"];

/// A folder with one of these is a cache, or Python's virtual environment.
const FOREIGN_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// Each source file's length and time of change.
#[derive(Default, PartialEq)]
pub struct Sources(BTreeMap<PathBuf, (u64, i64, i64)>);

impl Sources {
    /// What cannot be read is left out.
    pub fn of(project: &Path) -> Self {
        let mut sources = Self::default();
        // Links may lead in a circle.
        let mut seen = BTreeSet::new();
        let mut folders = vec![project.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name());
                if is_skipped(&name.to_string_lossy(), folder == project) {
                    continue;
                }
                let Ok(found) = path.metadata() else {
                    continue;
                };
                if !found.is_dir() {
                    let state = (found.len(), found.ctime(), found.ctime_nsec());
                    sources.0.insert(path, state);
                } else if !FOREIGN_MARKS.iter().any(|mark| path.join(mark).exists())
                    && seen.insert((found.dev(), found.ino()))
                {
                    folders.push(path);
                }
            }
        }
        sources
    }
}

fn is_skipped(name: &str, is_at_top: bool) -> bool {
    let is_output = name.ends_with(".wasm") && name != OTHER.marker;
    name.starts_with('.')
        || SKIPPED.contains(&name)
        || SKIPPED_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || (is_at_top && (is_output || name == "tests"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_build_reads_is_a_change() {
        let project = tempfile::tempdir().unwrap();
        let project = project.path();
        for (path, is_source) in [
            ("src/lib.rs", true),
            ("src/tests/prompt.md", true),
            ("component.wasm", true),
            ("demo.wasm", false),
            ("dev.log", false),
            ("src/.lib.rs.swp", false),
            ("src/lib.rs~", false),
            ("target/debug/x", false),
            ("tests/cases.json", false),
            ("venv/pyvenv.cfg", false),
            ("venv/lib/x.py", false),
        ] {
            let (before, path) = (Sources::of(project), project.join(path));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "x").unwrap();
            assert_eq!(Sources::of(project) != before, is_source, "{path:?}");
        }
        std::os::unix::fs::symlink(project.join("src"), project.join("src/again")).unwrap();
        assert_eq!(Sources::of(project).0.len(), 3);
    }
}
