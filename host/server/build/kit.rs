//! Lists the files that plugins' authors need, for `src/authoring/kit.rs` to embed.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Files and folders, from the top of the repository.
const SOURCES: &[&str] = &[
    "plugins/Cargo.lock",
    "plugins/Cargo.toml",
    "plugins/scaffold",
    "plugins/sdk",
    "wit",
];

/// What tools leave among the sources, beside hidden files.
const SKIPPED: [&str; 3] = ["__pycache__", "node_modules", "target"];

/// Writes `kit.rs`: each file's path in the repository, and its bytes.
pub fn list(root: &Path, out_dir: &Path) -> Result<(), String> {
    let mut files = Vec::new();
    for source in SOURCES.iter().map(|source| root.join(source)) {
        println!("cargo::rerun-if-changed={}", source.display());
        gather(&source, &mut files)
            .map_err(|error| format!("cannot read {}: {error}", source.display()))?;
    }
    files.sort();
    let mut list = String::new();
    for file in &files {
        let name = file.strip_prefix(root).unwrap_or(file);
        let _ = writeln!(list, "({name:?}, include_bytes!({file:?})),");
    }
    fs::write(out_dir.join("kit.rs"), format!("&[\n{list}]\n"))
        .map_err(|error| format!("cannot write to {}: {error}", out_dir.display()))
}

fn gather(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_file() {
        files.push(path.to_owned());
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_hidden = name.starts_with('.') && name != ".gitignore";
        if !is_hidden && !SKIPPED.contains(&&*name) {
            gather(&entry.path(), files)?;
        }
    }
    Ok(())
}
