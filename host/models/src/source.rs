//! Works out what a model's name refers to, and gets its files onto this machine.

mod blob;
mod cache;
mod download;
mod http;
mod hub;
mod remote;
mod repository;
mod selection;
mod tags;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use hub::{Hub, HubName};
use selection::{TOKENIZER_FILES, WEIGHT_FILES, Wanted};

use crate::{Error, gguf};

/// Where exporters leave a graph. The first that a folder has is used, if it has no other weights.
const GRAPH_FILES: [&str; 6] = [
    "model.onnx",
    "onnx/model.onnx",
    "decoder_model_merged.onnx",
    "onnx/decoder_model_merged.onnx",
    "decoder_model.onnx",
    "onnx/decoder_model.onnx",
];

/// A model's files, on this machine.
#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    /// Holds `config.json` and the weights.
    Folder(PathBuf),
    Gguf(PathBuf),
    Onnx(PathBuf),
    Script(PathBuf),
}

impl Source {
    fn into_path(self) -> PathBuf {
        let (Self::Folder(path) | Self::Gguf(path) | Self::Onnx(path) | Self::Script(path)) = self;
        path
    }
}

/// Returns the name that the model goes by, and its files. A path wins over a hub id.
pub(crate) fn find(spec: &str, needs_tokenizer: bool) -> Result<(String, Source), Error> {
    let lossy = |name: Option<&OsStr>| name.unwrap_or_default().to_string_lossy().into_owned();
    if let Some(path) = spec.strip_prefix("script:").map(Path::new) {
        return Ok((lossy(path.file_stem()), Source::Script(path.to_owned())));
    }

    let path = Path::new(spec);
    if path.is_dir() {
        // `.` and `..` have no name of their own.
        let named = if path.file_name().is_some() {
            None
        } else {
            path.canonicalize().ok()
        };
        let name = lossy(named.as_deref().unwrap_or(path).file_name());
        return Ok((name, in_folder(path)?));
    }
    if path.exists() && has_extension(path, "onnx") {
        return Ok((lossy(path.file_stem()), Source::Onnx(path.to_owned())));
    }
    if path.exists() {
        return Ok((
            gguf::model_stem(&lossy(path.file_name())).to_owned(),
            Source::Gguf(path.to_owned()),
        ));
    }
    let source = Hub::from_env().fetch(&hub_name(spec)?, model(needs_tokenizer))?;
    Ok((spec.to_owned(), source))
}

/// The folder or file of a tokenizer that is named by itself.
pub(crate) fn find_tokenizer(spec: &str) -> Result<PathBuf, Error> {
    if Path::new(spec).exists() {
        return Ok(spec.into());
    }
    let source = Hub::from_env().fetch(&hub_name(spec)?, Wanted::Tokenizer);
    source.map(Source::into_path)
}

/// Whether a folder has any file that a tokenizer is read from.
pub(crate) fn has_tokenizer(folder: &Path) -> bool {
    TOKENIZER_FILES
        .iter()
        .any(|file| folder.join(file).exists())
}

/// Downloads the newest revision of a hub model into the cache, checks the files that are there
/// already, and returns where it is. With `tokenizer`, that is got in place of the model's own.
///
/// This blocks, so call it outside any async runtime. It shows its progress on stderr.
pub fn pull(spec: &str, tokenizer: Option<&str>) -> Result<PathBuf, Error> {
    let hub = Hub::from_env();
    let name = HubName::parse(spec).ok_or_else(|| Error::Source {
        name: format!("{spec:?}"),
        problem: "only a hub id can be pulled, and one has the form owner/name".into(),
    })?;
    if let Some(spec) = tokenizer.filter(|spec| !Path::new(spec).exists()) {
        hub.pull(&hub_name(spec)?, Wanted::Tokenizer)?;
    }
    hub.pull(&name, model(tokenizer.is_none()))
        .map(Source::into_path)
}

fn model(needs_tokenizer: bool) -> Wanted {
    match needs_tokenizer {
        true => Wanted::Model,
        false => Wanted::Weights,
    }
}

fn hub_name(spec: &str) -> Result<HubName<'_>, Error> {
    HubName::parse(spec).ok_or_else(|| Error::Source {
        name: format!("{spec:?}"),
        problem: "there is no such file or folder, and a hub id has the form owner/name".into(),
    })
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    (path.extension()).is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn in_folder(folder: &Path) -> Result<Source, Error> {
    let first_of = |files: &[&str]| {
        let mut paths = files.iter().map(|file| folder.join(file));
        paths.find(|path| path.exists())
    };
    let (config, weights) = (first_of(&["config.json"]), first_of(&WEIGHT_FILES));
    if let (None, Some(graph)) = (&weights, first_of(&GRAPH_FILES)) {
        return Ok(Source::Onnx(graph));
    }
    let entries = [folder, &folder.join("onnx")].map(Path::read_dir);
    let paths = entries
        .into_iter()
        .flatten()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_model = |path: &PathBuf| {
        has_extension(path, "onnx") || (config.is_none() && has_extension(path, "gguf"))
    };
    let problem = match (&config, weights, paths.filter(is_model).min()) {
        (Some(_), Some(_), _) | (Some(_), None, None) => return Ok(Source::Folder(folder.into())),
        (_, _, Some(file)) => format!(
            "the folder has no config.json with weights of its own; to load a GGUF or ONNX file, \
             name it, as in {}",
            file.display()
        ),
        (None, _, None) => "the folder has no config.json, so it does not hold a model".to_owned(),
    };
    Err(Error::file(folder, problem))
}
