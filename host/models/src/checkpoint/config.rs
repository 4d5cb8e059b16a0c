//! The decoder's sizes, from `config.json` or a GGUF header.
//!
//! A setting that the decoder would ignore, and so compute wrongly, is refused here by name.

use super::rope;
use crate::error::{Problem, quoted};
use crate::fields::Fields;

pub(super) const ARCHITECTURE: &str = "llama";

pub(crate) const MAX_VOCAB_SIZE: usize = 1 << 21;
const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 20;
const MAX_HEADS: usize = 1024;
const MAX_HEAD_DIM: usize = 1024;
pub(crate) const MAX_CONTEXT_LENGTH: usize = 1 << 24;

/// All that the decoder needs besides its weights.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DecoderConfig {
    pub layers: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub vocab_size: usize,
    pub context_length: usize,
    pub norm_epsilon: f32,
    /// The `head_dim / 2` inverse frequencies of RoPE, with any scaling applied.
    pub rope_frequencies: Vec<f32>,
}

impl DecoderConfig {
    /// Absent keys have the defaults of transformers' `LlamaConfig`, but for the model's size.
    pub(crate) fn from_json(fields: &Fields) -> Result<Self, Problem> {
        check_architecture(fields.require("model_type")?)?;
        if let Some(quantization) = fields.get::<Fields>("quantization_config")? {
            let method = quoted(quantization.get("quant_method")?.unwrap_or("unnamed"));
            return Err(format!(
                "the quantization method {method} is not supported; use the original weights or \
                 a GGUF file"
            ));
        }
        for key in ["attention_bias", "mlp_bias", "rope_interleaved"] {
            if fields.flag(key)? {
                return Err(format!("a model with `{key}` is not supported"));
            }
        }
        match fields.get("hidden_act")? {
            None | Some("silu" | "swish") => {}
            Some(other) => {
                return Err(format!(
                    "the activation {} is not supported; only \"silu\" is",
                    quoted(other)
                ));
            }
        }

        let hidden_size = fields.size("hidden_size", None, MAX_WIDTH)?;
        let heads = fields.size("num_attention_heads", None, MAX_HEADS)?;
        let head_dim = fields.size("head_dim", Some(hidden_size / heads), MAX_HEAD_DIM)?;
        Self {
            layers: fields.size("num_hidden_layers", None, MAX_LAYERS)?,
            hidden_size,
            intermediate_size: fields.size("intermediate_size", None, MAX_WIDTH)?,
            heads,
            kv_heads: fields.size("num_key_value_heads", Some(heads), MAX_HEADS)?,
            head_dim,
            vocab_size: fields.size("vocab_size", None, MAX_VOCAB_SIZE)?,
            context_length: fields.size(
                "max_position_embeddings",
                Some(2048),
                MAX_CONTEXT_LENGTH,
            )?,
            norm_epsilon: fields.positive("rms_norm_eps", Some(1e-6))?,
            rope_frequencies: rope::from_json(fields, head_dim)?,
        }
        .checked()
    }

    /// Older files do not state the vocabulary's size, which is then the embedding's.
    pub(super) fn from_gguf(
        fields: &Fields,
        embedding_rows: Option<usize>,
    ) -> Result<Self, Problem> {
        check_architecture(fields.require("general.architecture")?)?;
        if fields
            .get::<u64>("llama.expert_count")?
            .is_some_and(|experts| experts > 0)
        {
            return Err("a mixture of experts (`llama.expert_count`) is not supported".into());
        }
        let context_length = fields.size("llama.context_length", None, MAX_CONTEXT_LENGTH)?;
        let window = fields.get::<usize>("llama.attention.sliding_window")?;
        if window.is_some_and(|window| (1..context_length).contains(&window)) {
            return Err("a model with `llama.attention.sliding_window` is not supported".into());
        }

        let hidden_size = fields.size("llama.embedding_length", None, MAX_WIDTH)?;
        let heads = fields.size("llama.attention.head_count", None, MAX_HEADS)?;
        let head_dim = fields.size(
            "llama.attention.key_length",
            Some(hidden_size / heads),
            MAX_HEAD_DIM,
        )?;
        for key in ["llama.attention.value_length", "llama.rope.dimension_count"] {
            let size = fields.size(key, Some(head_dim), MAX_HEAD_DIM)?;
            if size != head_dim {
                return Err(format!(
                    "`{key}` is {size}, and only the head size, {head_dim}, is supported"
                ));
            }
        }
        Self {
            layers: fields.size("llama.block_count", None, MAX_LAYERS)?,
            hidden_size,
            intermediate_size: fields.size("llama.feed_forward_length", None, MAX_WIDTH)?,
            heads,
            kv_heads: fields.size("llama.attention.head_count_kv", Some(heads), MAX_HEADS)?,
            head_dim,
            vocab_size: fields.size("llama.vocab_size", embedding_rows, MAX_VOCAB_SIZE)?,
            context_length,
            norm_epsilon: fields.positive("llama.attention.layer_norm_rms_epsilon", None)?,
            rope_frequencies: rope::from_gguf(fields, head_dim)?,
        }
        .checked()
    }

    fn checked(self) -> Result<Self, Problem> {
        let Self {
            heads,
            kv_heads,
            head_dim,
            ..
        } = self;
        if !heads.is_multiple_of(kv_heads) {
            return Err(format!(
                "{heads} attention heads cannot share {kv_heads} key-value heads evenly"
            ));
        }
        if !head_dim.is_multiple_of(2) {
            return Err(format!(
                "the head size is {head_dim}, and RoPE needs an even one"
            ));
        }
        Ok(self)
    }
}

fn check_architecture(name: &str) -> Result<(), Problem> {
    if name == ARCHITECTURE {
        return Ok(());
    }
    Err(format!(
        "the architecture {} is not supported; only {ARCHITECTURE:?} is",
        quoted(name)
    ))
}
