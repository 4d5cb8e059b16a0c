//! Weights as a file stores them.

use candle_core::{Device, Error, Result, Tensor, quantized::QTensor};
use half::{bf16, f16};

use crate::{
    Format,
    block::{Block, Scheme},
};

/// Weights converted at a time, so that a large matrix is never whole in `f32`.
const CONVERSION_WEIGHTS: usize = 1 << 18;

/// Row-major weights, with one row for each output. A vector is one row.
#[derive(Clone)]
pub struct RawMatrix {
    format: Format,
    rows: usize,
    columns: usize,
    bytes: Vec<u8>,
}

impl RawMatrix {
    /// Fails unless `bytes` is exactly that many rows, of whole blocks, and not empty.
    pub fn new(format: Format, rows: usize, columns: usize, bytes: Vec<u8>) -> Result<Self> {
        let size = format
            .row_bytes(columns)
            .and_then(|row| row.checked_mul(rows));
        if bytes.is_empty() || size != Some(bytes.len()) {
            return Err(Error::Msg(format!(
                "{} bytes are not a {rows} by {columns} matrix of {format}",
                bytes.len()
            )));
        }
        Ok(Self {
            format,
            rows,
            columns,
            bytes,
        })
    }

    /// The type of its weights.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Every row, end to end.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Every weight, row by row.
    pub fn to_f32(&self) -> Vec<f32> {
        decode(self.format, &self.bytes)
    }

    /// The same weights, as nearly as `format` can hold them.
    pub fn quantize(&self, format: Format) -> Result<Self> {
        let (Some(dtype), Some(row_bytes)) = (format.in_candle(), format.row_bytes(self.columns))
        else {
            return Err(Error::Msg(format!(
                "rows of {} weights cannot be converted to {format}",
                self.columns
            )));
        };
        let rows_at_a_time = CONVERSION_WEIGHTS.div_ceil(self.columns);
        let mut bytes = Vec::with_capacity(self.rows * row_bytes);
        for rows in self.bytes.chunks(rows_at_a_time * self.row_bytes()) {
            let weights = Tensor::new(decode(self.format, rows), &Device::Cpu)?;
            bytes.extend_from_slice(&QTensor::quantize(&weights, dtype)?.data()?);
        }
        Self::new(format, self.rows, self.columns, bytes)
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.bytes.len() / self.rows
    }

    pub(crate) fn row(&self, index: usize) -> &[u8] {
        let size = self.row_bytes();
        &self.bytes[index * size..][..size]
    }
}

/// The weights in whole blocks of a file.
pub(crate) fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let halves = bytes.as_chunks().0.iter();
    match format {
        Format::F32 => bytes
            .as_chunks()
            .0
            .iter()
            .map(|&b| f32::from_le_bytes(b))
            .collect(),
        Format::F16 => halves.map(|&b| f16::from_le_bytes(b).to_f32()).collect(),
        Format::BF16 => halves.map(|&b| bf16::from_le_bytes(b).to_f32()).collect(),
        _ => {
            let blocks = bytes.chunks_exact(format.block_bytes());
            let mut weights = vec![0.0; blocks.len() * format.block_len()];
            let mut block = Block::new();
            for (bytes, out) in blocks.zip(weights.chunks_mut(format.block_len())) {
                block.read(format, bytes);
                block.weights(Scheme::of(format), out);
            }
            weights
        }
    }
}
