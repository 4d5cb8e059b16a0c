//! One layer: attention, less the look at the cache, and the feed-forward part.

use candle_core::{Result, Tensor};
use sconce_kernels::{
    Backend, Experts, Gate, GatedLinear, Gelu, HeadNorm, Heads, Linear, RmsNorm, Rotation, Scoring,
};

use super::parts::{Loader, Norm};
use crate::Error;
use crate::checkpoint::{Block, Part};

pub(super) struct Layer {
    pub scoring: Scoring,
    block: Block,
    heads: Heads,
    attention_norm: Norm,
    qkv: Linear,
    clip: Option<f32>,
    head_norm: Option<HeadNorm>,
    rope: Option<usize>,
    attention_output: Outlet,
    /// `None` when the feed-forward part takes the attention's input.
    mlp_norm: Option<Norm>,
    mlp: Mlp,
}

enum Mlp {
    Gated(GatedLinear, Outlet),
    Plain(Linear, Backend, Gelu, Outlet),
    Experts(Experts),
}

/// A product that is added to the residual, in some families after a norm.
struct Outlet {
    linear: Linear,
    norm: Option<RmsNorm>,
}

impl Layer {
    /// The attention's input.
    pub fn normalize(&self, x: &Tensor) -> Result<Tensor> {
        self.attention_norm.forward(x)
    }

    /// The queries, keys and values.
    pub fn project(&self, normed: &Tensor, rotations: &[Rotation<'_>]) -> Result<Tensor> {
        let mut qkv = self.qkv.forward(normed)?;
        if let Some(clip) = self.clip {
            qkv = qkv.clamp(-clip, clip)?;
        }
        if let Some(norm) = &self.head_norm {
            qkv = norm.apply(qkv)?;
        }
        match self.rope {
            Some(rope) => rotations[rope].apply(qkv, self.heads.query + self.heads.kv),
            None => Ok(qkv),
        }
    }

    /// The layer's output, for its input `x` and the attention's input and result.
    pub fn finish(&self, x: Tensor, normed: &Tensor, attended: &Tensor) -> Result<Tensor> {
        let mlp_input = |x: &Tensor| match &self.mlp_norm {
            Some(norm) => norm.forward(x),
            None => Ok(normed.clone()),
        };
        let (x, input) = match self.block {
            Block::Serial => {
                let x = self.attention_output.add_to(x, attended)?;
                let input = mlp_input(&x)?;
                (x, input)
            }
            Block::Parallel => {
                let input = mlp_input(&x)?;
                (self.attention_output.add_to(x, attended)?, input)
            }
            Block::Rescaled(gain) => {
                let x = self
                    .attention_output
                    .add_to((normed * f64::from(gain))?, attended)?;
                let input = mlp_input(&x)?;
                ((&input * f64::from(gain))?, input)
            }
        };
        match &self.mlp {
            Mlp::Gated(gate_up, down) => down.add_to(x, &gate_up.forward(&input)?),
            Mlp::Plain(up, backend, gelu, down) => {
                down.add_to(x, &gelu.apply(backend, &up.forward(&input)?)?)
            }
            Mlp::Experts(experts) => x + experts.forward(&input)?,
        }
    }

    pub fn load(loader: &Loader<'_>, index: usize) -> std::result::Result<Self, Error> {
        let (config, heads) = (loader.config, loader.config.attention_heads());
        let head_norm = |loader: &Loader<'_>, query| {
            let weights = [
                &loader.matrix(query)?,
                &loader.matrix(Part::KeyNorm.of(index))?,
            ];
            Ok(HeadNorm::new(
                loader.backend,
                heads,
                weights,
                config.norm_epsilon,
            )?)
        };
        Ok(Self {
            scoring: Scoring {
                window: config.reaches[index].window,
                ..config.scoring.clone()
            },
            block: config.block,
            heads,
            attention_norm: loader.norm(Part::AttentionNorm.of(index))?,
            qkv: loader
                .linear(&[Part::Query, Part::Key, Part::Value].map(|part| part.of(index)))?,
            clip: config.clip,
            head_norm: loader.optional(Part::QueryNorm.of(index), head_norm)?,
            rope: config.reaches[index].rope,
            attention_output: Outlet::load(
                loader,
                index,
                Part::AttentionOutput,
                Part::AttentionPostNorm,
            )?,
            mlp_norm: loader.optional(Part::MlpNorm.of(index), Loader::norm)?,
            mlp: Mlp::load(loader, index)?,
        })
    }
}

impl Mlp {
    fn load(loader: &Loader<'_>, index: usize) -> std::result::Result<Self, Error> {
        let (config, router) = (loader.config, Part::Router.of(index));
        if let Some(mixture) = config.experts.filter(|_| loader.checkpoint.has(router)) {
            let mut experts = Vec::new();
            for expert in 0..mixture.count {
                let parts = [Part::ExpertGate, Part::ExpertUp, Part::ExpertDown];
                let [gate, up, down] = parts.map(|part| part.of_expert(index, expert));
                experts.push((loader.gated(gate, up)?, loader.linear(&[down])?));
            }
            let router = loader.linear(&[router])?;
            return Ok(Self::Experts(Experts::new(
                loader.backend,
                router,
                experts,
                mixture.routing,
            )?));
        }
        let (up, down) = (
            Part::Up.of(index),
            Outlet::load(loader, index, Part::Down, Part::MlpPostNorm)?,
        );
        Ok(match config.activation {
            Gate::Gelu(gelu) if !config.family.is_gated => {
                Self::Plain(loader.linear(&[up])?, loader.backend.clone(), gelu, down)
            }
            _ => Self::Gated(loader.gated(Part::Gate.of(index), up)?, down),
        })
    }
}

impl Outlet {
    fn load(
        loader: &Loader<'_>,
        index: usize,
        linear: Part,
        norm: Part,
    ) -> std::result::Result<Self, Error> {
        Ok(Self {
            linear: loader.linear(&[linear.of(index)])?,
            norm: loader.optional(norm.of(index), Loader::rms_norm)?,
        })
    }

    fn add_to(&self, residual: Tensor, x: &Tensor) -> Result<Tensor> {
        match &self.norm {
            Some(norm) => norm.add_to(residual, &self.linear.forward(x)?),
            None => self.linear.add_to(residual, x),
        }
    }
}
