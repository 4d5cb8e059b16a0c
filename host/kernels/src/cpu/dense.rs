//! The product of rows of floats with a strip of floats. It serves weights and attention alike.
//!
//! Each output is one chain of fused adds along the depth, whatever tile it falls in.

use std::marker::PhantomData;

use super::{
    layout::PANEL,
    memory::Prefetch,
    packed::STRIP,
    simd::{Kernel, Simd},
};

/// The rows of a full tile.
pub const TILE_ROWS: usize = 6;
/// Steps between two requests to prefetch.
const STEPS_PER_PREFETCH: usize = 8;

/// A type of float in a strip. A step along the depth takes one unit for each output.
pub trait Element {
    const UNIT_BYTES: usize;
    /// The floats in a unit.
    const PER_UNIT: usize = 1;
    /// Whether the input is pairs of `bf16` too, for [`Simd::dot_bf16`].
    const PAIRED_INPUT: bool = false;

    /// One float of each of `LANES` units.
    ///
    /// # Safety
    /// That many units can be read.
    unsafe fn load<S: Simd>(s: S, units: *const u8, index: usize) -> S::F;
}

pub struct F32;
pub struct F16;
pub struct Bf16<const PAIRED_INPUT: bool>;

impl Element for F32 {
    const UNIT_BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, units: *const u8, _: usize) -> S::F {
        // SAFETY: the caller's promise.
        unsafe { s.load(units.cast()) }
    }
}

impl Element for F16 {
    const UNIT_BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, units: *const u8, _: usize) -> S::F {
        // SAFETY: the caller's promise.
        unsafe { s.load_f16(units.cast()) }
    }
}

impl<const PAIRED_INPUT: bool> Element for Bf16<PAIRED_INPUT> {
    const UNIT_BYTES: usize = 4;
    const PER_UNIT: usize = 2;
    const PAIRED_INPUT: bool = PAIRED_INPUT;

    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, units: *const u8, index: usize) -> S::F {
        // SAFETY: the caller's promise.
        let pairs = unsafe { s.load_words(units.cast()) };
        s.bits_as_float(match index {
            0 => s.shift_left(pairs, 16),
            _ => s.and(pairs, s.splat_word(-1 << 16)),
        })
    }
}

/// [`STRIP`] outputs by `steps` units, somewhere in memory.
pub struct Strip<'a, E> {
    pub bytes: &'a [u8],
    /// From a unit of the first panel to its like in the second.
    pub panel_stride: usize,
    /// From a unit to the next along the depth.
    pub step_stride: usize,
    pub steps: usize,
    pub element: PhantomData<E>,
}

/// Multiplies `rows` rows of `input` by a strip, into the start of each row of `out`.
pub struct Product<'a, E> {
    pub strip: Strip<'a, E>,
    pub rows: usize,
    pub input: &'a [f32],
    pub input_stride: usize,
    pub out: &'a mut [f32],
    pub out_stride: usize,
    /// Whether to go on from what `out` holds.
    pub resumes: bool,
    pub prefetch: Prefetch,
}

impl<E: Element> Kernel for Product<'_, E> {
    const DOTS_BF16: bool = E::PAIRED_INPUT;

    #[inline(always)]
    fn compute<S: Simd>(mut self, s: S) {
        let Strip {
            bytes,
            panel_stride,
            step_stride,
            steps,
            ..
        } = self.strip;
        let depth = if E::PAIRED_INPUT {
            steps
        } else {
            steps * E::PER_UNIT
        };
        assert!(self.rows > 0 && steps > 0);
        assert!(bytes.len() >= (steps - 1) * step_stride + panel_stride + PANEL * E::UNIT_BYTES);
        assert!(self.input.len() >= (self.rows - 1) * self.input_stride + depth);
        assert!(self.out.len() >= (self.rows - 1) * self.out_stride + STRIP);

        // Eight lanes leave registers for a whole strip only up to three rows.
        let panels = if S::LANES == PANEL || self.rows <= 3 {
            2
        } else {
            1
        };
        let tiles = self.rows.div_ceil(TILE_ROWS) * (2 / panels);
        let pace = self
            .prefetch
            .pace(tiles * steps.div_ceil(STEPS_PER_PREFETCH));
        for row in (0..self.rows).step_by(TILE_ROWS) {
            for panel in (0..2).step_by(panels) {
                let count = self.rows - row;
                let place = Place {
                    product: &mut self,
                    row,
                    panel,
                    pace,
                };
                match count {
                    1 if const { S::LANES < PANEL } && panels == 2 => s.run(Tile::<E, 1, 4>(place)),
                    2 if const { S::LANES < PANEL } && panels == 2 => s.run(Tile::<E, 2, 4>(place)),
                    3 if const { S::LANES < PANEL } && panels == 2 => s.run(Tile::<E, 3, 4>(place)),
                    1 => s.run(Tile::<E, 1, 2>(place)),
                    2 => s.run(Tile::<E, 2, 2>(place)),
                    3 => s.run(Tile::<E, 3, 2>(place)),
                    4 => s.run(Tile::<E, 4, 2>(place)),
                    5 => s.run(Tile::<E, 5, 2>(place)),
                    _ => s.run(Tile::<E, TILE_ROWS, 2>(place)),
                }
            }
        }
    }
}

/// The first row and panel of a tile in a checked product.
struct Place<'a, 'b, E> {
    product: &'a mut Product<'b, E>,
    row: usize,
    panel: usize,
    pace: usize,
}

/// `ROWS` rows by `VECTORS` vectors of outputs, kept in registers.
struct Tile<'a, 'b, E, const ROWS: usize, const VECTORS: usize>(Place<'a, 'b, E>);

impl<E: Element, const ROWS: usize, const VECTORS: usize> Kernel
    for Tile<'_, '_, E, ROWS, VECTORS>
{
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn compute<S: Simd>(self, s: S) {
        let Place {
            product,
            row,
            panel,
            pace,
        } = self.0;
        let Strip {
            bytes,
            panel_stride,
            step_stride,
            steps,
            ..
        } = product.strip;
        let (input_stride, out_stride) = (product.input_stride, product.out_stride);
        let mut prefetch = product.prefetch;
        // SAFETY: the product asserted that its slices hold every row and step, and this tile is
        // within those rows and the two panels.
        unsafe {
            let input = product.input.as_ptr().add(row * input_stride);
            let out = product
                .out
                .as_mut_ptr()
                .add(row * out_stride + panel * PANEL);
            let mut units = [bytes.as_ptr(); VECTORS];
            let mut totals = [[s.splat(0.0); VECTORS]; ROWS];
            for v in 0..VECTORS {
                let output = panel * PANEL + v * S::LANES;
                units[v] = units[v].add(
                    (panel + v * S::LANES / PANEL) * panel_stride + output % PANEL * E::UNIT_BYTES,
                );
                for r in 0..if product.resumes { ROWS } else { 0 } {
                    totals[r][v] = s.load(out.add(r * out_stride + v * S::LANES));
                }
            }
            let mut step = 0;
            while step < steps {
                prefetch.advance(pace);
                if step + STEPS_PER_PREFETCH <= steps {
                    for step in step..step + STEPS_PER_PREFETCH {
                        add_step::<S, E, ROWS, VECTORS>(
                            s,
                            &mut totals,
                            units,
                            step * step_stride,
                            input,
                            input_stride,
                            step,
                        );
                    }
                } else {
                    for step in step..steps {
                        add_step::<S, E, ROWS, VECTORS>(
                            s,
                            &mut totals,
                            units,
                            step * step_stride,
                            input,
                            input_stride,
                            step,
                        );
                    }
                }
                step += STEPS_PER_PREFETCH;
            }
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    s.store(out.add(r * out_stride + v * S::LANES), totals[r][v]);
                }
            }
        }
        product.prefetch = prefetch;
    }
}

/// # Safety
/// Each of `units` can be read at `offset`, and each row of `input` at `step`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn add_step<S: Simd, E: Element, const ROWS: usize, const VECTORS: usize>(
    s: S,
    totals: &mut [[S::F; VECTORS]; ROWS],
    units: [*const u8; VECTORS],
    offset: usize,
    input: *const f32,
    input_stride: usize,
    step: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if const { E::PAIRED_INPUT && S::HAS_BF16_DOT } {
            for v in 0..VECTORS {
                let weights = s.load_words(units[v].add(offset).cast());
                for r in 0..ROWS {
                    let pair = s.splat_word(*input.add(r * input_stride + step).cast());
                    totals[r][v] = s.dot_bf16(totals[r][v], weights, pair);
                }
            }
            return;
        }
        assert!(!E::PAIRED_INPUT);
        for index in 0..E::PER_UNIT {
            let column = input.add(step * E::PER_UNIT + index);
            // Whichever side has fewer vectors stays in registers.
            if ROWS < VECTORS {
                for v in 0..VECTORS {
                    let weights = E::load(s, units[v].add(offset), index);
                    for r in 0..ROWS {
                        let x = s.splat(*column.add(r * input_stride));
                        totals[r][v] = s.mul_add(x, weights, totals[r][v]);
                    }
                }
            } else {
                for r in 0..ROWS {
                    let x = s.splat(*column.add(r * input_stride));
                    for v in 0..VECTORS {
                        let weights = E::load(s, units[v].add(offset), index);
                        totals[r][v] = s.mul_add(x, weights, totals[r][v]);
                    }
                }
            }
        }
    }
}
