//! Root-mean-square normalization.

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::{Backend, Heads, RawMatrix, gpu};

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

    /// `residual + forward(x)`. The storage of `residual` may be reused.
    #[allow(unsafe_code)]
    pub fn add_to(&self, residual: Tensor, x: &Tensor) -> Result<Tensor> {
        if !self.backend.runs_kernels() {
            return residual + self.forward(x)?;
        }
        custom::rows_of(x, self.weight.elem_count())?;
        // SAFETY: the width was checked.
        unsafe { gpu::rowwise::add_normed(x, &self.weight, self.epsilon, &residual) }?;
        Ok(residual)
    }
}

/// [`RmsNorm`] of each query head and each key head by itself.
pub struct HeadNorm {
    backend: Backend,
    heads: Heads,
    /// A row for each of those heads.
    weights: Tensor,
    epsilon: f32,
}

impl HeadNorm {
    /// Takes the weights that all query heads share, and those that all key heads do.
    pub fn new(
        backend: &Backend,
        heads: Heads,
        [query, key]: [&RawMatrix; 2],
        epsilon: f32,
    ) -> Result<Self> {
        let (query, key) = (query.to_f32(), key.to_f32());
        if [query.len(), key.len()] != [heads.dim; 2] {
            bail!("expected {} weights for a head", heads.dim);
        }
        let weights = [query.repeat(heads.query), key.repeat(heads.kv)].concat();
        let shape = (heads.query + heads.kv, heads.dim);
        Ok(Self {
            backend: backend.clone(),
            heads,
            weights: Tensor::from_vec(weights, shape, backend.device())?,
            epsilon,
        })
    }

    /// Takes rows of queries, keys and values. Their storage may be reused.
    pub fn apply(&self, qkv: Tensor) -> Result<Tensor> {
        let (width, (count, dim)) = (self.heads.width(), self.weights.dims2()?);
        let rows = custom::rows_of(&qkv, width)?;
        if self.backend.runs_kernels() {
            gpu::rowwise::norm_heads(&qkv, &self.weights, self.epsilon)?;
            return Ok(qkv);
        }
        if let Some(cpu) = self.backend.tuned() {
            let qkv = qkv.contiguous()?;
            custom::read(&self.weights, |weights| {
                custom::update(&qkv, |rows| {
                    cpu.norm_heads(rows, width, weights, dim, self.epsilon)
                })
            })??;
            return Ok(qkv);
        }
        let heads = qkv.narrow(1, 0, count * dim)?.reshape((rows, count, dim))?;
        let size = (heads.sqr()?.mean_keepdim(2)? + f64::from(self.epsilon))?.sqrt()?;
        let heads = heads.broadcast_div(&size)?.broadcast_mul(&self.weights)?;
        let values = qkv
            .narrow(1, count * dim, width - count * dim)?
            .contiguous()?;
        Tensor::cat(&[heads.reshape((rows, count * dim))?, values], 1)
    }
}
