//! Reads the headers of safetensors files.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use sconce_kernels::Format;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Tensor, Tensors};
use crate::error::{Error, InFile, Problem, quoted, shortened};
use crate::files;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

pub(super) fn read_file(path: &Path) -> Result<Tensors, Error> {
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
