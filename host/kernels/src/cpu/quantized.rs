//! The product of 8-bit activations with one strip of quantized weights.
//!
//! Each output is a chain over the groups of its row: an exact integer dot product, two scales,
//! and one fused add. The shape of a tile changes which outputs are computed together, never the
//! arithmetic of one.

use std::marker::PhantomData;

use super::{
    activations::{Slice, run_len},
    layout::{LINE, Layout, PANEL, Quantized, SLICE, byte_mask},
    memory::{Prefetch, prefetch_line},
    packed::STRIP,
    simd::{Kernel, Simd},
};
use crate::block::IQ4_CODES;

/// The rows of a full tile.
pub const TILE_ROWS: usize = 4;
/// From this many rows, widening narrow codes once is cheaper than doing it in each tile.
const WIDEN_FROM_ROWS: usize = 2 * TILE_ROWS;
const READ_AHEAD_BYTES: usize = 1024;
/// A widened slice: eight lines of whole bytes, then a line of scales and one of minimums for each
/// of up to two groups.
const WIDE_SLICE: usize = 12 * LINE;

/// The floats of scratch memory that a strip of this many columns needs.
pub fn scratch_len(columns: usize) -> usize {
    2 * (columns / SLICE) * WIDE_SLICE / 4
}

/// Repeats a block for each constant value, since the compiler will not unroll loops this large.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {$({ let $name: usize = $value; $body })*};
}

/// Multiplies every row of `input` by a strip, into that row of `out`.
pub struct Product<'a, Q> {
    pub strip: &'a [u8],
    pub input: &'a [Slice],
    pub out: &'a mut [[f32; STRIP]],
    pub scratch: &'a mut [f32],
    pub prefetch: Prefetch,
    /// For each panel, a line for each row.
    pub outputs: [Prefetch; 2],
    pub format: PhantomData<Q>,
}

impl<Q: Quantized> Kernel for Product<'_, Q> {
    #[inline(always)]
    fn compute<S: Simd>(mut self, s: S) {
        let rows = self.out.len();
        let slices = self.input.len() / rows;
        let panel_bytes = slices / Q::LAYOUT.slices * Q::LAYOUT.block_bytes;
        assert!(slices.is_multiple_of(Q::LAYOUT.slices) && self.strip.len() == 2 * panel_bytes);

        // With few rows, memory is the limit, and reading both panels at once gets more of it.
        let panels = if S::LANES == PANEL || rows <= 2 { 2 } else { 1 };
        let tiles = rows.div_ceil(TILE_ROWS) * (2 / panels);
        let pace = if rows <= 2 {
            0
        } else {
            self.prefetch.pace(tiles * slices)
        };
        let widens = const { Q::LAYOUT.scheme.bits < 8 } && rows >= WIDEN_FROM_ROWS;

        for panel in (0..2).step_by(panels) {
            let stored = &self.strip[panel * panel_bytes..][..panels * panel_bytes];
            let wide = &mut bytemuck::cast_slice_mut(self.scratch)[..panels * slices * WIDE_SLICE];
            if widens {
                widen::<S, Q>(s, stored, wide);
            }
            let inputs = self.input.chunks(TILE_ROWS * slices);
            for (input, out) in inputs.zip(self.out.chunks_mut(TILE_ROWS)) {
                let count = out.len();
                for outputs in &mut self.outputs[panel..panel + panels] {
                    outputs.advance(count);
                }
                let wide = (widens && count == TILE_ROWS).then_some(&*wide);
                let prefetch = &mut self.prefetch;
                let operands = Operands {
                    weights: wide.unwrap_or(stored),
                    input,
                    out,
                    panel,
                    prefetch,
                    pace,
                };
                match count {
                    _ if const { Q::LAYOUT.scheme.bits < 8 } && wide.is_some() => {
                        s.run(Tile::<Q, true, TILE_ROWS, 2>(operands, PhantomData));
                    }
                    1 if const { S::LANES < PANEL } && panels == 2 => operands.run::<S, Q, 1, 4>(s),
                    2 if const { S::LANES < PANEL } && panels == 2 => operands.run::<S, Q, 2, 4>(s),
                    1 => operands.run::<S, Q, 1, 2>(s),
                    2 => operands.run::<S, Q, 2, 2>(s),
                    3 => operands.run::<S, Q, 3, 2>(s),
                    _ => operands.run::<S, Q, TILE_ROWS, 2>(s),
                }
            }
        }
    }
}

struct Operands<'a> {
    /// The tile's panels.
    weights: &'a [u8],
    input: &'a [Slice],
    out: &'a mut [[f32; STRIP]],
    /// Which panel of the strip is the tile's first.
    panel: usize,
    prefetch: &'a mut Prefetch,
    pace: usize,
}

impl Operands<'_> {
    #[inline(always)]
    fn run<S: Simd, Q: Quantized, const ROWS: usize, const VECTORS: usize>(self, s: S) {
        s.run(Tile::<Q, false, ROWS, VECTORS>(self, PhantomData));
    }
}

/// `ROWS` rows by `VECTORS` vectors of outputs, kept in registers.
struct Tile<'a, Q, const WIDE: bool, const ROWS: usize, const VECTORS: usize>(
    Operands<'a>,
    PhantomData<Q>,
);

impl<Q: Quantized, const WIDE: bool, const ROWS: usize, const VECTORS: usize> Kernel
    for Tile<'_, Q, WIDE, ROWS, VECTORS>
{
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn compute<S: Simd>(self, s: S) {
        let Operands {
            weights,
            input,
            out,
            panel,
            prefetch,
            pace,
        } = self.0;
        let Layout { scheme, .. } = Q::LAYOUT;
        let steps_per_group = scheme.group / 4;
        let steps_per_run = const { run_len::<S>(Q::LAYOUT.scheme) / 4 };

        let slices = input.len() / ROWS;
        let panel_bytes = Cursor::<Q, WIDE>::offset(slices);
        assert!(weights.len() * PANEL == panel_bytes * VECTORS * S::LANES);
        let rows: [_; ROWS] = std::array::from_fn(|r| input[r * slices..].as_ptr());
        let mut ahead = *prefetch;
        let mut totals = Totals::<S, ROWS, VECTORS>([[s.splat(0.0); VECTORS]; ROWS]);
        for slice in 0..slices {
            ahead.advance(pace);
            if const { ROWS <= 2 && VECTORS * S::LANES == STRIP && Q::LAYOUT.scheme.bits < 8 } {
                read_ahead::<Q>(weights, slice);
            }
            let mut cursors = [Cursor::<Q, WIDE>::new(weights.as_ptr(), slice, 0); VECTORS];
            for v in 0..VECTORS {
                let start = weights
                    .as_ptr()
                    .wrapping_add(v * S::LANES / PANEL * panel_bytes);
                cursors[v] = Cursor::new(start, slice, v * S::LANES % PANEL);
            }
            let mut sums = [[s.splat_word(0); VECTORS]; ROWS];
            let mut wide_sums = sums;
            // SAFETY: the cursors are within the panels by the assertion, and `input` has `ROWS`
            // rows of `slices`.
            unsafe {
                unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let mut codes = [s.splat_word(0); VECTORS];
                    for v in 0..VECTORS {
                        codes[v] = cursors[v].codes(s, step);
                    }
                    for r in 0..ROWS {
                        let x = &*rows[r].add(slice);
                        if step.is_multiple_of(steps_per_run) {
                            let start = if scheme.has_min { 0 } else { x.terms[step / steps_per_run] };
                            sums[r] = [s.splat_word(start); VECTORS];
                        }
                        let four = s.splat_word(x.codes[step]);
                        for v in 0..VECTORS {
                            sums[r][v] = s.dot_bytes(sums[r][v], codes[v], four);
                        }
                    }
                    for r in 0..if (step + 1).is_multiple_of(steps_per_run) { ROWS } else { 0 } {
                        for v in 0..VECTORS {
                            wide_sums[r][v] = match step % steps_per_group < steps_per_run {
                                true => s.widen(sums[r][v]),
                                false => s.add_words(wide_sums[r][v], s.widen(sums[r][v])),
                            };
                        }
                    }
                    if (step + 1).is_multiple_of(steps_per_group) {
                        let group = step / steps_per_group;
                        let mut dots = [[s.splat(0.0); VECTORS]; ROWS];
                        for r in 0..ROWS {
                            for v in 0..VECTORS {
                                dots[r][v] = s.in_order(s.to_float(wide_sums[r][v]));
                            }
                        }
                        let mut scales = [(s.splat(0.0), s.splat(0.0)); VECTORS];
                        for v in 0..VECTORS {
                            scales[v] = cursors[v].scales(s, group);
                        }
                        for r in 0..ROWS {
                            let x = &*rows[r].add(slice);
                            for v in 0..VECTORS {
                                let (scale, min) = scales[v];
                                let mut total = totals.get(r, v);
                                if scheme.has_min {
                                    let sum = s.bits_as_float(s.splat_word(x.terms[group]));
                                    total = s.mul_add(min, sum, total);
                                }
                                let scale = s.mul(scale, s.splat(x.scale));
                                totals.set(r, v, s.mul_add(dots[r][v], scale, total));
                            }
                        }
                    }
                });
            }
        }
        *prefetch = ahead;
        for r in 0..ROWS {
            for v in 0..VECTORS {
                s.write(
                    &mut out[r][panel * PANEL + v * S::LANES..],
                    totals.get(r, v),
                );
            }
        }
    }
}

/// Asks for both panels of a strip a little ahead of `slice`, and then for those of the next strip.
/// Unpacking narrow codes leaves the processor too few loads in flight to do that by itself.
#[inline(always)]
fn read_ahead<Q: Quantized>(strip: &[u8], slice: usize) {
    let (panel_bytes, slice_bytes) = (strip.len() / 2, Q::LAYOUT.block_bytes / Q::LAYOUT.slices);
    let at = slice * slice_bytes + READ_AHEAD_BYTES;
    let at = if at < panel_bytes {
        at
    } else {
        at + panel_bytes
    };
    for start in [at, at + panel_bytes] {
        for line in 0..slice_bytes.div_ceil(LINE) {
            prefetch_line(strip.as_ptr().wrapping_add(start + line * LINE));
        }
    }
}

/// A tile's outputs so far. Where the sums fill the registers they stay in memory, aligned; left to
/// itself, the compiler copies them about and lets them straddle cache lines.
struct Totals<S: Simd, const ROWS: usize, const VECTORS: usize>([[S::F; VECTORS]; ROWS]);

impl<S: Simd, const ROWS: usize, const VECTORS: usize> Totals<S, ROWS, VECTORS> {
    const IN_MEMORY: bool = S::LANES < PANEL && ROWS * VECTORS > 4;

    #[inline(always)]
    fn get(&self, row: usize, vector: usize) -> S::F {
        let total = &self.0[row][vector];
        match Self::IN_MEMORY {
            // SAFETY: it is a reference.
            true => unsafe { std::ptr::read_volatile(total) },
            false => *total,
        }
    }

    #[inline(always)]
    fn set(&mut self, row: usize, vector: usize, value: S::F) {
        let total = &mut self.0[row][vector];
        match Self::IN_MEMORY {
            // SAFETY: it is a reference.
            true => unsafe { std::ptr::write_volatile(total, value) },
            false => *total = value,
        }
    }
}

/// Rewrites whole panels with a byte for each code and a float for each scale.
#[inline(always)]
fn widen<S: Simd, Q: Quantized>(s: S, stored: &[u8], wide: &mut [u8]) {
    let slices = wide.as_chunks_mut::<WIDE_SLICE>().0;
    assert!(Cursor::<Q, false>::offset(slices.len()) == stored.len());
    for (slice, out) in slices.iter_mut().enumerate() {
        for row in (0..PANEL).step_by(S::LANES) {
            let cursor = Cursor::<Q, false>::new(stored.as_ptr(), slice, row);
            // SAFETY: the cursor is within `stored` by the assertion, and the stores are within
            // the twelve lines of `out`.
            unsafe {
                let out = out.as_mut_ptr().add(4 * row);
                unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                    s.store_words(out.add(step * LINE).cast(), cursor.codes(s, step));
                });
                for group in 0..Q::LAYOUT.groups_per_slice() {
                    let (scale, min) = cursor.scales(s, group);
                    s.store(out.add((8 + 2 * group) * LINE).cast(), scale);
                    if Q::LAYOUT.scheme.has_min {
                        s.store(out.add((9 + 2 * group) * LINE).cast(), min);
                    }
                }
            }
        }
    }
}

/// One vector of rows, in one slice of a stored or a widened panel.
struct Cursor<Q, const WIDE: bool> {
    block: *const u8,
    /// The slice's index in its block.
    slice: usize,
    row: usize,
    format: PhantomData<Q>,
}

impl<Q, const WIDE: bool> Copy for Cursor<Q, WIDE> {}

impl<Q, const WIDE: bool> Clone for Cursor<Q, WIDE> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q: Quantized, const WIDE: bool> Cursor<Q, WIDE> {
    /// The offset in a panel of the block that holds a slice.
    #[inline(always)]
    fn offset(slice: usize) -> usize {
        if WIDE {
            slice * WIDE_SLICE
        } else {
            slice / Q::LAYOUT.slices * Q::LAYOUT.block_bytes
        }
    }

    #[inline(always)]
    fn new(panel: *const u8, slice: usize, row: usize) -> Self {
        let block = panel.wrapping_add(Self::offset(slice));
        Self {
            block,
            slice: slice % Q::LAYOUT.slices,
            row,
            format: PhantomData,
        }
    }

    /// Four codes of each row, as unsigned bytes.
    ///
    /// # Safety
    /// The cursor is within a panel, and `step` is below 8.
    #[inline(always)]
    unsafe fn codes<S: Simd>(self, s: S, step: usize) -> S::I {
        let layout = Q::LAYOUT;
        // SAFETY: the layout's offsets are within the block.
        unsafe {
            if WIDE {
                return s.load_words(self.block.add(step * LINE + 4 * self.row).cast());
            }
            let lines = self.block.add(layout.slice_at(self.slice) + 4 * self.row);
            let (line, shift) = layout.low_field(step);
            let low = s.shift_right(s.load_words(lines.add(line * LINE).cast()), shift);
            let low = s.and(low, s.splat_word(byte_mask(layout.low_bits) as i32));
            if layout.high_bits == 0 {
                return if layout.scheme.indexed {
                    s.look_up(&IQ4_CODES, low)
                } else {
                    low
                };
            }
            let (line, shift) = layout.high_field(step);
            let high = s.load_words(lines.add(line * LINE).cast());
            let high = match shift > layout.low_bits {
                true => s.shift_right(high, shift - layout.low_bits),
                false => s.shift_left(high, layout.low_bits - shift),
            };
            let mask = byte_mask(layout.high_bits) << layout.low_bits;
            s.or(low, s.and(high, s.splat_word(mask as i32)))
        }
    }

    /// The scale of each row in a group of the slice, and its minimum if the format has one.
    ///
    /// # Safety
    /// The cursor is within a panel, and the slice has that group.
    #[inline(always)]
    unsafe fn scales<S: Simd>(self, s: S, group: usize) -> (S::F, S::F) {
        let layout = Q::LAYOUT;
        // SAFETY: the layout's offsets are within the block.
        unsafe {
            if WIDE {
                let line = self.block.add((8 + 2 * group) * LINE + 4 * self.row);
                return (s.load(line.cast()), s.load(line.add(LINE).cast()));
            }
            let halves = self.block.add(2 * self.row);
            let scale = s.load_f16(halves.cast());
            let min = s.load_f16(halves.add(layout.mins_at).cast());
            if layout.slices == 1 {
                return (scale, min);
            }
            let group = self.slice * layout.groups_per_slice() + group;
            let bytes = self.block.add(group * PANEL + self.row);
            let mut group_scale = s.load_i8(bytes.add(layout.group_scales_at).cast());
            let mut group_min = s.load_i8(bytes.add(layout.group_mins_at).cast());
            if layout.nibble_scales {
                group_min = s.and(s.shift_right(group_scale, 4), s.splat_word(15));
                group_scale = s.and(group_scale, s.splat_word(15));
            }
            (
                s.mul(scale, s.to_float(group_scale)),
                s.mul(min, s.to_float(group_min)),
            )
        }
    }
}
