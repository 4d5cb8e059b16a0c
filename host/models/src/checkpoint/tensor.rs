//! A tensor's place in a file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sconce_kernels::{Format, RawMatrix};

use crate::error::{Error, InFile, Problem, quoted};
use crate::files;

/// Tensors by name.
pub(crate) type Tensors = BTreeMap<String, Tensor>;

/// A tensor that has not been read yet.
#[derive(Debug)]
pub(crate) struct Tensor {
    pub name: String,
    pub path: Arc<Path>,
    pub format: Format,
    /// Outermost first, so rows and then columns.
    pub shape: Vec<usize>,
    pub offset: u64,
    pub bytes: usize,
    /// With a scale for each row, its values are bytes, or pairs of nibbles, whatever its format.
    pub scales: Option<Box<Tensor>>,
}

impl Tensor {
    /// Works out the tensor's size from its shape.
    pub fn new(
        name: String,
        path: Arc<Path>,
        format: Format,
        shape: Vec<usize>,
        offset: u64,
    ) -> Result<Self, Problem> {
        let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
        let total = |row_bytes| {
            outer
                .iter()
                .try_fold(row_bytes, |bytes: usize, &size| bytes.checked_mul(size))
        };
        match format.row_bytes(columns).and_then(total) {
            Some(bytes) => Ok(Self {
                name,
                path,
                format,
                shape,
                offset,
                bytes,
                scales: None,
            }),
            None => Err(format!(
                "the file is damaged: the tensor {} has a shape that {format} cannot hold",
                quoted(&name)
            )),
        }
    }

    /// Adds the tensors of one file, once they are known to lie inside it and apart from each
    /// other. So reading them all can never take more memory than the file has bytes.
    pub fn add_all(
        mut found: Vec<Self>,
        file_length: u64,
        tensors: &mut Tensors,
    ) -> Result<(), Problem> {
        found.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
        let mut end = 0;
        for tensor in found {
            let name = tensor.name.clone();
            if tensor.offset < end {
                return Err(format!(
                    "the file is damaged: the tensor {} overlaps another",
                    quoted(&name)
                ));
            }
            end = tensor.offset.saturating_add(tensor.bytes as u64);
            if tensors.contains_key(&name) {
                return Err(format!("the model has two tensors named {}", quoted(&name)));
            }
            tensors.insert(name, tensor);
        }
        if end > file_length {
            Err(files::cut_short(file_length, end))
        } else {
            Ok(())
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (&self.path, self.offset, self.format) == (&other.path, other.offset, other.format)
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    pub fn check_shape(&self, rows: usize, columns: usize) -> Result<(), Error> {
        if self.shape == [rows, columns] || (rows == 1 && self.shape == [columns]) {
            return Ok(());
        }
        let problem = format!(
            "the tensor {} has the shape {:?}, but the model's configuration calls for [{rows}, \
             {columns}]",
            quoted(&self.name),
            self.shape
        );
        Err(Error::file(&self.path, problem))
    }

    pub fn read(&self, rows: usize, columns: usize) -> Result<RawMatrix, Error> {
        self.check_shape(rows, columns)?;
        let bytes = self.read_bytes(std::slice::from_ref(&(0..self.bytes)))?;
        RawMatrix::new(self.format, rows, columns, bytes).in_file(&self.path)
    }

    /// Reads through a handle of its own, so that threads can read side by side. A mapping would
    /// count twice in memory while weights are repacked, and would crash if the file shrank.
    pub(super) fn read_bytes(&self, ranges: &[Range<usize>]) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; ranges.iter().map(Range::len).sum()];
        let mut file = File::open(&self.path).in_file(&self.path)?;
        let mut filled = 0;
        for range in ranges {
            file.seek(SeekFrom::Start(self.offset + range.start as u64))
                .and_then(|_| file.read_exact(&mut bytes[filled..][..range.len()]))
                .in_file(&self.path)?;
            filled += range.len();
        }
        Ok(bytes)
    }
}
