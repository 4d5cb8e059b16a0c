//! Decides which of a repository's files a model needs, and gets them.

use super::repository::Repository;
use super::{GRAPH_FILES, Source, tags};
use crate::checkpoint::{self, INDEX_FILE, SINGLE_FILE};
use crate::error::{Error, InFile};
use crate::fields::Fields;
use crate::{bert, chat, files, load, onnx, vision};

const CONFIG_FILE: &str = "config.json";

/// The first that a repository has is used. An index names the shards.
pub(super) const WEIGHT_FILES: [&str; 4] = [
    INDEX_FILE,
    SINGLE_FILE,
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
];

/// The first that a repository has is used.
pub(super) const TOKENIZER_FILES: [&str; 4] = [
    "tokenizer.json",
    "tokenizer.model",
    "ice_text.model",
    "vocab.txt",
];

const SETTINGS_FILES: [&str; 5] = [
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
];

const IMAGE_FILES: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

/// What a repository is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Model,
    /// Its tokenizer is kept elsewhere.
    Weights,
    Tokenizer,
}

pub(super) fn gather(repository: &Repository<'_>, wanted: Wanted) -> Result<Source, Error> {
    let (name, folder) = (repository.name, repository.folder());
    match name.tag {
        Some(tag) if tag == "onnx" || tag.ends_with(".onnx") => {
            let graph = usual_graph(repository).filter(|_| tag == "onnx");
            let graph = graph.map_or_else(|| tags::select_graph(&repository.files(), tag), Ok);
            get_graph(
                repository,
                &graph.map_err(|problem| name.error(problem))?,
                wanted,
            )
        }
        Some(tag) => {
            let parts = tags::select(&repository.files(), tag);
            let parts = parts.map_err(|problem| name.error(problem))?;
            repository.get(&parts)?;
            Ok(Source::Gguf(folder.join(&parts[0])))
        }
        None if wanted == Wanted::Tokenizer => {
            repository.get_any(&[CONFIG_FILE])?;
            get_tokenizer(repository, "", wanted).map(|()| Source::Folder(folder))
        }
        None if weights_in(repository, "").is_some() => {
            get_folder(repository, wanted).map(|()| Source::Folder(folder))
        }
        None => match usual_graph(repository) {
            Some(graph) => get_graph(repository, &graph, wanted),
            None => Err(name.error(tags::advice(name.id, &repository.files()))),
        },
    }
}

fn get_folder(repository: &Repository<'_>, wanted: Wanted) -> Result<(), Error> {
    // A model that cannot run is refused before gigabytes of it are downloaded.
    repository.get(&[CONFIG_FILE])?;
    let (folder, path) = (repository.folder(), repository.folder().join(CONFIG_FILE));
    let config: Fields = files::read_json(&path)?;
    load::check_config(&config).in_file(&path)?;

    get_tokenizer(repository, "", wanted)?;
    let model_type = config.get("model_type").in_file(&path)?.unwrap_or("");
    if config.value("vision_config").is_some() || vision::MODEL_TYPES.contains(&model_type) {
        repository.get_any(&IMAGE_FILES)?;
    }
    if bert::is_bert(&config) {
        repository.get_any(&[bert::MODULES_FILE])?;
        repository.get_any(&bert::SETTINGS_FILES)?;
        for (module, has_weights) in bert::module_folders(&folder)? {
            repository.get(&[format!("{module}/{CONFIG_FILE}")])?;
            if has_weights {
                get_weights(repository, &format!("{module}/"))?;
            }
        }
    }
    get_weights(repository, "")
}

/// `within` is a folder with its slash, or empty for the top.
fn weights_in(repository: &Repository<'_>, within: &str) -> Option<String> {
    let mut files = WEIGHT_FILES.iter().map(|file| format!("{within}{file}"));
    files.find(|file| repository.has(file))
}

fn get_weights(repository: &Repository<'_>, within: &str) -> Result<(), Error> {
    let file = weights_in(repository, within).unwrap_or_else(|| format!("{within}{SINGLE_FILE}"));
    repository.get(&[&file])?;
    if !file.ends_with(".json") {
        return Ok(());
    }
    let shards = checkpoint::shard_names(&repository.folder().join(file))?.into_iter();
    repository.get(
        &shards
            .map(|shard| format!("{within}{shard}"))
            .collect::<Vec<_>>(),
    )
}

fn get_tokenizer(repository: &Repository<'_>, within: &str, wanted: Wanted) -> Result<(), Error> {
    let inside = |file: &str| format!("{within}{file}");
    repository.get_any(&SETTINGS_FILES.map(inside))?;
    let mut templates = repository.files();
    templates.retain(|file| {
        file.starts_with(&inside(chat::TEMPLATE_FOLDER)) && file.ends_with(".jinja")
    });
    repository.get(&templates)?;
    if wanted == Wanted::Weights {
        return Ok(());
    }
    let found = TOKENIZER_FILES
        .map(inside)
        .into_iter()
        .find(|file| repository.has(file));
    let lacking = || {
        let problem = "the repository has no tokenizer; name one with --tokenizer";
        repository.name.error(problem.into())
    };
    let file = found.ok_or_else(lacking)?;
    if !file.ends_with(".json") {
        repository.get_any(&[inside("added_tokens.json")])?;
    }
    repository.get(&[file])
}

fn usual_graph(repository: &Repository<'_>) -> Option<String> {
    let found = GRAPH_FILES.into_iter().find(|file| repository.has(file));
    found.map(str::to_owned)
}

fn get_graph(repository: &Repository<'_>, graph: &str, wanted: Wanted) -> Result<Source, Error> {
    let beside = &graph[..graph.rfind('/').map_or(0, |slash| slash + 1)];
    // As `onnx::settings_folder` will find them.
    let settings = match beside.strip_suffix("onnx/") {
        Some(above)
            if (above.is_empty() || above.ends_with('/'))
                && !repository.has(&format!("{beside}tokenizer.json")) =>
        {
            above
        }
        _ => beside,
    };
    repository.get_any(&[format!("{settings}{CONFIG_FILE}")])?;
    get_tokenizer(repository, settings, wanted)?;
    repository.get(&[graph])?;
    let path = repository.folder().join(graph);
    let data = onnx::data_files(&path)?.into_iter();
    repository.get(
        &data
            .map(|file| format!("{beside}{file}"))
            .collect::<Vec<_>>(),
    )?;
    Ok(Source::Onnx(path))
}
