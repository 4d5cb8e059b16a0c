//! Decides which of a repository's files a model needs, and whether the cache has them all.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use super::cache::Snapshot;
use super::remote::Remote;
use super::{Source, tags};
use crate::checkpoint::{self, DecoderConfig, INDEX_FILE, SINGLE_FILE};
use crate::error::{Error, InFile, Problem};
use crate::{files, info};

const CONFIG_FILE: &str = "config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
const SETTINGS_FILES: [&str; 2] = ["tokenizer_config.json", "generation_config.json"];
const TEMPLATE_FILES: [&str; 2] = ["chat_template.jinja", "chat_template.json"];
const SPECIAL_TOKENS_FILE: &str = "special_tokens_map.json";

/// `owner/name`, or `owner/name:tag` for a GGUF file.
pub(super) struct HubName<'a> {
    spec: &'a str,
    id: &'a str,
    tag: Option<&'a str>,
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
        let is_file = [".gguf", ".safetensors", ".json"]
            .iter()
            .any(|extension| spec.ends_with(extension));
        let is_valid = is_word(owner) && is_word(name) && tag.map_or(!is_file, files::stays_inside);
        is_valid.then_some(Self { spec, id, tag })
    }

    fn error(&self, problem: Problem) -> Error {
        Error::Source {
            name: self.spec.to_owned(),
            problem,
        }
    }
}

/// Where models come from, and where they are kept.
pub(super) struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub offline: bool,
    /// How long to wait for the list of a repository's files.
    pub listing_timeout: Duration,
    /// How long a download may make no progress.
    pub stall_timeout: Duration,
}

impl Hub {
    /// Reads the variables that Hugging Face's own tools read. The client finds the token itself.
    pub fn from_env() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let seconds = |name, default| {
            let given = variable(name)
                .and_then(|value| Duration::try_from_secs_f64(value.parse().ok()?).ok());
            given.unwrap_or(Duration::from_secs(default))
        };
        let is_on =
            |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        Self {
            endpoint: variable("HF_ENDPOINT")
                .unwrap_or_else(|| "https://huggingface.co".to_owned()),
            cache: hf_hub::resolve_cache_dir(),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            listing_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            stall_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60),
        }
    }

    /// Returns the model's files, and uses the network only if the cache lacks some.
    pub fn fetch(&self, name: &HubName<'_>) -> Result<Source, Error> {
        let mut usable = None;
        if let Some(snapshot) = Snapshot::current(&self.cache, name.id) {
            match cached(&snapshot, name.tag)? {
                Some(source) if name.tag.is_some() || has_all_settings(&snapshot)? => {
                    return Ok(source);
                }
                source => usable = source,
            }
        }

        let remote = if self.offline {
            let cache = self.cache.display();
            Err(format!(
                "HF_HUB_OFFLINE is set, and the cache at {cache} does not hold all of it; unset \
                 that to download it"
            ))
        } else {
            Remote::connect(self, name.id)
        };
        match (remote, usable) {
            (Ok(remote), _) => match name.tag {
                Some(tag) => download_gguf(&remote, tag).map_err(|problem| name.error(problem)),
                None => download_folder(&remote, name),
            },
            // Only files that the model may not even have are in doubt.
            (Err(_), Some(source)) => Ok(source),
            (Err(problem), None) => Err(name.error(problem)),
        }
    }
}

/// The model, if the cache has every file that it cannot run without.
fn cached(snapshot: &Snapshot, tag: Option<&str>) -> Result<Option<Source>, Error> {
    let folder = snapshot.folder();
    if let Some(tag) = tag {
        let parts = tags::select(&snapshot.files(), tag).ok();
        let parts = parts.filter(|parts| parts.iter().all(|part| snapshot.has(part)));
        return Ok(parts.map(|parts| Source::Gguf(folder.join(&parts[0]))));
    }
    let mut needed = weight_files(snapshot)?;
    needed.extend([CONFIG_FILE, TOKENIZER_FILE].map(String::from));
    Ok(needed
        .iter()
        .all(|file| snapshot.has(file))
        .then_some(Source::Folder(folder)))
}

/// Another tool may have fetched the weights, and left out the end tokens or the template.
fn has_all_settings(snapshot: &Snapshot) -> Result<bool, Error> {
    let knows_all = |files: [&str; 2]| files.iter().all(|file| snapshot.knows(file));
    Ok(knows_all(SETTINGS_FILES)
        && (knows_all(TEMPLATE_FILES) || !info::read_templates(&snapshot.folder())?.is_empty()))
}

fn weight_files(snapshot: &Snapshot) -> Result<Vec<String>, Error> {
    if snapshot.has(INDEX_FILE) {
        Ok(
            checkpoint::shard_names(&snapshot.folder().join(INDEX_FILE))?
                .into_iter()
                .collect(),
        )
    } else {
        Ok(vec![SINGLE_FILE.to_owned()])
    }
}

fn download_gguf(remote: &Remote<'_>, tag: &str) -> Result<Source, Problem> {
    let parts = tags::select(&remote.files, tag)?;
    remote.download_all(&parts)?;
    remote.finish(&[])?;
    Ok(Source::Gguf(remote.snapshot.folder().join(&parts[0])))
}

fn download_folder(remote: &Remote<'_>, name: &HubName<'_>) -> Result<Source, Error> {
    if !remote.lists(SINGLE_FILE) && !remote.lists(INDEX_FILE) {
        return Err(name.error(match tags::choices(&remote.files) {
            Some(choices) => format!(
                "it holds GGUF files, so name one by its type, as in {}:Q4_K_M; it has {choices}",
                name.id
            ),
            None => "the repository has no safetensors or GGUF weights".to_owned(),
        }));
    }
    let download = |files: &[String]| {
        remote
            .download_all(files)
            .map_err(|problem| name.error(problem))
    };
    let folder = remote.snapshot.folder();

    // A model that cannot run is refused before gigabytes of it are downloaded.
    download(&[CONFIG_FILE.to_owned()])?;
    let config_path = folder.join(CONFIG_FILE);
    let config = crate::vision::text_config(&files::read_json(&config_path)?);
    DecoderConfig::from_json(&config.in_file(&config_path)?).in_file(&config_path)?;

    let optional = [
        SETTINGS_FILES,
        TEMPLATE_FILES,
        [SPECIAL_TOKENS_FILE, INDEX_FILE],
    ]
    .concat();
    let is_template =
        |file: &str| file.starts_with(info::TEMPLATE_FOLDER) && file.ends_with(".jinja");
    let wanted = remote
        .files
        .iter()
        .filter(|file| optional.contains(&file.as_str()) || is_template(file));
    download(
        &wanted
            .cloned()
            .chain([TOKENIZER_FILE.to_owned()])
            .collect::<Vec<_>>(),
    )?;
    download(&weight_files(&remote.snapshot)?)?;
    remote
        .finish(&optional)
        .map_err(|problem| name.error(problem))?;
    Ok(Source::Folder(folder))
}
