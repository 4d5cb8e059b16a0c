//! Kernels that work on each row by itself. They are plain loops, which the compiler vectorizes.

use super::{
    Cpu,
    layout::PANEL,
    simd::{Kernel, Simd},
};

/// Enough work for an item that handing it to another thread pays.
pub const FLOATS_PER_ITEM: usize = 4096;

impl Cpu {
    /// Changes a copy of `input` in pieces that are whole vectors.
    pub(super) fn map_padded(&self, input: &[f32], change: impl Fn(&mut [f32]) + Sync) -> Vec<f32> {
        let mut out = self.zeros(input.len().next_multiple_of(PANEL));
        self.pool.chunks(&mut out, FLOATS_PER_ITEM, |item, values| {
            let input = &input[item * FLOATS_PER_ITEM..];
            let len = values.len().min(input.len());
            values[..len].copy_from_slice(&input[..len]);
            change(values);
        });
        out.truncate(input.len());
        out
    }

    /// Scales each row of `input` to a mean square of one, and then by `weight`.
    pub fn rms_norm(&self, input: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
        let mut out = self.zeros(input.len());
        let len = FLOATS_PER_ITEM.next_multiple_of(weight.len());
        self.pool.chunks(&mut out, len, |item, out| {
            self.isa.run(RmsNorm {
                input: &input[item * len..],
                weight,
                epsilon,
                out,
            });
        });
        out
    }

    /// Normalizes the first heads of each row in place: as many as there are `weights` for.
    pub fn norm_heads(
        &self,
        rows: &mut [f32],
        width: usize,
        weights: &[f32],
        dim: usize,
        epsilon: f32,
    ) {
        self.pool
            .chunks(rows, FLOATS_PER_ITEM.next_multiple_of(width), |_, rows| {
                self.isa.run(NormHeads {
                    rows,
                    width,
                    weights,
                    dim,
                    epsilon,
                });
            });
    }

    /// Adds `bias` to each row.
    pub fn add_bias(&self, rows: &mut [f32], bias: &[f32]) {
        let len = (4 * FLOATS_PER_ITEM).next_multiple_of(bias.len());
        self.pool.chunks(rows, len, |_, rows| {
            for row in rows.chunks_exact_mut(bias.len()) {
                row.iter_mut().zip(bias).for_each(|(x, bias)| *x += bias);
            }
        });
    }

    /// Rotates the first `heads` heads of each row by that row of `turns`: a cosine for each of the
    /// `pairs` that turn, and then a sine.
    pub fn rotate(
        &self,
        rows: &mut [f32],
        width: usize,
        heads: usize,
        head_dim: usize,
        turns: &[f32],
        pairs: usize,
    ) {
        let rows_per_item = FLOATS_PER_ITEM.div_ceil(width);
        self.pool.chunks(rows, rows_per_item * width, |item, rows| {
            let turns = &turns[item * rows_per_item * 2 * pairs..];
            self.isa.run(Rotate {
                rows,
                width,
                heads,
                turns,
                head_dim,
                pairs,
            });
        });
    }
}

/// What brings `row` to a mean square of one.
#[inline(always)]
fn unit_scale<S: Simd>(s: S, row: &[f32], epsilon: f32) -> f32 {
    let vectors = row.chunks_exact(S::LANES);
    let rest: f32 = vectors.remainder().iter().map(|x| x * x).sum();
    let mut squares = s.splat(0.0);
    for vector in vectors {
        squares = s.mul_add(s.read(vector), s.read(vector), squares);
    }
    1.0 / ((s.sum_lanes(squares) + rest) / row.len() as f32 + epsilon).sqrt()
}

struct RmsNorm<'a> {
    input: &'a [f32],
    weight: &'a [f32],
    epsilon: f32,
    out: &'a mut [f32],
}

impl Kernel for RmsNorm<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        let width = self.weight.len();
        for (row, out) in self
            .input
            .chunks_exact(width)
            .zip(self.out.chunks_exact_mut(width))
        {
            let scale = unit_scale(s, row, self.epsilon);
            for ((out, x), weight) in out.iter_mut().zip(row).zip(self.weight) {
                *out = x * scale * weight;
            }
        }
    }
}

struct NormHeads<'a> {
    rows: &'a mut [f32],
    width: usize,
    weights: &'a [f32],
    dim: usize,
    epsilon: f32,
}

impl Kernel for NormHeads<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        for row in self.rows.chunks_exact_mut(self.width) {
            let weights = self.weights.chunks_exact(self.dim);
            for (head, weights) in row.chunks_exact_mut(self.dim).zip(weights) {
                let scale = unit_scale(s, head, self.epsilon);
                for (x, weight) in head.iter_mut().zip(weights) {
                    *x *= scale * weight;
                }
            }
        }
    }
}

struct Rotate<'a> {
    rows: &'a mut [f32],
    width: usize,
    heads: usize,
    turns: &'a [f32],
    head_dim: usize,
    pairs: usize,
}

impl Kernel for Rotate<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, _: S) {
        let half = self.pairs;
        let turns = self.turns.chunks_exact(2 * half);
        for (row, turns) in self.rows.chunks_exact_mut(self.width).zip(turns) {
            let (cosines, sines) = turns.split_at(half);
            for head in row.chunks_exact_mut(self.head_dim).take(self.heads) {
                let (xs, ys) = head.split_at_mut(half);
                for ((x, y), (cos, sin)) in xs.iter_mut().zip(ys).zip(cosines.iter().zip(sines)) {
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
        }
    }
}
