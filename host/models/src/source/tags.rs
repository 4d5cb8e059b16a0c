//! Picks the GGUF or ONNX file that a tag such as `Q4_K_M` or `model_int8.onnx` means.

use std::collections::BTreeSet;

use crate::error::{Problem, quoted};
use crate::gguf;

/// The most files that a message names.
const MAX_NAMED: usize = 40;

/// The names of every part of the one model among `files` that has the tag. A file's whole name
/// serves as a tag too.
pub(super) fn select(files: &[String], tag: &str) -> Result<Vec<String>, Problem> {
    let mut matches: Vec<&String> = models(files).filter(|file| has_tag(file, tag)).collect();
    let is_named = |file: &&String| *file == tag || gguf::model_stem(file) == tag;
    if matches.iter().any(is_named) {
        matches.retain(is_named);
    }
    let stems: BTreeSet<&str> = matches.iter().map(|file| gguf::model_stem(file)).collect();
    match matches.first() {
        Some(&file) if stems.len() == 1 => {
            Ok(gguf::part_names(file).unwrap_or_else(|| vec![file.clone()]))
        }
        Some(_) => Err(format!(
            "several files have the tag {tag}; put one of these after the colon: {}",
            list(stems)
        )),
        None => Err(match choices(files) {
            Some(choices) => {
                format!("no GGUF file has the tag {tag}; the repository has {choices}")
            }
            None => format!("the repository has no GGUF files; leave out \":{tag}\""),
        }),
    }
}

/// The one graph whose path ends in the tag. The tag `onnx` fits any.
pub(super) fn select_graph(files: &[String], tag: &str) -> Result<String, Problem> {
    let all = graphs(files);
    let fits = |file: &&str| tag == "onnx" || file.ends_with(&format!("/{tag}"));
    match all.iter().copied().filter(fits).collect::<Vec<_>>()[..] {
        _ if all.contains(tag) => Ok(tag.to_owned()),
        [only] => Ok(only.to_owned()),
        _ if all.is_empty() => Err(format!(
            "the repository has no ONNX files; leave out \":{tag}\""
        )),
        _ => Err(format!("put one of these after the colon: {}", list(all))),
    }
}

/// What to do about a repository that has no weights of the usual names.
pub(super) fn advice(id: &str, files: &[String]) -> Problem {
    match (choices(files), graphs(files)) {
        (Some(choices), _) => format!(
            "it holds GGUF files, so name one by its type, as in {id}:Q4_K_M; it has {choices}"
        ),
        (None, all) if all.is_empty() => {
            "the repository has no safetensors, PyTorch, GGUF or ONNX weights".to_owned()
        }
        (None, all) => format!(
            "it holds ONNX files, so name one, as in {id}:FILE.onnx; it has {}",
            list(all)
        ),
    }
}

fn graphs(files: &[String]) -> BTreeSet<&str> {
    let names = files.iter().map(String::as_str);
    names.filter(|file| file.ends_with(".onnx")).collect()
}

/// The repository's GGUF models, for a message.
fn choices(files: &[String]) -> Option<String> {
    let stems: BTreeSet<&str> = models(files).map(|file| gguf::model_stem(file)).collect();
    (!stems.is_empty()).then(|| list(stems))
}

/// `mmproj` files hold a model's vision tower, and carry the same tags.
fn models(files: &[String]) -> impl Iterator<Item = &String> {
    files
        .iter()
        .filter(|file| file.ends_with(".gguf") && !file.contains("mmproj"))
}

/// The tag must stand apart, so that `F16` is not found in `BF16`, nor `Q2_K` in `Q2_K_L`.
fn has_tag(file: &str, tag: &str) -> bool {
    let (file, tag) = (file.to_ascii_lowercase(), tag.to_ascii_lowercase());
    file.match_indices(&tag).any(|(start, _)| {
        let (before, after) = (&file[..start], &file[start + tag.len()..]);
        (before.is_empty() || before.ends_with(['-', '.', '_', '/']))
            && (after.is_empty() || after.starts_with(['-', '.', '/']))
    })
}

fn list(stems: BTreeSet<&str>) -> String {
    stems
        .into_iter()
        .take(MAX_NAMED)
        .map(quoted)
        .collect::<Vec<_>>()
        .join(", ")
}
