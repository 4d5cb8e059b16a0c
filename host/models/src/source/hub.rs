//! Gets a repository's files from the cache, and from the hub if the cache will not do.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use super::Source;
use super::cache::Snapshot;
use super::remote::Remote;
use super::repository::Repository;
use super::selection::{self, Wanted};
use crate::error::{Error, Problem};
use crate::files;

/// `owner/name`, or `owner/name:tag` for a GGUF or ONNX file.
pub(super) struct HubName<'a> {
    spec: &'a str,
    pub id: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> HubName<'a> {
    /// `None` for what can only be a path, so that a mistyped one is not sent to the hub.
    pub fn parse(spec: &'a str) -> Option<Self> {
        let (id, tag) = spec
            .split_once(':')
            .map_or((spec, None), |(id, tag)| (id, Some(tag)));
        let (owner, name) = id.split_once('/')?;
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_file = [".gguf", ".safetensors", ".json", ".onnx"]
            .iter()
            .any(|extension| spec.ends_with(extension));
        let is_valid = is_word(owner) && is_word(name) && tag.map_or(!is_file, files::stays_inside);
        is_valid.then_some(Self { spec, id, tag })
    }

    pub fn error(&self, problem: Problem) -> Error {
        Error::Source {
            name: self.spec.to_owned(),
            problem,
        }
    }
}

/// Where models come from, and where they are kept.
pub(super) struct Hub {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub offline: bool,
    /// How long to wait for the list of a repository's files.
    pub listing_timeout: Duration,
    /// How long a download may make no progress.
    pub stall_timeout: Duration,
    /// How long to wait after a try that brought nothing. It grows with each.
    pub retry_pause: Duration,
}

impl Hub {
    /// Reads the variables that Hugging Face's own tools read.
    pub fn from_env() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let seconds = |name, default| {
            let given = variable(name)
                .and_then(|value| Duration::try_from_secs_f64(value.parse().ok()?).ok());
            given.unwrap_or(Duration::from_secs(default))
        };
        let is_on = |name| {
            let value = variable(name).unwrap_or_default().to_lowercase();
            ["1", "on", "yes", "true"].contains(&value.as_str())
        };
        let path = |name| variable(name).map(PathBuf::from);
        let home = path("HF_HOME").unwrap_or_else(|| {
            let usual = || {
                dirs::home_dir()
                    .unwrap_or_else(env::temp_dir)
                    .join(".cache")
            };
            let caches = path("XDG_CACHE_HOME").unwrap_or_else(usual);
            caches.join("huggingface")
        });
        let saved_token =
            || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let token = variable("HF_TOKEN").or_else(saved_token);
        let token = token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned());
        Self {
            endpoint: variable("HF_ENDPOINT")
                .unwrap_or_else(|| "https://huggingface.co".to_owned()),
            token: token
                .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            offline: is_on("HF_HUB_OFFLINE"),
            listing_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            stall_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60),
            retry_pause: Duration::from_secs(1),
        }
    }

    /// Returns the files, and uses the network only if the cache may lack some.
    pub fn fetch(&self, name: &HubName<'_>, wanted: Wanted) -> Result<Source, Error> {
        let mut usable = None;
        if let Some(snapshot) = Snapshot::current(&self.cache, name.id) {
            let cached = Repository::cached(name, &snapshot);
            match selection::gather(&cached, wanted) {
                Ok(source) if !cached.is_in_doubt() => return Ok(source),
                Ok(source) => usable = Some(source),
                Err(Error::Source { .. }) => {}
                Err(damage) => return Err(damage),
            }
        }
        match (self.connect(name), usable) {
            (Ok(remote), _) => download(name, &remote, wanted, false),
            // Only files that the model may not even have are in doubt.
            (Err(_), Some(source)) => Ok(source),
            (Err(problem), None) => Err(name.error(problem)),
        }
    }

    /// Gets the newest commit's files, and checks those that the cache already has. Offline, it
    /// only finds them.
    pub fn pull(&self, name: &HubName<'_>, wanted: Wanted) -> Result<Source, Error> {
        if self.offline {
            return self.fetch(name, wanted);
        }
        let remote = self.connect(name).map_err(|problem| name.error(problem))?;
        download(name, &remote, wanted, true)
    }

    fn connect<'a>(&'a self, name: &HubName<'a>) -> Result<Remote<'a>, Problem> {
        match self.offline {
            true => Err(format!(
                "HF_HUB_OFFLINE is set, and the cache at {} does not hold all of it; unset that, \
                 or run `sconce pull` where there is a network and copy the cache",
                self.cache.display()
            )),
            false => Remote::connect(self, name.id),
        }
    }
}

fn download(
    name: &HubName<'_>,
    remote: &Remote<'_>,
    wanted: Wanted,
    rechecks: bool,
) -> Result<Source, Error> {
    let source = selection::gather(&Repository::remote(name, remote, rechecks), wanted)?;
    // Until now, a start finds the commit that it found before.
    let noted = remote.snapshot.make_current();
    noted.map_err(|error| name.error(remote.unwritable(error)))?;
    Ok(source)
}
