//! Finds the tensors in a file from `torch.save`: a zip with a pickle and a member for each storage.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Seek};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sconce_kernels::Format;
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{self, Id, Pickle, Value, damaged};
use super::{Tensor, Tensors};
use crate::error::{Error, InFile, Problem, quoted, shortened};
use crate::files;

const MAX_PICKLE_BYTES: u64 = 16 << 20;
const MAX_TENSORS: usize = 1 << 16;
const MAX_DIMENSIONS: usize = 8;
/// Tensors may share a storage, as tied ones do. Together they may be this many times the file.
const MAX_SHARING: u64 = 3;

/// A tensor as the pickle describes it, in elements.
struct View<'a> {
    storage_type: &'a str,
    storage: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub(super) fn read_file(path: &Path) -> Result<Tensors, Error> {
    let (file, length) = files::open(path)?;
    parse(BufReader::new(file), length, &path.into()).in_file(path)
}

fn parse(mut file: impl Read + Seek, length: u64, path: &Arc<Path>) -> Result<Tensors, Problem> {
    let mut start = [0; 2];
    file.read_exact(&mut start)
        .map_err(|_| files::cut_short(length, 2))?;
    if &start != b"PK" {
        return Err(
            "it is not a zip, as PyTorch has written since 1.6; use the model's safetensors form"
                .into(),
        );
    }
    let mut zip = ZipArchive::new(file).map_err(broken_zip)?;
    let root = zip
        .file_names_raw()
        .find_map(|name| str::from_utf8(name.strip_suffix(b"data.pkl")?).ok());
    let root = root
        .ok_or("it has no data.pkl, so it is not from PyTorch")?
        .to_owned();
    let mut read = |name| {
        let mut bytes = Vec::new();
        let member = zip.by_name(&format!("{root}{name}")).map_err(broken_zip)?;
        if member.size() > MAX_PICKLE_BYTES {
            return Err(format!("its {name} has more than {MAX_PICKLE_BYTES} bytes"));
        }
        let read = member.take(MAX_PICKLE_BYTES).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(broken_zip)
    };
    if read("byteorder").is_ok_and(|order| order == b"big") {
        return Err("big-endian PyTorch files are not supported".into());
    }
    let bytes = read("data.pkl")?;
    let pickle = pickle::parse(&bytes)?;

    let entries = pickle
        .items(pickle.root)
        .ok_or("its pickle is not a state dict")?;
    if entries.len() > 2 * MAX_TENSORS {
        return Err(format!("it has more than {MAX_TENSORS} tensors"));
    }
    let (mut tensors, mut integers) = (Tensors::new(), BTreeMap::new());
    let mut room = length.saturating_mul(MAX_SHARING);
    for &[name, value] in entries.as_chunks().0 {
        if !matches!(pickle.values[value], Value::Call(..)) {
            continue;
        }
        let (name, view) = pickle
            .text(name)
            .zip(pickle.view(value))
            .ok_or_else(damaged)?;
        let (format, size, list) = match view.storage_type {
            "FloatStorage" => (Format::F32, 4, &mut tensors),
            "HalfStorage" => (Format::F16, 2, &mut tensors),
            "BFloat16Storage" => (Format::BF16, 2, &mut tensors),
            "CharStorage" | "ByteStorage" => (Format::Q8_0, 1, &mut integers),
            // Such as saved positions and masks.
            _ if !name.ends_with(".weight") => continue,
            other => {
                return Err(format!(
                    "the tensor {} is in a {}, which is not supported",
                    quoted(name),
                    quoted(other)
                ));
            }
        };
        let storage = locate(&mut zip, &format!("{root}data/{}", view.storage), length)?;
        let place = view.within(storage, size).ok_or_else(|| {
            format!(
                "the tensor {} is not one unbroken stretch of its storage",
                quoted(name)
            )
        })?;
        let bytes = place.end - place.start;
        room = room
            .checked_sub(bytes)
            .ok_or("its tensors overlap too much; use the model's safetensors form")?;
        let tensor = Tensor {
            name: name.to_owned(),
            path: path.clone(),
            format,
            shape: view.shape,
            offset: place.start,
            bytes: bytes as usize,
            scales: None,
        };
        list.insert(name.to_owned(), tensor);
    }

    for (name, tensor) in integers {
        match tensors.remove(&format!("{name}_scale")) {
            Some(scales) if tensor.shape.len() == 2 && scales.shape == tensor.shape[..1] => {
                let scales = Some(Box::new(scales));
                tensors.insert(name, Tensor { scales, ..tensor });
            }
            None if !name.ends_with(".weight") => {}
            _ => {
                return Err(format!(
                    "the tensor {} is of bytes, and lacks a scale for each row",
                    quoted(&name)
                ));
            }
        }
    }
    Ok(tensors)
}

fn broken_zip(error: impl ToString) -> Problem {
    let detail = shortened(&error.to_string()).replace(char::is_control, " ");
    format!("the file is cut short or damaged ({detail}); delete it and download it again")
}

/// Where a member's bytes lie in the file.
fn locate(
    zip: &mut ZipArchive<impl Read + Seek>,
    name: &str,
    length: u64,
) -> Result<Range<u64>, Problem> {
    let absent = || format!("it lacks the storage {}", quoted(name));
    let index = zip.index_for_name(name).ok_or_else(absent)?;
    let member = zip.by_index_raw(index).map_err(broken_zip)?;
    if member.compression() != CompressionMethod::Stored {
        return Err("it was compressed after PyTorch wrote it; use the original file".into());
    }
    let start = member.data_start().ok_or_else(absent)?;
    match start.saturating_add(member.size()) {
        end if end > length => Err(files::cut_short(length, end)),
        end => Ok(start..end),
    }
}

impl View<'_> {
    /// Its bytes, if they are in order and inside the storage.
    fn within(&self, storage: Range<u64>, element_bytes: usize) -> Option<Range<u64>> {
        let mut elements = 1usize;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if size > 1 && stride != elements {
                return None;
            }
            elements = elements.checked_mul(size)?;
        }
        let place = |at: usize| {
            storage
                .start
                .checked_add(at.checked_mul(element_bytes)? as u64)
        };
        let (start, end) = (
            place(self.offset)?,
            place(self.offset.checked_add(elements)?)?,
        );
        (elements > 0 && end <= storage.end && self.shape.len() == self.strides.len())
            .then_some(start..end)
    }
}

impl<'a> Pickle<'a> {
    fn view(&self, id: Id) -> Option<View<'a>> {
        let tensor = self
            .arguments(id, "_rebuild_parameter")
            .map_or(Some(&id), <[Id]>::first)?;
        let &[storage, offset, shape, strides, ..] =
            self.arguments(*tensor, "_rebuild_tensor_v2")?
        else {
            return None;
        };
        let Value::Outside(storage) = self.values[storage] else {
            return None;
        };
        let &[_, kind, key, ..] = self.items(storage)? else {
            return None;
        };
        let Value::Name(storage_type) = self.values[kind] else {
            return None;
        };
        Some(View {
            storage_type,
            storage: self.text(key)?,
            offset: self.size(offset)?,
            shape: self.sizes(shape)?,
            strides: self.sizes(strides)?,
        })
    }

    fn arguments(&self, id: Id, wanted: &str) -> Option<&[Id]> {
        match self.values[id] {
            Value::Call(function, arguments) if matches!(self.values[function], Value::Name(name) if name == wanted) => {
                self.items(arguments)
            }
            _ => None,
        }
    }

    fn items(&self, id: Id) -> Option<&[Id]> {
        match &self.values[id] {
            Value::Items(items) => Some(items),
            _ => None,
        }
    }

    fn text(&self, id: Id) -> Option<&'a str> {
        match self.values[id] {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    fn size(&self, id: Id) -> Option<usize> {
        match self.values[id] {
            Value::Integer(number) => number.try_into().ok(),
            _ => None,
        }
    }

    fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        let items = self
            .items(id)
            .filter(|items| items.len() <= MAX_DIMENSIONS)?;
        items.iter().map(|&item| self.size(item)).collect()
    }
}
