//! Finds a folder's tensors, in one file or in the shards that an index names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use super::{Tensors, safetensors, torch};
use crate::error::{Error, quoted};
use crate::files;

pub(crate) const SINGLE_FILE: &str = "model.safetensors";
pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";
const TORCH_FILE: &str = "pytorch_model.bin";
const TORCH_INDEX_FILE: &str = "pytorch_model.bin.index.json";

type ReadFile = fn(&Path) -> Result<Tensors, Error>;

#[derive(Deserialize)]
struct Index {
    /// From each tensor's name to its file's.
    weight_map: BTreeMap<String, String>,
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
    let formats: [(_, _, ReadFile); 2] = [
        (INDEX_FILE, SINGLE_FILE, safetensors::read_file),
        (TORCH_INDEX_FILE, TORCH_FILE, torch::read_file),
    ];
    for (index, single, read_file) in formats {
        if folder.join(index).exists() {
            return read_shards(folder, index, read_file);
        }
        if folder.join(single).exists() {
            return read_file(&folder.join(single));
        }
    }
    let problem =
        format!("it has neither {SINGLE_FILE} nor {TORCH_FILE}, and no index of their shards");
    Err(Error::file(folder, problem))
}

fn read_shards(folder: &Path, index: &str, read_file: ReadFile) -> Result<Tensors, Error> {
    let mut shards = BTreeMap::<String, Vec<String>>::new();
    for (tensor, shard) in read_index(&folder.join(index))?.weight_map {
        shards.entry(shard).or_default().push(tensor);
    }
    let mut tensors = Tensors::new();
    for (shard, names) in shards {
        let path = folder.join(shard);
        if !path.exists() {
            return Err(Error::file(
                &path,
                format!("this shard is missing, though {index} lists it; download it"),
            ));
        }
        let mut in_shard = read_file(&path)?;
        for name in names {
            match in_shard.remove(&name) {
                Some(tensor) => drop(tensors.insert(name, tensor)),
                // Scales are part of their matrix, and tables of whole numbers are not read.
                None if !name.ends_with(".weight") && !name.ends_with(".bias") => {}
                None => {
                    let name = quoted(&name);
                    let problem = format!("it lacks the tensor {name}, which the index puts there");
                    return Err(Error::file(&path, problem));
                }
            }
        }
    }
    Ok(tensors)
}
