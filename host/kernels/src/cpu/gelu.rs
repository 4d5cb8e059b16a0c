//! The GELU activation.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{
    Cpu,
    simd::{Kernel, Simd},
};
use crate::Gelu;

/// Abramowitz and Stegun's formula 7.1.26, which gives `erfc` to within 1.5e-7.
const ERFC_SLOPE: f32 = 0.327_591_1;
const ERFC_SERIES: [f32; 5] = [
    1.061_405_4,
    -1.453_152,
    1.421_413_7,
    -0.284_496_74,
    0.254_829_6,
];

#[inline(always)]
pub fn gelu<S: Simd>(s: S, kind: Gelu, x: S::F) -> S::F {
    let (one, square) = (s.splat(1.0), s.mul(x, x));
    match kind {
        // (1 + tanh u) / 2 is the logistic function of 2u.
        Gelu::Tanh => {
            let slope = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let factor = s.mul_add(square, s.splat(0.044_715 * slope), s.splat(slope));
            s.div(x, s.add(one, s.exp(s.mul(x, factor))))
        }
        // On either side it is below the ramp by |x| erfc(|x| / √2) / 2.
        Gelu::Erf => {
            let size = s.abs(x);
            let t = s.div(
                one,
                s.mul_add(size, s.splat(ERFC_SLOPE * FRAC_1_SQRT_2), one),
            );
            let mut series = s.splat(-0.5 * ERFC_SERIES[0]);
            for coefficient in &ERFC_SERIES[1..] {
                series = s.mul_add(series, t, s.splat(-0.5 * coefficient));
            }
            let bell = s.exp(s.mul(square, s.splat(-0.5)));
            let ramp = s.max(s.splat(0.0), x);
            s.mul_add(s.mul(s.mul(series, t), size), bell, ramp)
        }
    }
}

impl Cpu {
    pub fn gelu(&self, kind: Gelu, input: &[f32]) -> Vec<f32> {
        self.map_padded(input, |values| self.isa.run(Activate { kind, values }))
    }
}

struct Activate<'a> {
    kind: Gelu,
    values: &'a mut [f32],
}

impl Kernel for Activate<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        for vector in self.values.chunks_exact_mut(S::LANES) {
            let activated = gelu(s, self.kind, s.read(vector));
            s.write(vector, activated);
        }
    }
}
