//! What the plugins folder holds at one moment.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use sconce_sandbox::{Limits, PluginFile};

use super::FileProblem;
use crate::live::plugins::{Candidate, Record, Source};
use crate::registry::{SIGNATURE_SUFFIX, Signatures};

/// The folder's `.wasm` files.
#[derive(Default)]
pub struct Scan {
    /// Each sound file after its name, by the name of its plugin.
    pub plugins: BTreeMap<String, (String, Candidate)>,
    /// The others. One may be only half written.
    pub problems: Vec<FileProblem>,
}

impl Scan {
    pub fn read(folder: &Path, limits: &Limits) -> Result<Self, String> {
        let paths = plugin_paths(folder).map_err(|error| {
            let folder = folder.display();
            format!("cannot read the plugins folder {folder}: {error}")
        })?;
        let mut scan = Self::default();
        let mut by_plugin: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for path in paths {
            let file = path.file_name().unwrap_or_default();
            let file = file.to_string_lossy().into_owned();
            match read_file(&path, limits) {
                Ok(found) => {
                    let files = by_plugin.entry(found.name.clone()).or_default();
                    files.push((file, found));
                }
                Err(problem) => scan.problems.push(FileProblem::new(file, None, problem)),
            }
        }
        for (plugin, mut files) in by_plugin {
            let [(_, first), (_, second), ..] = &files[..] else {
                scan.plugins.insert(plugin, files.remove(0));
                continue;
            };
            let (first, second) = (first.file().origin(), second.file().origin());
            let problem =
                format!("{first} and {second} are both the plugin `{plugin}`; remove one of them");
            let report = |(file, _)| FileProblem::new(file, Some(&plugin), problem.clone());
            scan.problems.extend(files.into_iter().map(report));
        }
        Ok(scan)
    }

    /// Whether a plugin's file has been deleted. One that is there but unsound has not.
    pub fn has_lost(&self, plugin: &str, record: &Record) -> bool {
        let Some(file) = &record.file else {
            return false;
        };
        let concerns = |problem: &FileProblem| {
            problem.file == file.name || problem.plugin.as_deref() == Some(plugin)
        };
        !self.plugins.contains_key(plugin) && !self.problems.iter().any(concerns)
    }
}

fn read_file(path: &Path, limits: &Limits) -> Result<Candidate, String> {
    // Opening a pipe would wait for a writer.
    if path.exists() && !path.is_file() {
        return Err(format!("{} is not a file", path.display()));
    }
    let file = PluginFile::read(path, limits).map_err(|error| error.to_string())?;
    let signatures = Signatures::beside(path).map_err(|error| format!("{error:#}"))?;
    let mut candidate = Candidate::new(file, Source::Folder);
    candidate.version.signatures = signatures;
    Ok(candidate)
}

pub fn plugin_paths(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        paths.extend(is_plugin(&entry.file_name()).then(|| entry.path()));
    }
    paths.sort();
    Ok(paths)
}

/// Whether a scan reads the file of this name: a plugin, or its signatures.
pub fn is_read(file_name: &OsStr) -> bool {
    let name = file_name.to_string_lossy();
    is_plugin(OsStr::new(
        name.strip_suffix(SIGNATURE_SUFFIX).unwrap_or(&name),
    ))
}

/// Hidden files are what editors, rsync and macOS leave beside the real ones.
fn is_plugin(file_name: &OsStr) -> bool {
    let name = file_name.to_string_lossy().to_lowercase();
    name.ends_with(".wasm") && !name.starts_with('.')
}
