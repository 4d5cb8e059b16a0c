//! Root-mean-square normalization.

use candle_core::{Result, Tensor};

use super::custom;
use crate::{Backend, RawMatrix, gpu};

/// Scales each row to a mean square of one, and then each column by a weight.
pub struct RmsNorm {
    backend: Backend,
    weight: Tensor,
    epsilon: f32,
}

impl RmsNorm {
    /// `epsilon` is added to the mean square.
    pub fn new(backend: &Backend, weight: &RawMatrix, epsilon: f32) -> Result<Self> {
        let weight = Tensor::new(weight.to_f32(), backend.device())?;
        Ok(Self {
            backend: backend.clone(),
            weight,
            epsilon,
        })
    }

    /// The normalized rows of `x`.
    #[allow(unsafe_code)]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let width = self.weight.elem_count();
        let rows = custom::rows_of(x, width)?;
        if let Some(buffers) = self.backend.fused() {
            // SAFETY: the width was checked.
            return unsafe { gpu::rowwise::rms_norm(buffers, x, &self.weight, self.epsilon) };
        }
        let Some(cpu) = self.backend.tuned() else {
            return candle_nn::ops::rms_norm(&x.contiguous()?, &self.weight, self.epsilon);
        };
        custom::read(&self.weight, |weight| {
            custom::map(x, (rows, width), |x| cpu.rms_norm(x, weight, self.epsilon))
        })?
    }
}
