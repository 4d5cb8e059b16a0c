//! The GELU activation.

use candle_core::{Result, Tensor};

use super::custom;
use crate::Backend;

/// `x` times the probability that a standard normal variable is below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gelu {
    /// The usual approximation by `tanh`.
    Tanh,
    /// By the error function.
    Erf,
}

impl Gelu {
    /// By its name in transformers' configurations.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "gelu" | "gelu_python" => Some(Self::Erf),
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Some(Self::Tanh),
            _ => None,
        }
    }

    /// The activation of each value in the matrix `x`.
    pub fn apply(self, backend: &Backend, x: &Tensor) -> Result<Tensor> {
        match (backend.tuned(), self) {
            (Some(cpu), _) => custom::map(x, x.dims2()?, |x| cpu.gelu(self, x)),
            (None, Self::Tanh) => x.gelu(),
            (None, Self::Erf) => x.gelu_erf(),
        }
    }
}
