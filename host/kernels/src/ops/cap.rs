//! Gemma's soft cap.

use candle_core::{Result, Tensor};

use super::custom;
use crate::Backend;

/// `limit × tanh(x / limit)` for each value of a matrix. It has no fused form.
pub fn soft_cap(backend: &Backend, x: &Tensor, limit: f32) -> Result<Tensor> {
    match backend.tuned() {
        Some(cpu) => custom::map(x, x.dims2()?, |x| cpu.soft_cap(x, limit)),
        None => portable_cap(x, limit),
    }
}

pub(super) fn portable_cap(x: &Tensor, limit: f32) -> Result<Tensor> {
    (x / f64::from(limit))?.tanh()? * f64::from(limit)
}
