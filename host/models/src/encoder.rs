//! The transformer encoder, which vision towers and embedding models share.

mod weights;

use candle_core::{Result as Computed, Tensor};
use sconce_kernels::{Dense, FullAttention, Gelu, LayerNorm};

pub(crate) use weights::Weights;

use crate::error::{Error, Problem, quoted};
use crate::fields::Fields;

const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 20;
const MAX_HEADS: usize = 1024;

/// Where a layer's two norms are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Norms {
    /// On the way into attention and the feed-forward part, as in SigLIP.
    Before,
    /// On each sum with the residual, as in BERT.
    After,
}

/// All that an encoder needs besides its weights.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct EncoderConfig {
    pub layers: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub heads: usize,
    pub norm_epsilon: f32,
    pub activation: Gelu,
    pub norms: Norms,
}

impl EncoderConfig {
    /// Absent keys have transformers' defaults: SigLIP's or BERT's, as `norms` says.
    pub fn from_json(fields: &Fields, norms: Norms) -> Result<Self, Problem> {
        let (activation, epsilon) = match norms {
            Norms::Before => ("gelu_pytorch_tanh", 1e-6),
            Norms::After => ("gelu", 1e-12),
        };
        let name = fields.get("hidden_act")?.unwrap_or(activation);
        let activation = Gelu::named(name).ok_or_else(|| {
            let name = quoted(name);
            format!("the activation {name} is not supported in an encoder; only GELU is")
        })?;
        let hidden_size = fields.size("hidden_size", Some(768), MAX_WIDTH)?;
        let heads = fields.size("num_attention_heads", Some(12), MAX_HEADS)?;
        if !hidden_size.is_multiple_of(heads) {
            return Err(format!(
                "{heads} attention heads cannot share a hidden size of {hidden_size} evenly"
            ));
        }
        Ok(Self {
            layers: fields.size("num_hidden_layers", Some(12), MAX_LAYERS)?,
            hidden_size,
            intermediate_size: fields.size("intermediate_size", Some(3072), MAX_WIDTH)?,
            heads,
            norm_epsilon: fields.positive("layer_norm_eps", Some(epsilon))?,
            activation,
            norms,
        })
    }
}

/// What a family calls the parts of a layer.
pub(crate) struct LayerNames {
    pub query: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    pub output: &'static str,
    pub attention_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub mlp_norm: &'static str,
}

/// A stack of layers over ragged batches: sequences lie end to end, with no padding.
pub(crate) struct Encoder {
    layers: Vec<Layer>,
    attention: FullAttention,
    activation: Gelu,
    norms: Norms,
}

struct Layer {
    qkv: Dense,
    output: Dense,
    attention_norm: LayerNorm,
    up: Dense,
    down: Dense,
    mlp_norm: LayerNorm,
}

impl Encoder {
    /// Reads the tensors `{prefix}.{layer}.{name}.weight`, and their biases.
    pub fn load(
        config: &EncoderConfig,
        weights: &Weights<'_>,
        prefix: &str,
        names: &LayerNames,
    ) -> Result<Self, Error> {
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let layer = |index| -> Result<Layer, Error> {
            let stem = |name| format!("{prefix}.{index}.{name}");
            let norm = |name| weights.layer_norm(&stem(name), hidden, config.norm_epsilon);
            let qkv = [names.query, names.key, names.value].map(stem);
            Ok(Layer {
                qkv: weights.stacked(&qkv, hidden, hidden)?,
                output: weights.dense(&stem(names.output), hidden, hidden)?,
                attention_norm: norm(names.attention_norm)?,
                up: weights.dense(&stem(names.up), inner, hidden)?,
                down: weights.dense(&stem(names.down), hidden, inner)?,
                mlp_norm: norm(names.mlp_norm)?,
            })
        };
        Ok(Self {
            layers: (0..config.layers).map(layer).collect::<Result<_, _>>()?,
            attention: FullAttention::new(weights.backend(), config.heads, hidden / config.heads),
            activation: config.activation,
            norms: config.norms,
        })
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    /// Takes `x` through one layer. Its sequences have `lens` rows, and its storage may be reused.
    pub fn layer(&self, index: usize, x: Tensor, lens: &[usize]) -> Computed<Tensor> {
        let layer = &self.layers[index];
        let attend = |x: &Tensor| self.attention.within(&layer.qkv.forward(x)?, lens);
        let expand = |x: &Tensor| layer.up.activated(x, self.activation);
        match self.norms {
            Norms::Before => {
                let attended = attend(&layer.attention_norm.forward(&x)?)?;
                let x = layer.output.add_to(x, &attended)?;
                let expanded = expand(&layer.mlp_norm.forward(&x)?)?;
                layer.down.add_to(x, &expanded)
            }
            Norms::After => {
                let attended = attend(&x)?;
                let x = layer.output.add_to(x, &attended)?;
                let x = layer.attention_norm.forward(&x)?;
                let expanded = expand(&x)?;
                layer.mlp_norm.forward(&layer.down.add_to(x, &expanded)?)
            }
        }
    }

    /// As [`Encoder::layer`], through all of them.
    pub fn forward(&self, x: Tensor, lens: &[usize]) -> Computed<Tensor> {
        (0..self.layers()).try_fold(x, |x, index| self.layer(index, x, lens))
    }
}
