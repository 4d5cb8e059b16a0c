//! Makes a path that was written in one place mean the same in another.

use std::path::{Path, PathBuf};

/// `text` as it is meant from `folder`. A leading `~/` is the user's home.
pub fn path(text: &str, folder: &Path) -> PathBuf {
    match (text.strip_prefix("~/"), dirs::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(text),
    }
}

/// A model's source as it is meant from `folder`. A hub id stays as it is.
pub fn model(source: &str, folder: &Path) -> String {
    if let Some(file) = source.strip_prefix("script:") {
        return format!("script:{}", path(file, folder).display());
    }
    let local = path(source, folder);
    let is_path = local.exists() || source.starts_with(['.', '~']) || !source.contains('/');
    if is_path && !source.is_empty() {
        local.display().to_string()
    } else {
        source.to_owned()
    }
}

/// A grant as it is meant from `folder`. Only `files=NAME:FOLDER` holds a path.
pub fn grant(text: &str, folder: &Path) -> String {
    let files = text.strip_prefix("files=");
    match files.and_then(|files| files.split_once(':')) {
        Some((name, at)) if !at.is_empty() => {
            format!("files={name}:{}", path(at, folder).display())
        }
        _ => text.to_owned(),
    }
}
