//! An encoder's products: many rows at once, with a bias.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::{
    Backend, Gelu, Linear, RawMatrix,
    cpu::{Affine, Cpu, Packed},
};

/// `x × weightsᵀ + bias`. A decoder's few rows are served better by [`Linear`].
pub struct Dense {
    inputs: usize,
    outputs: usize,
    form: Form,
}

enum Form {
    Tuned(Arc<Cpu>, Packed, Vec<f32>),
    /// For the portable form, and for quantized weights.
    Composed(Backend, Linear, Tensor),
}

impl Dense {
    /// Stacks matrices of one width. `bias` has a value for each of their rows.
    pub fn new(backend: &Backend, parts: Vec<RawMatrix>, bias: Option<Vec<f32>>) -> Result<Self> {
        let inputs = parts.first().map_or(0, RawMatrix::columns);
        let outputs = parts.iter().map(RawMatrix::rows).sum();
        let mut bias = bias.unwrap_or_else(|| vec![0.0; outputs]);
        if bias.len() != outputs {
            bail!("expected {outputs} biases, found {}", bias.len());
        }
        let is_plain = |part: &RawMatrix| {
            let alike = (part.format(), part.columns()) == (parts[0].format(), inputs);
            alike && !part.format().is_quantized() && Packed::fits(part)
        };
        let form = match backend.tuned() {
            Some(cpu) if inputs > 0 && parts.iter().all(is_plain) => {
                bias.resize(outputs.next_multiple_of(Affine::BIAS_STEP), 0.0);
                Form::Tuned(Arc::clone(cpu), Packed::stacked(cpu, &parts)?, bias)
            }
            _ => {
                let (backend, bias) = (backend.unfused(), Tensor::new(bias, backend.device())?);
                let linear = Linear::new(&backend, parts)?;
                Form::Composed(backend, linear, bias)
            }
        };
        Ok(Self {
            inputs,
            outputs,
            form,
        })
    }

    /// The result for each row of `x`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.compute(x, None)
    }

    /// The activation of [`Dense::forward`].
    pub fn activated(&self, x: &Tensor, activation: Gelu) -> Result<Tensor> {
        self.compute(x, Some(activation))
    }

    /// `residual + forward(x)`. The storage of `residual` may be reused, so `x` must not share it.
    pub fn add_to(&self, residual: Tensor, x: &Tensor) -> Result<Tensor> {
        let Form::Tuned(cpu, weights, bias) = &self.form else {
            return residual + self.forward(x)?;
        };
        if custom::rows_of(&residual, self.outputs)? != custom::rows_of(x, self.inputs)? {
            bail!("expected a residual for each row, found {residual:?} for {x:?}");
        }
        let residual = residual.contiguous()?;
        custom::read(x, |input| {
            let affine = Affine {
                weights,
                bias,
                input,
            };
            custom::update(&residual, |out| cpu.add_affine(&affine, out))
        })??;
        Ok(residual)
    }

    fn compute(&self, x: &Tensor, activation: Option<Gelu>) -> Result<Tensor> {
        let rows = custom::rows_of(x, self.inputs)?;
        match &self.form {
            Form::Tuned(cpu, weights, bias) => custom::map(x, (rows, self.outputs), |input| {
                let affine = Affine {
                    weights,
                    bias,
                    input,
                };
                cpu.affine(&affine, activation)
            }),
            Form::Composed(backend, linear, bias) => {
                let sums = linear.forward(x)?.broadcast_add(bias)?;
                match activation {
                    Some(activation) => activation.apply(backend, &sums),
                    None => Ok(sums),
                }
            }
        }
    }
}
