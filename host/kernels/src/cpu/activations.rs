//! Activations as 8-bit integers, for products with quantized weights.

use bytemuck::{Pod, Zeroable};

use super::{
    layout::SLICE,
    simd::{Kernel, Simd},
};
use crate::block::Scheme;

/// No code, and no sum of an even code and the next, is larger in magnitude.
///
/// AVX2 adds neighbouring products in 16 bits. Bounding pairs, and not only single codes, keeps
/// that from saturating against any unsigned byte, which saves a third of the multiplier's work at
/// the cost of a fraction of a bit. Every level rounds this way, so they agree exactly.
pub const PAIR_BOUND: usize = 128;

/// [`SLICE`] activations of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slice {
    /// Signed bytes, four to a word.
    pub codes: [i32; SLICE / 4],
    pub scale: f32,
    /// For each group of weights, what its zero point or minimum needs. For a zero point, the
    /// integer to add to the dot product; for a minimum, the bits of the sum of the activations.
    pub terms: [i32; 2],
}

/// Rounds whole slices of `input` for weights of one scheme.
pub struct Quantize<'a> {
    pub input: &'a [f32],
    pub scheme: Scheme,
    pub out: &'a mut [Slice],
}

impl Kernel for Quantize<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        for (values, out) in self.input.as_chunks::<SLICE>().0.iter().zip(self.out) {
            let mut largest = s.splat(0.0);
            let mut not_finite = s.splat(0.0);
            for at in (0..SLICE).step_by(S::LANES) {
                let x = s.read(&values[at..]);
                let pair = s.add(x, s.swap_pairs(x));
                largest = s.max(largest, s.max(s.abs(x), s.abs(pair)));
                not_finite = s.mul_add(x, s.splat(0.0), not_finite);
            }
            // One below the bound, since both of a pair may round up.
            let scale = s.max_lane(largest) / (PAIR_BOUND - 1) as f32;
            let inverse = s.splat(if scale.is_normal() { 1.0 / scale } else { 0.0 });
            // A NaN must reach the logits, where it fails the request.
            out.scale = scale + s.sum_lanes(not_finite);

            let mut halves = [s.splat(0.0); 2];
            for at in (0..SLICE).step_by(S::LANES) {
                let codes = s.round(s.mul(s.read(&values[at..]), inverse));
                // SAFETY: `codes` has `SLICE` bytes, and `at + LANES` is at most that.
                unsafe { s.store_i8(out.codes.as_mut_ptr().cast::<i8>().add(at), codes) };
                halves[at / 16] = s.add(halves[at / 16], s.to_float(codes));
            }
            let sums = match self.scheme.group {
                SLICE => [s.sum_lanes(s.add(halves[0], halves[1])), 0.0],
                _ => [s.sum_lanes(halves[0]), s.sum_lanes(halves[1])],
            };
            for (term, sum) in out.terms.iter_mut().zip(sums) {
                *term = match self.scheme.has_min {
                    true => (sum * out.scale).to_bits() as i32,
                    false => (sum as i32).wrapping_mul(-self.scheme.zero_point),
                };
            }
        }
    }
}
