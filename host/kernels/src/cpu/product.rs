//! Spreads a matrix product over the threads, a strip of weights and a band of rows at a time.

use std::{marker::PhantomData, ops::Range};

use half::bf16;

use super::{
    Cpu, Packed,
    activations::{Quantize, Slice},
    dense::{self, Element},
    gelu::gelu,
    layout::{PANEL, SLICE, with_quantized},
    memory::{Disjoint, Prefetch, with_scratch},
    packed::STRIP,
    quantized,
    rowwise::FLOATS_PER_ITEM,
    simd::{Kernel, Simd},
};
use crate::{Format, Gate, block::Scheme};

/// The input of a band of rows stays in a core's L2 cache while the strips stream past it.
const BAND_BYTES: usize = 256 << 10;
/// A multiple of the rows of both kinds of tile, and enough to pay for reading a strip.
const BAND_STEP: usize = 2 * dense::TILE_ROWS * quantized::TILE_ROWS;

/// Rows of activations, in the form that a matrix's kernel reads.
enum Input<'a> {
    Floats(&'a [f32]),
    /// Two `bf16` in the bits of each float.
    Pairs(Vec<f32>),
    Slices(Vec<Slice>),
}

/// The memory that one strip's product works in.
struct Room<'a> {
    sums: &'a mut [f32],
    scratch: &'a mut [f32],
    /// For each panel, the lines that its results will be added to.
    outputs: [Prefetch; 2],
}

impl Cpu {
    /// Adds `input × weightsᵀ` to the columns from `column` on of each row of `out`.
    pub fn add_product(&self, weights: &Packed, input: &[f32], out: &mut [f32], column: usize) {
        let rows = input.len() / weights.columns;
        let Some(width) = out.len().checked_div(rows) else {
            return;
        };
        assert!(column + weights.outputs() <= width);
        let (input, input_bytes) = self.prepare(weights, input);
        let bands = input_bytes.div_ceil(BAND_BYTES);
        let band_rows = rows.div_ceil(bands).next_multiple_of(BAND_STEP).min(rows);
        let strip_outputs = if weights.gate.is_some() { PANEL } else { STRIP };
        let scratch_len = band_rows * STRIP + quantized::scratch_len(weights.columns);
        let strips = weights.strips();
        let out = Disjoint::new(out);

        self.pool.run(rows.div_ceil(band_rows) * strips, &|item| {
            let (band, strip) = (item / strips, item % strips);
            let band = band * band_rows..rows.min((band + 1) * band_rows);
            with_scratch(scratch_len, |scratch| {
                let (sums, scratch) = scratch.split_at_mut(band.len() * STRIP);
                let first = strip * strip_outputs;
                let start = band.start * width + column + first;
                let outputs = [PANEL, strip_outputs]
                    .map(|end| out.prefetch(start + end - 1, width, band.len()));
                let room = Room {
                    sums,
                    scratch,
                    outputs,
                };
                self.multiply(weights, strip, &input, band, room);
                self.isa.run(Deliver {
                    sums: sums.as_chunks_mut().0,
                    gate: weights.gate,
                    out: &out,
                    start,
                    count: strip_outputs.min(weights.outputs() - first),
                    width,
                });
            });
        });
    }

    /// Returns the input, and its size in bytes.
    fn prepare<'a>(&self, weights: &Packed, input: &'a [f32]) -> (Input<'a>, usize) {
        if weights.format.is_quantized() {
            let scheme = Scheme::of(weights.format);
            let mut slices = self.zeros(input.len() / SLICE);
            self.pool
                .chunks(&mut slices, FLOATS_PER_ITEM / SLICE, |item, out| {
                    self.isa.run(Quantize {
                        input: &input[item * FLOATS_PER_ITEM..],
                        scheme,
                        out,
                    });
                });
            let bytes = size_of_val(&*slices);
            (Input::Slices(slices), bytes)
        } else if weights.format == Format::BF16 && self.isa.has_bf16_dot() {
            let mut pairs = self.zeros(input.len() / 2);
            self.pool.chunks(
                bytemuck::cast_slice_mut(&mut pairs),
                FLOATS_PER_ITEM,
                |item, out| {
                    for (half, &x) in out.iter_mut().zip(&input[item * FLOATS_PER_ITEM..]) {
                        *half = bf16::from_f32(x);
                    }
                },
            );
            (Input::Pairs(pairs), size_of_val(input) / 2)
        } else {
            (Input::Floats(input), size_of_val(input))
        }
    }

    fn multiply(
        &self,
        weights: &Packed,
        index: usize,
        input: &Input<'_>,
        band: Range<usize>,
        room: Room<'_>,
    ) {
        let Room {
            sums,
            scratch,
            outputs,
        } = room;
        let strip = weights.strip(index);
        let prefetch = Prefetch::of(weights.strip((index + 1) % weights.strips()));
        let columns = weights.columns;
        match input {
            Input::Slices(slices) => {
                let input = &slices[band.start * columns / SLICE..band.end * columns / SLICE];
                let out = sums.as_chunks_mut().0;
                with_quantized!(weights.format, Q => self.isa.run(quantized::Product::<Q> {
                    strip, input, out, scratch, prefetch, outputs, format: PhantomData,
                }));
            }
            Input::Pairs(pairs) => {
                let input = &pairs[band.start * columns / 2..band.end * columns / 2];
                self.multiply_floats::<dense::Bf16<true>>(strip, input, sums, prefetch);
            }
            Input::Floats(floats) => {
                let input = &floats[band.start * columns..band.end * columns];
                match weights.format {
                    Format::F32 => self.multiply_floats::<dense::F32>(strip, input, sums, prefetch),
                    Format::F16 => self.multiply_floats::<dense::F16>(strip, input, sums, prefetch),
                    _ => self.multiply_floats::<dense::Bf16<false>>(strip, input, sums, prefetch),
                }
            }
        }
    }

    fn multiply_floats<E: Element>(
        &self,
        bytes: &[u8],
        input: &[f32],
        out: &mut [f32],
        prefetch: Prefetch,
    ) {
        let rows = out.len() / STRIP;
        self.isa.run(dense::Product::<E> {
            strip: dense::Strip {
                bytes,
                panel_stride: bytes.len() / 2,
                step_stride: PANEL * E::UNIT_BYTES,
                steps: bytes.len() / (STRIP * E::UNIT_BYTES),
                element: PhantomData,
            },
            rows,
            input,
            input_stride: input.len() / rows,
            out,
            out_stride: STRIP,
            resumes: false,
            // The hardware follows a strip that is read as fast as it arrives.
            prefetch: if rows <= 2 {
                Prefetch::NOTHING
            } else {
                prefetch
            },
        });
    }
}

/// Adds the first `count` results of each row of a strip to their place in the output.
struct Deliver<'a> {
    sums: &'a mut [[f32; STRIP]],
    gate: Option<Gate>,
    out: &'a Disjoint<'a, f32>,
    start: usize,
    count: usize,
    width: usize,
}

impl Kernel for Deliver<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        for (row, sums) in self.sums.iter_mut().enumerate() {
            if let Some(kind) = self.gate {
                for at in (0..PANEL).step_by(S::LANES) {
                    let (gate, value) = (s.read(&sums[at..]), s.read(&sums[PANEL + at..]));
                    let gate = match kind {
                        Gate::Silu => {
                            s.div(gate, s.add(s.splat(1.0), s.exp(s.sub(s.splat(0.0), gate))))
                        }
                        Gate::Gelu(kind) => gelu(s, kind, gate),
                    };
                    s.write(&mut sums[at..], s.mul(gate, value));
                }
            }
            let start = self.start + row * self.width;
            // SAFETY: each item of the job has its own rows or its own columns.
            let out = unsafe { self.out.part(start..start + self.count) };
            let whole = self.count / S::LANES * S::LANES;
            for at in (0..whole).step_by(S::LANES) {
                let total = s.add(s.read(&out[at..]), s.read(&sums[at..]));
                s.write(&mut out[at..], total);
            }
            for (total, sum) in out[whole..].iter_mut().zip(&sums[whole..]) {
                *total += sum;
            }
        }
    }
}
