//! The product of twelve rows with a strip, for encoders, whose products always have many rows.
//!
//! The rows are first copied into blocks, so that each is at a fixed distance from the next. That
//! frees the registers for twice as many sums as [`dense`](super::dense) keeps.

use super::{
    dense::{Element, Strip},
    layout::PANEL,
    memory::Prefetch,
    simd::{Kernel, Simd},
};

/// The rows of a tile.
pub const ROWS: usize = 12;
const HALF: usize = ROWS / 2;

/// Sixteen columns of a tile's rows.
pub type Block = [[f32; PANEL]; ROWS];
pub const BLOCK_FLOATS: usize = ROWS * PANEL;

pub fn as_blocks(floats: &mut [f32]) -> &mut [Block] {
    floats.as_chunks_mut::<PANEL>().0.as_chunks_mut::<ROWS>().0
}

/// Fills `blocks` with `scale` times the first `columns` of up to [`ROWS`] rows, and then zeros.
#[inline(always)]
pub fn pack<'a, S: Simd>(
    s: S,
    mut rows: impl Iterator<Item = &'a [f32]>,
    columns: usize,
    scale: f32,
    blocks: &mut [Block],
) {
    for index in 0..ROWS {
        let row = rows.next().map_or(&[][..], |row| &row[..columns]);
        let (whole, rest) = row.as_chunks::<PANEL>();
        let (filled, unfilled) = blocks.split_at_mut(whole.len());
        for (block, values) in filled.iter_mut().zip(whole) {
            for at in (0..PANEL).step_by(S::LANES) {
                let scaled = s.mul(s.read(&values[at..]), s.splat(scale));
                s.write(&mut block[index][at..], scaled);
            }
        }
        for block in unfilled.iter_mut() {
            block[index] = [0.0; PANEL];
        }
        for (at, value) in rest.iter().enumerate() {
            unfilled[0][index][at] = value * scale;
        }
    }
}

/// Memory to ask for during some products, and how many lines of each run for each block.
pub struct Ahead {
    pub runs: [Prefetch; 2],
    pub pace: usize,
}

impl Ahead {
    pub const NOTHING: Self = Self {
        runs: [Prefetch::NOTHING; 2],
        pace: 0,
    };
}

/// Writes the first `rows` rows of `input × strip` to `sums`, which has a block for each panel.
/// Each sum is one chain of fused adds, whatever its row.
#[inline(always)]
pub fn multiply<S: Simd, E: Element>(
    s: S,
    input: &[Block],
    rows: usize,
    strip: &Strip<'_, E>,
    sums: &mut [Block],
    ahead: &mut Ahead,
) {
    let panels = sums.len();
    let last_unit = (strip.steps - 1) * strip.step_stride + (panels - 1) * strip.panel_stride;
    assert!(strip.steps > 0 && (1..=2).contains(&panels) && !E::PAIRED_INPUT);
    assert!(strip.bytes.len() >= last_unit + PANEL * E::UNIT_BYTES);
    assert!(input.len() * PANEL >= strip.steps * E::PER_UNIT);
    macro_rules! part {
        ($rows:expr, $vectors:expr, $row:expr, $panel:expr) => {
            s.run(Part::<E, { $rows }, $vectors> {
                input,
                strip,
                sums: &mut *sums,
                ahead: &mut *ahead,
                row: $row,
                panel: $panel,
            })
        };
    }
    if const { S::LANES < PANEL } {
        for panel in 0..panels {
            for row in (0..rows.min(ROWS)).step_by(HALF) {
                part!(HALF, 2, row, panel);
            }
        }
    } else if panels == 1 {
        part!(ROWS, 1, 0, 0);
    } else if rows <= HALF {
        part!(HALF, 2, 0, 0);
    } else {
        part!(ROWS, 2, 0, 0);
    }
}

/// As much of a checked product as the registers hold: `N` rows by `VECTORS` vectors.
struct Part<'a, 'b, E, const N: usize, const VECTORS: usize> {
    input: &'a [Block],
    strip: &'a Strip<'b, E>,
    sums: &'a mut [Block],
    ahead: &'a mut Ahead,
    row: usize,
    panel: usize,
}

impl<E: Element, const N: usize, const VECTORS: usize> Kernel for Part<'_, '_, E, N, VECTORS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn compute<S: Simd>(self, s: S) {
        let Strip {
            bytes,
            panel_stride,
            step_stride,
            steps,
            ..
        } = *self.strip;
        assert!(self.row + N <= ROWS);
        let mut units = [bytes.as_ptr(); VECTORS];
        for v in 0..VECTORS {
            let output = self.panel * PANEL + v * S::LANES;
            let offset = output / PANEL * panel_stride + output % PANEL * E::UNIT_BYTES;
            units[v] = units[v].wrapping_add(offset);
        }
        let mut totals = [[s.splat(0.0); VECTORS]; N];
        let (mut runs, pace) = (self.ahead.runs, self.ahead.pace);
        // Unrolled, unpacking `bf16` would push sums out of sixteen registers.
        let unrolls = const { S::LANES == PANEL || E::PER_UNIT == 1 };
        let (per_block, mut left) = (PANEL / E::PER_UNIT, steps);
        for block in &self.input[..steps.div_ceil(per_block)] {
            runs[0].advance(pace);
            runs[1].advance(pace);
            let mut column = block[self.row..].as_ptr().cast::<f32>();
            let mut count = left.min(per_block);
            left -= count;
            // SAFETY: `multiply` asserted that the strip has every step of these panels, and the
            // columns stay within the `N` rows of a block.
            unsafe {
                while unrolls && count >= 4 {
                    for _ in 0..4 {
                        step::<S, E, N, VECTORS>(s, &mut totals, &mut units, step_stride, column);
                        column = column.add(E::PER_UNIT);
                    }
                    count -= 4;
                }
                for _ in 0..count {
                    step::<S, E, N, VECTORS>(s, &mut totals, &mut units, step_stride, column);
                    column = column.add(E::PER_UNIT);
                }
            }
        }
        self.ahead.runs = runs;
        for v in 0..VECTORS {
            let output = self.panel * PANEL + v * S::LANES;
            let lines = &mut self.sums[output / PANEL][self.row..][..N];
            for r in 0..N {
                s.write(&mut lines[r][output % PANEL..], totals[r][v]);
            }
        }
    }
}

/// Adds one step along the depth, and moves `units` on to the next.
///
/// # Safety
/// Each of `units` can be read, and so can `column` in `N` rows of a block.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn step<S: Simd, E: Element, const N: usize, const VECTORS: usize>(
    s: S,
    totals: &mut [[S::F; VECTORS]; N],
    units: &mut [*const u8; VECTORS],
    stride: usize,
    column: *const f32,
) {
    for index in 0..E::PER_UNIT {
        let mut weights = [s.splat(0.0); VECTORS];
        for v in 0..VECTORS {
            // SAFETY: the caller's promise.
            weights[v] = unsafe { E::load(s, units[v], index) };
        }
        for r in 0..N {
            // SAFETY: the caller's promise.
            let x = s.splat(unsafe { *column.add(r * PANEL + index) });
            for v in 0..VECTORS {
                totals[r][v] = s.mul_add(x, weights[v], totals[r][v]);
            }
        }
    }
    for v in 0..VECTORS {
        units[v] = units[v].wrapping_add(stride);
    }
}
