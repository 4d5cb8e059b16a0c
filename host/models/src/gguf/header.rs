//! One file's header: its metadata, and then where its tensors are.

use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use super::reader::{LIST, Reader, STRING};
use super::{Metadata, types};
use crate::checkpoint::{Tensor, Tensors};
use crate::error::{Error, InFile, Problem, quoted};
use crate::files;

const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 16;
const MAX_LIST_ITEMS: u64 = 1 << 22;
const MAX_DIMENSIONS: u32 = 4;
const DEFAULT_ALIGNMENT: u64 = 32;

/// Returns a file's metadata, and adds its tensors to `tensors`.
pub(super) fn read(path: &Path, tensors: &mut Tensors) -> Result<Metadata, Error> {
    let (file, length) = files::open(path)?;
    parse(
        BufReader::with_capacity(1 << 16, file),
        length,
        &path.into(),
        tensors,
    )
    .in_file(path)
}

fn parse(
    input: impl Read,
    length: u64,
    path: &Arc<Path>,
    tensors: &mut Tensors,
) -> Result<Metadata, Problem> {
    let mut reader = Reader::new(input, length);
    if &reader.bytes()? != b"GGUF" {
        return Err("it is not a GGUF file; for a safetensors model, give its folder".into());
    }
    match reader.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            return Err("big-endian GGUF files are not supported".into());
        }
        version => {
            return Err(format!(
                "GGUF version {version} is not supported; only 2 and 3 are"
            ));
        }
    }
    let tensor_count = reader.count("tensors", MAX_TENSORS)?;
    let key_count = reader.count("keys", MAX_KEYS)?;

    let mut metadata = Metadata::default();
    for _ in 0..key_count {
        read_pair(&mut reader, &mut metadata)?;
    }
    let mut found = (0..tensor_count)
        .map(|_| read_tensor(&mut reader, path))
        .collect::<Result<Vec<_>, _>>()?;

    let alignment = metadata
        .fields
        .get::<u32>("general.alignment")?
        .map_or(DEFAULT_ALIGNMENT, u64::from);
    let data_start = reader
        .position()
        .checked_next_multiple_of(alignment)
        .ok_or("`general.alignment` is 0")?;
    for tensor in &mut found {
        tensor.offset = tensor.offset.saturating_add(data_start);
    }
    Tensor::add_all(found, length, tensors)?;
    Ok(metadata)
}

fn read_pair(reader: &mut Reader<impl Read>, metadata: &mut Metadata) -> Result<(), Problem> {
    let key = reader.string()?;
    let value = match reader.u32()? {
        LIST => return read_list(reader, key, metadata),
        STRING => reader.string()?.into(),
        kind => reader.scalar(kind)?,
    };
    metadata.fields.0.insert(key, value);
    Ok(())
}

/// Lists grow as their items are read, so a false count sets no memory aside.
fn read_list(
    reader: &mut Reader<impl Read>,
    key: String,
    metadata: &mut Metadata,
) -> Result<(), Problem> {
    let kind = reader.u32()?;
    let items = 0..reader.count("items in a list", MAX_LIST_ITEMS)?;
    // A setting that is given for each layer must not pass for an absent one.
    metadata
        .fields
        .0
        .insert(key.clone(), Vec::<bool>::new().into());
    match kind {
        LIST => {
            return Err(format!(
                "{} is a list of lists, which is not supported",
                quoted(&key)
            ));
        }
        STRING => {
            metadata.string_lists.insert(
                key,
                items.map(|_| reader.string()).collect::<Result<_, _>>()?,
            );
        }
        _ => {
            // What is not a finite number, such as a score of minus infinity, sorts below all
            // others.
            let number = |_| {
                let value = reader.scalar(kind)?;
                let number = value.as_f64().or(value.as_bool().map(f64::from));
                Ok(number.map_or(f32::MIN, |number| number as f32))
            };
            metadata
                .number_lists
                .insert(key, items.map(number).collect::<Result<_, Problem>>()?);
        }
    }
    Ok(())
}

/// The tensor's offset still counts from the start of the data.
fn read_tensor(reader: &mut Reader<impl Read>, path: &Arc<Path>) -> Result<Tensor, Problem> {
    let name = reader.string()?;
    let dimensions = reader.u32()?;
    if dimensions > MAX_DIMENSIONS {
        return Err(format!(
            "its header is damaged: the tensor {} has {dimensions} dimensions",
            quoted(&name)
        ));
    }
    let mut shape = Vec::new();
    for _ in 0..dimensions {
        // GGUF lists the innermost dimension first.
        shape.insert(0, usize::try_from(reader.u64()?).unwrap_or(usize::MAX));
    }
    let format = types::format(reader.u32()?).map_err(|kind| {
        format!(
            "the tensor {} has the type {kind}, which is not supported; use a file such as \
             Q4_K_M or Q8_0",
            quoted(&name)
        )
    })?;
    Tensor::new(name, path.clone(), format, shape, reader.u64()?)
}
