//! Layer normalization.

use super::{
    Cpu,
    rowwise::FLOATS_PER_ITEM,
    simd::{Kernel, Simd},
};

impl Cpu {
    /// Gives each row of `input` a mean of zero and a variance of one, and then scales and shifts it.
    pub fn layer_norm(
        &self,
        input: &[f32],
        weight: &[f32],
        bias: &[f32],
        epsilon: f32,
    ) -> Vec<f32> {
        let mut out = self.zeros(input.len());
        let len = FLOATS_PER_ITEM.next_multiple_of(weight.len());
        self.pool.chunks(&mut out, len, |item, out| {
            self.isa.run(LayerNorm {
                input: &input[item * len..],
                weight,
                bias,
                epsilon,
                out,
            });
        });
        out
    }
}

struct LayerNorm<'a> {
    input: &'a [f32],
    weight: &'a [f32],
    bias: &'a [f32],
    epsilon: f32,
    out: &'a mut [f32],
}

impl Kernel for LayerNorm<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        let width = self.weight.len();
        let rows = self.input.chunks_exact(width);
        for (row, out) in rows.zip(self.out.chunks_exact_mut(width)) {
            let (whole, rest) = row.split_at(width / S::LANES * S::LANES);
            let mut sums = s.splat(0.0);
            for vector in whole.chunks_exact(S::LANES) {
                sums = s.add(sums, s.read(vector));
            }
            let mean = (s.sum_lanes(sums) + rest.iter().sum::<f32>()) / width as f32;

            // A second pass, since squares about zero would lose a small variance to a large mean.
            let mut squares = s.splat(0.0);
            for vector in whole.chunks_exact(S::LANES) {
                let centred = s.sub(s.read(vector), s.splat(mean));
                squares = s.mul_add(centred, centred, squares);
            }
            let rest: f32 = rest.iter().map(|x| (x - mean) * (x - mean)).sum();
            let scale = 1.0 / ((s.sum_lanes(squares) + rest) / width as f32 + self.epsilon).sqrt();
            let terms = self.weight.iter().zip(self.bias);
            for ((out, x), (weight, bias)) in out.iter_mut().zip(row).zip(terms) {
                *out = (x - mean) * scale * weight + bias;
            }
        }
    }
}
