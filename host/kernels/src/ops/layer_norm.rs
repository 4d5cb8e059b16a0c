//! Layer normalization.

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::{Backend, RawMatrix};

/// Gives each row a mean of zero and a variance of one, and then scales and shifts each column.
pub struct LayerNorm {
    backend: Backend,
    weight: Tensor,
    bias: Tensor,
    epsilon: f32,
}

impl LayerNorm {
    /// `epsilon` is added to the variance.
    pub fn new(
        backend: &Backend,
        weight: &RawMatrix,
        bias: Option<&RawMatrix>,
        epsilon: f32,
    ) -> Result<Self> {
        let weight = weight.to_f32();
        let bias = bias.map_or_else(|| vec![0.0; weight.len()], RawMatrix::to_f32);
        if bias.len() != weight.len() {
            bail!("expected {} biases, found {}", weight.len(), bias.len());
        }
        Ok(Self {
            weight: Tensor::new(weight, backend.device())?,
            bias: Tensor::new(bias, backend.device())?,
            backend: backend.clone(),
            epsilon,
        })
    }

    /// The normalized rows of `x`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let width = self.weight.elem_count();
        let rows = custom::rows_of(x, width)?;
        let Some(cpu) = self.backend.tuned() else {
            // candle's own norm takes the variance from squares about zero, which loses a small one.
            let centred = x.broadcast_sub(&x.mean_keepdim(1)?)?;
            let scaled = candle_nn::ops::rms_norm(&centred, &self.weight, self.epsilon)?;
            return scaled.broadcast_add(&self.bias);
        };
        custom::read(&self.weight, |weight| {
            custom::read(&self.bias, |bias| {
                custom::map(x, (rows, width), |x| {
                    cpu.layer_norm(x, weight, bias, self.epsilon)
                })
            })?
        })?
    }
}
