//! What is done to a row of scores, in whole vectors.

use std::ops::Range;

use super::{
    Cpu,
    simd::{Kernel, Simd},
};

/// `limit × tanh(score / limit)`.
#[inline(always)]
pub fn cap<S: Simd>(s: S, scores: &mut [f32], limit: f32) {
    for vector in scores.chunks_exact_mut(S::LANES) {
        let rise = s.exp(s.mul(s.read(vector), s.splat(2.0 / limit)));
        let gap = s.div(s.splat(2.0 * limit), s.add(rise, s.splat(1.0)));
        s.write(vector, s.sub(s.splat(limit), gap));
    }
}

/// Adds `slope` times each key's distance from the query, which for the first is `first`.
#[inline(always)]
pub fn tilt(scores: &mut [f32], slope: f32, first: i32) {
    for (index, score) in scores.iter_mut().enumerate() {
        *score += slope * (first + index as i32) as f32;
    }
}

/// Turns the `visible` scores into weights of at most one, and the rest into zeros. Returns the
/// largest score and the sum of the weights.
#[inline(always)]
pub fn exponentiate<S: Simd>(s: S, scores: &mut [f32], visible: Range<usize>) -> (f32, f32) {
    if visible.is_empty() {
        scores.fill(0.0);
        return (f32::NEG_INFINITY, 0.0);
    }
    let (seen, unseen) = scores.split_at_mut(visible.end.next_multiple_of(S::LANES));
    if !unseen.is_empty() {
        unseen.fill(0.0);
    }
    seen[..visible.start].fill(f32::NEG_INFINITY);
    seen[visible.end..].fill(f32::NEG_INFINITY);
    let mut largest = s.splat(f32::NEG_INFINITY);
    for vector in seen.chunks_exact(S::LANES) {
        largest = s.max(largest, s.read(vector));
    }
    let largest = s.max_lane(largest);
    let mut sum = s.splat(0.0);
    for vector in seen.chunks_exact_mut(S::LANES) {
        let weights = s.exp(s.sub(s.read(vector), s.splat(largest)));
        sum = s.add(sum, weights);
        s.write(vector, weights);
    }
    (largest, s.sum_lanes(sum))
}

impl Cpu {
    /// [`cap`] for any number of values.
    pub fn soft_cap(&self, input: &[f32], limit: f32) -> Vec<f32> {
        self.map_padded(input, |values| self.isa.run(Cap { values, limit }))
    }
}

struct Cap<'a> {
    values: &'a mut [f32],
    limit: f32,
}

impl Kernel for Cap<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        cap(s, self.values, self.limit);
    }
}
