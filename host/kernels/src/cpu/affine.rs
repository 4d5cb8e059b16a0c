//! An encoder's product, with its bias, activation and residual applied while the sums are at hand.

use std::{marker::PhantomData, mem::MaybeUninit, ops::Range, ptr};

use super::{
    Cpu, Packed,
    dense::{self, Element, Strip},
    gelu::gelu,
    layout::PANEL,
    memory::{Disjoint, Prefetch, with_scratch},
    packed::STRIP,
    simd::{Kernel, Simd},
    tile::{self, Ahead, BLOCK_FLOATS, Block, ROWS},
};
use crate::{Format, Gelu};

/// A deeper product is summed in stretches, so that two strips of each fit beside a band.
const MAX_DEPTH: usize = 768;
/// The blocks of a band of rows stay in a core's L2 cache while the strips stream past them.
const BAND_BYTES: usize = 288 << 10;
const ITEMS_PER_THREAD: usize = 4;

/// `input × weightsᵀ + bias`, for weights that are floats.
pub struct Affine<'a> {
    pub weights: &'a Packed,
    /// Padded to a multiple of [`Affine::BIAS_STEP`].
    pub bias: &'a [f32],
    pub input: &'a [f32],
}

impl Cpu {
    pub fn affine(&self, affine: &Affine<'_>, activation: Option<Gelu>) -> Vec<f32> {
        let len = affine.rows() * affine.weights.outputs();
        let mut out = Vec::with_capacity(len);
        // SAFETY: nothing is read from `out` before it is written, and all of it is written.
        unsafe {
            self.spread(
                affine,
                activation,
                &mut out.spare_capacity_mut()[..len],
                false,
            );
            out.set_len(len);
        }
        out
    }

    pub fn add_affine(&self, affine: &Affine<'_>, out: &mut [f32]) {
        // SAFETY: `out` holds floats, and only floats are written to it.
        unsafe {
            let out = &mut *(ptr::from_mut(out) as *mut [MaybeUninit<f32>]);
            self.spread(affine, None, out, true);
        }
    }

    /// # Safety
    /// If it `adds`, `out` is initialized.
    unsafe fn spread(
        &self,
        affine: &Affine<'_>,
        activation: Option<Gelu>,
        out: &mut [MaybeUninit<f32>],
        adds: bool,
    ) {
        let (weights, rows, threads) = (affine.weights, affine.rows(), self.threads());
        assert!(out.len() == rows * weights.outputs() && weights.gate.is_none());
        let stretches = weights.columns.div_ceil(MAX_DEPTH);
        let depth = weights.columns.div_ceil(stretches).next_multiple_of(PANEL);
        let (tiles, strips) = (rows.div_ceil(ROWS), weights.strips());
        let bands = match tiles.div_ceil(BAND_BYTES / (ROWS * depth * size_of::<f32>())) {
            0 => return,
            bands if bands > threads => bands.next_multiple_of(threads).min(tiles),
            bands => bands,
        };
        // Each group copies its band again, so columns are split only to keep the threads busy.
        let groups = (ITEMS_PER_THREAD * threads)
            .div_ceil(bands)
            .min(strips.div_ceil(2));
        let share = |total: usize, part, parts| total * part / parts..total * (part + 1) / parts;
        let out = Disjoint::new(out);

        self.pool.run(bands * groups, &|item| {
            let band = share(tiles, item / groups, bands);
            with_scratch((2 + band.len() * depth / PANEL) * BLOCK_FLOATS, |scratch| {
                let piece = Piece {
                    affine,
                    activation,
                    adds,
                    rows: band.start * ROWS..rows.min(band.end * ROWS),
                    strips: share(strips, item % groups, groups),
                    depth,
                    out: &out,
                };
                let scratch = tile::as_blocks(scratch);
                match weights.format {
                    Format::F32 => self.isa.run(Typed(piece, scratch, dense::F32)),
                    Format::F16 => self.isa.run(Typed(piece, scratch, dense::F16)),
                    Format::BF16 => self.isa.run(Typed(piece, scratch, dense::Bf16::<false>)),
                    _ => unreachable!("the weights are floats"),
                }
            });
        });
    }
}

impl Affine<'_> {
    pub const BIAS_STEP: usize = PANEL;

    fn rows(&self) -> usize {
        self.input.len() / self.weights.columns
    }
}

/// The rows and strips of one item.
struct Piece<'a> {
    affine: &'a Affine<'a>,
    activation: Option<Gelu>,
    adds: bool,
    rows: Range<usize>,
    strips: Range<usize>,
    depth: usize,
    out: &'a Disjoint<'a, MaybeUninit<f32>>,
}

/// A piece, its scratch memory and the type of its weights.
struct Typed<'a, E>(Piece<'a>, &'a mut [Block], E);

impl<E: Element> Kernel for Typed<'_, E> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        let Self(piece, scratch, _) = self;
        let Affine { weights, input, .. } = *piece.affine;
        let (width, outputs) = (weights.columns, weights.outputs());
        let (sums, band) = scratch.split_at_mut(2);
        let tile_blocks = piece.depth / PANEL;
        for start in (0..width).step_by(piece.depth) {
            let columns = start..width.min(start + piece.depth);
            let rows = input[piece.rows.start * width..piece.rows.end * width].chunks(ROWS * width);
            for (rows, blocks) in rows.zip(band.chunks_mut(tile_blocks)) {
                let rows = rows.chunks(width).map(|row| &row[start..]);
                tile::pack(s, rows, columns.len(), 1.0, blocks);
            }
            for index in piece.strips.clone() {
                let strip = stretch::<E>(weights, index, &columns);
                let next = match index + 1 {
                    next if next < piece.strips.end => next,
                    _ => piece.strips.start,
                };
                let mut ahead = ahead_of(&stretch::<E>(weights, next, &columns), band.len());
                let first = index * STRIP;
                let sums = &mut sums[..(outputs - first).div_ceil(PANEL).min(2)];
                let tiles = piece.rows.clone().step_by(ROWS);
                for (row, blocks) in tiles.zip(band.chunks(tile_blocks)) {
                    let rows = ROWS.min(piece.rows.end - row);
                    // Rows need not start on a line, so a strip's results lie in up to three.
                    for column in [first, first + PANEL, first + STRIP - 1] {
                        let mut lines = piece.out.prefetch(row * outputs + column, outputs, rows);
                        lines.advance(rows);
                    }
                    tile::multiply(s, blocks, rows, &strip, sums, &mut ahead);
                    for (panel, block) in sums.iter().enumerate() {
                        piece.deliver(s, &block[..rows], row, first + panel * PANEL, &columns);
                    }
                }
            }
        }
    }
}

/// Some columns of a strip.
#[inline(always)]
fn stretch<'a, E: Element>(
    weights: &'a Packed,
    index: usize,
    columns: &Range<usize>,
) -> Strip<'a, E> {
    let (bytes, step_stride) = (weights.strip(index), PANEL * E::UNIT_BYTES);
    Strip {
        bytes: &bytes[columns.start / E::PER_UNIT * step_stride..],
        panel_stride: bytes.len() / 2,
        step_stride,
        steps: columns.len() / E::PER_UNIT,
        element: PhantomData,
    }
}

/// Asks for a strip over the course of `blocks` blocks.
#[inline(always)]
fn ahead_of<E>(strip: &Strip<'_, E>, blocks: usize) -> Ahead {
    let len = strip.steps * strip.step_stride;
    let runs = [0, strip.panel_stride].map(|start| Prefetch::of(&strip.bytes[start..][..len]));
    Ahead {
        pace: runs[0].pace(blocks),
        runs,
    }
}

impl Piece<'_> {
    /// Puts one panel's sums over `columns` of the input in their place, from `row` and `first` on.
    #[inline(always)]
    fn deliver<S: Simd>(
        &self,
        s: S,
        sums: &[[f32; PANEL]],
        row: usize,
        first: usize,
        columns: &Range<usize>,
    ) {
        let Affine { weights, bias, .. } = *self.affine;
        let (outputs, is_last) = (weights.outputs(), columns.end == weights.columns);
        let count = PANEL.min(outputs - first);
        let bias = if is_last {
            &bias[first..][..PANEL]
        } else {
            &[0.0; PANEL]
        };
        let activation = self.activation.filter(|_| is_last);
        for (row, sums) in (row..).zip(sums) {
            let start = row * outputs + first;
            // SAFETY: each item of the job has its own rows or its own columns.
            let out = unsafe { self.out.part(start..start + count) };
            let (out, mut line) = (out.as_mut_ptr().cast::<f32>(), [0.0; PANEL]);
            if self.adds || columns.start > 0 {
                // SAFETY: both hold `count` floats, which the caller or the last stretch wrote.
                unsafe { copy(out, line.as_mut_ptr(), count) };
            }
            for at in (0..PANEL).step_by(S::LANES) {
                let sum = s.add(s.read(&sums[at..]), s.read(&bias[at..]));
                let mut total = s.add(sum, s.read(&line[at..]));
                if let Some(kind) = activation {
                    total = gelu(s, kind, total);
                }
                s.write(&mut line[at..], total);
            }
            // SAFETY: both have room for `count` floats.
            unsafe { copy(line.as_ptr(), out, count) };
        }
    }
}

/// A copy that takes no call for a whole panel.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const f32, to: *mut f32, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match count {
            PANEL => to
                .cast::<[f32; PANEL]>()
                .write(from.cast::<[f32; PANEL]>().read()),
            _ => ptr::copy_nonoverlapping(from, to, count),
        }
    }
}
