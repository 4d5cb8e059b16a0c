//! Opens a model's files, with the checks that every format needs.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::path::{Component, Path};

use serde::de::DeserializeOwned;

use crate::error::{Error, InFile, Problem, shortened};

/// The largest JSON file or template. The largest tokenizers take about 35 MB.
const MAX_TEXT_BYTES: u64 = 128 << 20;

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Opens a regular file that holds real content, and returns its length with it.
pub(crate) fn open(path: &Path) -> Result<(File, u64), Error> {
    let metadata = path.metadata().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::file(path, "the file is missing"),
        _ => Error::file(path, error),
    })?;
    if !metadata.is_file() {
        return Err(Error::file(path, "it is not a regular file"));
    }
    let mut file = File::open(path).in_file(path)?;
    let mut start = [0; LFS_POINTER.len()];
    if file.read_exact(&mut start).is_ok() && start == LFS_POINTER {
        let problem =
            "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder";
        return Err(Error::file(path, problem));
    }
    file.rewind().in_file(path)?;
    Ok((file, metadata.len()))
}

/// The problem with a file that ends too soon.
pub(crate) fn cut_short(length: u64, needed: u64) -> Problem {
    format!(
        "the file is cut short: it has {length} bytes and needs at least {needed}; \
         delete it and download it again"
    )
}

/// Reads a text file, less any byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let (mut file, length) = open(path)?;
    if length > MAX_TEXT_BYTES {
        let problem = format!("it has {length} bytes, and the limit is {MAX_TEXT_BYTES}");
        return Err(Error::file(path, problem));
    }
    let mut text = String::new();
    file.read_to_string(&mut text).in_file(path)?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Reads a JSON file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    parse_json(&read_text(path)?).in_file(path)
}

/// Parses the text of a JSON file.
pub(crate) fn parse_json<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T, Problem> {
    serde_json::from_str(text).map_err(|error| {
        let detail = shortened(&error.to_string());
        if error.is_eof() {
            format!("the file is cut short ({detail}); delete it and download it again")
        } else {
            format!("its JSON is not valid: {detail}")
        }
    })
}

/// Whether a name that came from a file or a server stays inside the folder it is joined to.
pub(crate) fn stays_inside(name: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_));
    !name.is_empty()
        && !name.contains(char::is_control)
        && Path::new(name).components().all(is_plain)
}

/// Makes `link` lead to `target`, which may be given from the link's folder.
pub(crate) fn link(target: &Path, link: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(not(unix))]
    std::fs::hard_link(link.with_file_name("").join(target), link)
}
