//! Makes operations of a checkpoint's weights.

use candle_core::Tensor;
use sconce_kernels::{Backend, Format, GatedLinear, LayerNorm, Linear, RawMatrix, RmsNorm};

use crate::Error;
use crate::checkpoint::{Checkpoint, DecoderConfig, NormKind, Weight};

pub(super) enum Norm {
    Rms(RmsNorm),
    Layer(LayerNorm),
}

impl Norm {
    pub fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        match self {
            Self::Rms(norm) => norm.forward(x),
            Self::Layer(norm) => norm.forward(x),
        }
    }
}

pub(super) struct Loader<'a> {
    pub backend: &'a Backend,
    pub config: &'a DecoderConfig,
    pub checkpoint: &'a Checkpoint,
    pub quantize: Option<Format>,
}

impl Loader<'_> {
    pub fn matrix(&self, weight: Weight) -> Result<RawMatrix, Error> {
        self.checkpoint.read(weight, self.quantize)
    }

    /// Stacks matrices, which all have a bias or have none.
    pub fn linear(&self, weights: &[Weight]) -> Result<Linear, Error> {
        let (mut matrices, mut bias) = (Vec::new(), Vec::new());
        for &weight in weights {
            matrices.push(self.matrix(weight)?);
            let values = self.checkpoint.read_bias(weight)?.map(|bias| bias.to_f32());
            bias.extend(values.into_iter().flatten().flat_map(f32::to_le_bytes));
        }
        let linear = Linear::new(self.backend, matrices)?;
        if bias.is_empty() {
            return Ok(linear);
        }
        let bias = RawMatrix::new(Format::F32, 1, linear.outputs(), bias)?;
        Ok(linear.with_bias(&bias)?)
    }

    pub fn gated(&self, gate: Weight, up: Weight) -> Result<GatedLinear, Error> {
        let (gate, up) = (self.matrix(gate)?, self.matrix(up)?);
        Ok(GatedLinear::new(
            self.backend,
            self.config.activation,
            gate,
            up,
        )?)
    }

    pub fn norm(&self, weight: Weight) -> Result<Norm, Error> {
        if self.config.family.norm != NormKind::Layer {
            return self.rms_norm(weight).map(Norm::Rms);
        }
        let (scale, bias) = (self.matrix(weight)?, self.checkpoint.read_bias(weight)?);
        let norm = LayerNorm::new(
            self.backend,
            &scale,
            bias.as_ref(),
            self.config.norm_epsilon,
        )?;
        Ok(Norm::Layer(norm))
    }

    pub fn rms_norm(&self, weight: Weight) -> Result<RmsNorm, Error> {
        Ok(RmsNorm::new(
            self.backend,
            &self.matrix(weight)?,
            self.config.norm_epsilon,
        )?)
    }

    /// Makes something of a weight that only some models have.
    pub fn optional<T>(
        &self,
        weight: Weight,
        make: impl FnOnce(&Self, Weight) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.checkpoint
            .has(weight)
            .then(|| make(self, weight))
            .transpose()
    }
}
