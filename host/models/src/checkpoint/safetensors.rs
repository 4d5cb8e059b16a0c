//! Reads the headers of safetensors files, and the index of a model that has several.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use sconce_kernels::Format;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Tensor, Tensors};
use crate::error::{Error, InFile, Problem, quoted, shortened};
use crate::files;

pub(crate) const SINGLE_FILE: &str = "model.safetensors";
pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Index {
    /// From each tensor's name to its file's.
    weight_map: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

/// The files that an index names.
pub(crate) fn shard_names(index_path: &Path) -> Result<BTreeSet<String>, Error> {
    Ok(read_index(index_path)?.weight_map.into_values().collect())
}

fn read_index(path: &Path) -> Result<Index, Error> {
    let index: Index = files::read_json(path)?;
    match index
        .weight_map
        .values()
        .find(|name| !files::stays_inside(name))
    {
        Some(name) => Err(Error::file(
            path,
            format!("the shard {} is outside the model's folder", quoted(name)),
        )),
        None => Ok(index),
    }
}

/// Finds a folder's tensors. An index has the last word, whatever other files lie beside it.
pub(crate) fn read_folder(folder: &Path) -> Result<Tensors, Error> {
    let index_path = folder.join(INDEX_FILE);
    if !index_path.exists() {
        if !folder.join(SINGLE_FILE).exists() {
            let problem = format!(
                "it has neither {SINGLE_FILE} nor {INDEX_FILE}; PyTorch's .bin files are not read"
            );
            return Err(Error::file(folder, problem));
        }
        return read_file(&folder.join(SINGLE_FILE));
    }

    let mut shards = BTreeMap::<String, Vec<String>>::new();
    for (tensor, shard) in read_index(&index_path)?.weight_map {
        shards.entry(shard).or_default().push(tensor);
    }
    let mut tensors = Tensors::new();
    for (shard, names) in shards {
        let path = folder.join(shard);
        if !path.exists() {
            return Err(Error::file(
                &path,
                format!("this shard is missing, though {INDEX_FILE} lists it; download it"),
            ));
        }
        let mut in_shard = read_file(&path)?;
        for name in names {
            let absent = || {
                Error::file(
                    &path,
                    format!(
                        "it lacks the tensor {}, which the index puts there",
                        quoted(&name)
                    ),
                )
            };
            let tensor = in_shard.remove(&name).ok_or_else(absent)?;
            tensors.insert(name, tensor);
        }
    }
    Ok(tensors)
}

fn read_file(path: &Path) -> Result<Tensors, Error> {
    let (file, length) = files::open(path)?;
    parse(file, length, &path.into()).in_file(path)
}

fn parse(mut file: impl Read, length: u64, path: &Arc<Path>) -> Result<Tensors, Problem> {
    let mut size = [0; 8];
    file.read_exact(&mut size)
        .map_err(|_| files::cut_short(length, 8))?;
    let header_bytes = u64::from_le_bytes(size);
    if header_bytes > MAX_HEADER_BYTES {
        return Err("it is not a safetensors file; delete it and download it again".into());
    }
    let data_start = 8 + header_bytes;
    if data_start > length {
        return Err(files::cut_short(length, data_start));
    }
    let mut header = vec![0; header_bytes as usize];
    file.read_exact(&mut header)
        .map_err(|error| error.to_string())?;

    let damaged = |error: serde_json::Error| {
        format!("its header is damaged: {}", shortened(&error.to_string()))
    };
    let mut entries: BTreeMap<String, &RawValue> =
        serde_json::from_slice(&header).map_err(damaged)?;
    entries.remove("__metadata__");
    let mut found = Vec::new();
    for (name, entry) in entries {
        let Entry {
            dtype,
            shape,
            data_offsets: (start, end),
        } = serde_json::from_str(entry.get()).map_err(damaged)?;
        let format = match dtype.as_str() {
            "F32" => Format::F32,
            "F16" => Format::F16,
            "BF16" => Format::BF16,
            // Older BERT files hold the numbers of their positions, which are no weights.
            "I64" if name.ends_with("embeddings.position_ids") => continue,
            other => {
                let (name, other) = (quoted(&name), quoted(other));
                return Err(format!(
                    "the tensor {name} has the type {other}; only F32, F16 and BF16 are supported"
                ));
            }
        };
        let tensor = Tensor::new(
            name,
            path.clone(),
            format,
            shape,
            data_start.saturating_add(start),
        )?;
        if end.checked_sub(start) != Some(tensor.bytes as u64) {
            return Err(format!(
                "its header is damaged: the size of {} does not fit its shape",
                quoted(&tensor.name)
            ));
        }
        found.push(tensor);
    }
    let mut tensors = Tensors::new();
    Tensor::add_all(found, length, &mut tensors)?;
    Ok(tensors)
}
