//! Works out what a model's name refers to, and gets its files onto this machine.

mod cache;
mod hub;
mod remote;
mod tags;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use hub::{Hub, HubName};

use crate::{Error, gguf};

/// A model's files, on this machine.
#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    /// Holds `config.json` and safetensors files.
    Folder(PathBuf),
    Gguf(PathBuf),
    Script(PathBuf),
}

/// Returns the name that the model goes by, and its files. A path wins over a hub id.
pub(crate) fn find(spec: &str) -> Result<(String, Source), Error> {
    let lossy = |name: Option<&OsStr>| name.unwrap_or_default().to_string_lossy().into_owned();
    if let Some(path) = spec.strip_prefix("script:").map(Path::new) {
        return Ok((lossy(path.file_stem()), Source::Script(path.to_owned())));
    }

    let path = Path::new(spec);
    if path.is_dir() {
        check_folder(path)?;
        // `.` and `..` have no name of their own.
        let named = if path.file_name().is_some() {
            None
        } else {
            path.canonicalize().ok()
        };
        return Ok((
            lossy(named.as_deref().unwrap_or(path).file_name()),
            Source::Folder(path.to_owned()),
        ));
    }
    if path.exists() {
        return Ok((
            gguf::model_stem(&lossy(path.file_name())).to_owned(),
            Source::Gguf(path.to_owned()),
        ));
    }

    match HubName::parse(spec) {
        Some(name) => Ok((spec.to_owned(), Hub::from_env().fetch(&name)?)),
        None => Err(Error::Source {
            name: format!("{spec:?}"),
            problem: "there is no such file or folder, and a hub id has the form owner/name".into(),
        }),
    }
}

fn check_folder(folder: &Path) -> Result<(), Error> {
    if folder.join("config.json").exists() {
        return Ok(());
    }
    let paths = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let problem = match paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "gguf")
        })
        .min()
    {
        Some(file) => format!(
            "the folder has no config.json; to load a GGUF file, name it, as in {}",
            file.display()
        ),
        None => "the folder has no config.json, so it does not hold a model".to_owned(),
    };
    Err(Error::file(folder, problem))
}
