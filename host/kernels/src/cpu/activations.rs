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
/// the cost of a fraction of a bit.
const PAIR_BOUND: usize = 128;

/// In half a slice, the magnitudes of the eight codes that meet in one 16-bit sum add up to no more.
///
/// This applies only to AVX2 with 8-bit weights. A signed byte times this fits 16 bits, so the sum
/// may wrap on its way and still end right. It saves another third of the multiplier's work, and
/// costs up to half a bit.
const RUN_BOUND: usize = 255;

/// How many columns' products are added up before the sum is widened or scaled.
pub const fn run_len<S: Simd>(scheme: Scheme) -> usize {
    let largest_weight = if scheme.indexed {
        128
    } else {
        1 << scheme.bits
    };
    if S::HAS_NARROW_DOT && largest_weight * PAIR_BOUND * scheme.group / 4 > 1 << 15 {
        SLICE / 2
    } else {
        scheme.group
    }
}

/// [`SLICE`] activations of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slice {
    /// Signed bytes, four to a word.
    pub codes: [i32; SLICE / 4],
    pub scale: f32,
    /// For each run, what the weights' zero point or minimum needs. For a zero point, the word at
    /// which the dot product starts; for a minimum, the bits of the sum of the activations.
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
        let run = run_len::<S>(self.scheme);
        for (values, out) in self.input.as_chunks::<SLICE>().0.iter().zip(self.out) {
            let mut largest = s.splat(0.0);
            let mut not_finite = s.splat(0.0);
            let mut magnitudes = [s.splat(0.0); 2];
            for at in (0..SLICE).step_by(S::LANES) {
                let x = s.read(&values[at..]);
                let pair = s.add(x, s.swap_pairs(x));
                largest = s.max(largest, s.max(s.abs(x), s.abs(pair)));
                not_finite = s.mul_add(x, s.splat(0.0), not_finite);
                magnitudes[at / 16] = s.add(magnitudes[at / 16], s.abs(x));
            }
            if S::HAS_NARROW_DOT && run < self.scheme.group {
                let both = s.max(
                    s.sum_alike_pairs(magnitudes[0]),
                    s.sum_alike_pairs(magnitudes[1]),
                );
                // Four below the bound, since all eight may round up.
                let share = (PAIR_BOUND - 1) as f32 / (RUN_BOUND - 4) as f32;
                largest = s.max(largest, s.mul(both, s.splat(share)));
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
            if run == SLICE {
                out.terms[0] = term(s, self.scheme, s.add(halves[0], halves[1]), out.scale);
            } else {
                out.terms[0] = term(s, self.scheme, halves[0], out.scale);
                out.terms[1] = term(s, self.scheme, halves[1], out.scale);
            }
        }
    }
}

/// One of [`Slice::terms`], from the codes of its run, added lane by lane.
#[inline(always)]
fn term<S: Simd>(s: S, scheme: Scheme, codes: S::F, scale: f32) -> i32 {
    if scheme.has_min {
        return (s.sum_lanes(codes) * scale).to_bits() as i32;
    }
    let offsets = s.mul(codes, s.splat(-scheme.zero_point as f32));
    if !S::HAS_NARROW_DOT {
        return s.sum_lanes(offsets) as i32;
    }
    let mut lanes = [0; 16];
    // SAFETY: no vector has more lanes.
    unsafe { s.store_words(lanes.as_mut_ptr(), s.round(s.sum_alike_pairs(offsets))) };
    (lanes[0] & 0xffff) | (lanes[2] << 16)
}
