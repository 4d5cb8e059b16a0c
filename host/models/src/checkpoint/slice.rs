//! Some rows of a tensor, which may hold several weights.

use std::ops::Range;
use std::sync::Arc;

use half::f16;
use sconce_kernels::{Format, RawMatrix};

use super::Tensor;
use crate::error::{Error, InFile, quoted};

/// The weights that share a scale in Q4_0 and Q8_0.
const BLOCK: usize = 32;

#[derive(Clone)]
pub(super) struct Slice {
    pub tensor: Arc<Tensor>,
    /// What reading it gives.
    pub format: Format,
    columns: usize,
    /// The length of a row in the file.
    row_bytes: usize,
    rows: Vec<Range<usize>>,
}

impl Slice {
    /// All of a tensor that has this shape. The values of a vector are each a row.
    pub fn whole(tensor: Tensor, shape: &[usize]) -> Result<Self, Error> {
        let (rows, columns) = match *shape {
            [ref outer @ .., columns] if !outer.is_empty() => (outer.iter().product(), columns),
            _ => (shape.iter().product(), 1),
        };
        let has_nibbles = tensor.scales.is_some()
            && matches!(tensor.shape[..], [found, bytes] if found == rows && bytes.checked_mul(2) == Some(columns));
        let format = if has_nibbles {
            Format::Q4_0
        } else {
            tensor.format
        };
        let problem = if !has_nibbles && tensor.shape != shape {
            format!(
                "has the shape {:?}, but the model's configuration calls for {shape:?}",
                tensor.shape
            )
        } else if format.row_bytes(columns).is_none() {
            format!("has rows of {columns}, which {format} cannot hold")
        } else {
            return Ok(Self {
                format,
                columns,
                row_bytes: tensor.bytes / rows,
                rows: Vec::from_iter(std::iter::once(0..rows)),
                tensor: Arc::new(tensor),
            });
        };
        Err(Error::file(
            &tensor.path,
            format!("the tensor {} {problem}", quoted(&tensor.name)),
        ))
    }

    /// These rows of the tensor, which has them.
    pub fn with_rows(&self, rows: impl IntoIterator<Item = Range<usize>>) -> Self {
        Self {
            rows: rows.into_iter().collect(),
            ..self.clone()
        }
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn elements(&self) -> usize {
        self.rows.iter().map(Range::len).sum::<usize>() * self.columns
    }

    pub fn read(&self) -> Result<RawMatrix, Error> {
        let ranges = self
            .rows
            .iter()
            .map(|rows| rows.start * self.row_bytes..rows.end * self.row_bytes);
        let mut bytes = self.tensor.read_bytes(&ranges.collect::<Vec<_>>())?;
        if let Some(scales) = &self.tensor.scales {
            let scales = scales.read(1, self.tensor.shape[0])?.to_f32();
            let scales = self.rows.iter().flat_map(|rows| &scales[rows.clone()]);
            bytes = self.to_blocks(&bytes, scales);
        }
        let rows = self.elements() / self.columns;
        RawMatrix::new(self.format, rows, self.columns, bytes).in_file(&self.tensor.path)
    }

    /// ChatGLM's rows of signed bytes, or of signed nibbles with the high one first, have one scale
    /// each. Q8_0 and Q4_0 hold them exactly, with that scale in every block.
    fn to_blocks<'a>(&self, bytes: &[u8], scales: impl Iterator<Item = &'a f32>) -> Vec<u8> {
        let mut blocks = Vec::with_capacity(self.elements() / BLOCK * self.format.block_bytes());
        for (row, &scale) in bytes.chunks_exact(self.row_bytes).zip(scales) {
            let scale = f16::from_f32(scale).to_le_bytes();
            for block in row.chunks_exact(self.format.block_bytes() - scale.len()) {
                blocks.extend(scale);
                if self.format == Format::Q8_0 {
                    blocks.extend_from_slice(block);
                    continue;
                }
                // Q4_0 adds 8 to each, and has the first half of a block in the low nibbles.
                let code = |at: usize| ((block[at / 2] >> (4 - at % 2 * 4)) & 15) ^ 8;
                blocks.extend((0..BLOCK / 2).map(|at| code(at) | (code(at + BLOCK / 2) << 4)));
            }
        }
        blocks
    }
}
