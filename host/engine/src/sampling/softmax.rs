//! Passes over a whole vocabulary, written so that the compiler vectorizes them on any CPU.

pub const LANES: usize = 16;

/// The largest value. NaNs are passed over.
pub fn largest(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    fold(values, f32::NEG_INFINITY, larger)
        .into_iter()
        .fold(f32::NEG_INFINITY, larger)
}

pub fn sum(values: &[f32]) -> f64 {
    // Short runs keep the rounding of single precision from adding up.
    let runs = values
        .chunks(LANES * 32)
        .map(|run| fold(run, 0.0, |a, b| a + b));
    runs.flatten().map(f64::from).sum()
}

/// Each logit's probability, relative to the likeliest.
pub fn weights(logits: &[f32]) -> Vec<f32> {
    let largest = largest(logits);
    logits.iter().map(|logit| exp(logit - largest)).collect()
}

#[inline(always)]
fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> [f32; LANES] {
    let mut lanes = [start; LANES];
    let (vectors, rest) = values.as_chunks::<LANES>();
    for vector in vectors {
        lanes = std::array::from_fn(|lane| combine(lanes[lane], vector[lane]));
    }
    for (lane, &value) in lanes.iter_mut().zip(rest) {
        *lane = combine(*lane, value);
    }
    lanes
}

/// `e^x` for `x` up to 0, and exactly 0 below -88. The library's is a call for each value.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let x = if x < -88.0 { -88.0 } else { x };
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let rest = x - (rounded - ROUNDER) * std::f32::consts::LN_2;
    let coefficients = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = coefficients
        .into_iter()
        .fold(1.0 / 720.0, |sum, next| sum * rest + next);
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_agrees_with_the_library() {
        for step in 0..8000 {
            let x = step as f32 * -0.01;
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
        assert_eq!(
            [exp(0.0), exp(-200.0), exp(f32::NEG_INFINITY)],
            [1.0, 0.0, 0.0]
        );
    }
}
