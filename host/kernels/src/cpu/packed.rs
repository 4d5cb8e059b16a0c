//! Weights, rearranged at load into the order in which the kernels read them.

use candle_core::Result;

use super::{
    Cpu,
    arena::Region,
    layout::{Layout, PANEL, Quantized, with_quantized},
};
use crate::{Format, Gate, RawMatrix, block::Block, matrix::decode};

/// The rows that are computed together: two panels, one after the other.
pub const STRIP: usize = 2 * PANEL;

/// A matrix in strips, with rows of zeros to fill the last.
pub struct Packed {
    pub(super) format: Format,
    pub(super) columns: usize,
    /// With this, each strip is a panel of gates and a panel of the values that they gate.
    pub(super) gate: Option<Gate>,
    outputs: usize,
    panel_bytes: usize,
    memory: Region,
}

impl Packed {
    /// Whether there is a layout for this matrix. `bf16` is kept in pairs of columns.
    pub fn fits(matrix: &RawMatrix) -> bool {
        matrix.format() != Format::BF16 || matrix.columns().is_multiple_of(2)
    }

    /// Stacks matrices of one format and width.
    pub fn stacked(cpu: &Cpu, parts: &[RawMatrix]) -> Result<Self> {
        let rows = parts
            .iter()
            .flat_map(|part| (0..part.rows()).map(|row| Some(part.row(row))));
        let rows: Vec<_> = rows.collect();
        Self::new(cpu, &parts[0], &rows, rows.len(), None)
    }

    /// Interleaves two matrices of one format and shape, for `kind(gate × x) × (up × x)`.
    pub fn gated(cpu: &Cpu, kind: Gate, gate: &RawMatrix, up: &RawMatrix) -> Result<Self> {
        let rows = (0..gate.rows().div_ceil(PANEL) * STRIP).map(|index| {
            let matrix = if index % STRIP < PANEL { gate } else { up };
            let row = index / STRIP * PANEL + index % PANEL;
            (row < matrix.rows()).then(|| matrix.row(row))
        });
        Self::new(
            cpu,
            gate,
            &rows.collect::<Vec<_>>(),
            gate.rows(),
            Some(kind),
        )
    }

    fn new(
        cpu: &Cpu,
        like: &RawMatrix,
        rows: &[Option<&[u8]>],
        outputs: usize,
        gate: Option<Gate>,
    ) -> Result<Self> {
        assert!(Self::fits(like));
        let (format, columns) = (like.format(), like.columns());
        let panel_bytes = match format.is_quantized() {
            true => columns / format.block_len() * Layout::of(format).block_bytes,
            false => PANEL * like.row_bytes(),
        };
        let mut memory = cpu
            .weights
            .zeroed(rows.len().div_ceil(STRIP) * 2 * panel_bytes)?;
        cpu.pool.chunks(&mut memory, panel_bytes, |panel, out| {
            for (row, bytes) in rows.iter().skip(panel * PANEL).take(PANEL).enumerate() {
                let Some(bytes) = bytes else { continue };
                match format {
                    Format::F16 => put_floats::<2>(bytes, row, out),
                    Format::F32 | Format::BF16 => put_floats::<4>(bytes, row, out),
                    _ => with_quantized!(format, Q => put_blocks::<Q>(bytes, row, out)),
                }
            }
        });
        Ok(Self {
            format,
            columns,
            gate,
            outputs,
            panel_bytes,
            memory,
        })
    }

    /// The width of a product with this matrix.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The weights of one row of a stacked matrix.
    pub fn row(&self, index: usize) -> Vec<f32> {
        let panel = &self.memory[index / PANEL * self.panel_bytes..][..self.panel_bytes];
        let row = index % PANEL;
        if !self.format.is_quantized() {
            let unit = if self.format == Format::F16 { 2 } else { 4 };
            let units = panel.chunks(unit).skip(row).step_by(PANEL);
            return decode(self.format, &units.flatten().copied().collect::<Vec<_>>());
        }
        let layout = Layout::of(self.format);
        let mut weights = vec![0.0; self.columns];
        let mut block = Block::new();
        let outs = weights.chunks_mut(self.format.block_len());
        for (bytes, out) in panel.chunks(layout.block_bytes).zip(outs) {
            layout.get(bytes, row, &mut block);
            block.weights(layout.scheme, out);
        }
        weights
    }

    pub(super) fn strips(&self) -> usize {
        self.memory.len() / (2 * self.panel_bytes)
    }

    pub(super) fn strip(&self, index: usize) -> &[u8] {
        &self.memory[index * 2 * self.panel_bytes..][..2 * self.panel_bytes]
    }
}

/// A panel of floats has `UNIT` bytes of each row in turn.
fn put_floats<const UNIT: usize>(bytes: &[u8], row: usize, panel: &mut [u8]) {
    let lines = panel.as_chunks_mut::<UNIT>().0.as_chunks_mut::<PANEL>().0;
    for (line, unit) in lines.iter_mut().zip(bytes.as_chunks::<UNIT>().0) {
        line[row] = *unit;
    }
}

fn put_blocks<Q: Quantized>(bytes: &[u8], row: usize, panel: &mut [u8]) {
    let mut block = Block::new();
    let outs = panel.chunks_exact_mut(Q::LAYOUT.block_bytes);
    for (bytes, out) in bytes.chunks_exact(Q::FORMAT.block_bytes()).zip(outs) {
        block.read(Q::FORMAT, bytes);
        Q::LAYOUT.put(&block, row % PANEL, out);
    }
}
