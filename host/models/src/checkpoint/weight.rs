//! The decoder's weights: their shapes, and their names in each format.

use super::DecoderConfig;

/// One of a decoder's tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Weight {
    Embedding,
    FinalNorm,
    /// Absent when it is tied to the embedding.
    Output,
    Layer(usize, LayerWeight),
}

/// One of a layer's tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LayerWeight {
    AttentionNorm,
    Query,
    Key,
    Value,
    AttentionOutput,
    MlpNorm,
    Gate,
    Up,
    Down,
}

/// A convention for naming and ordering weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    Hub,
    Gguf,
}

impl Layout {
    fn layer_prefix(self) -> &'static str {
        match self {
            Self::Hub => "model.layers.",
            Self::Gguf => "blk.",
        }
    }

    /// Whether leaving out a tensor that the decoder does not know would change the logits.
    /// Files also carry harmless ones, such as saved RoPE tables and heads from training.
    pub fn affects_output(self, name: &str) -> bool {
        match self {
            Self::Hub => {
                (name.starts_with("model.") || name.starts_with("lm_head."))
                    && !name.contains(".rotary_emb.")
            }
            Self::Gguf => true,
        }
    }
}

impl Weight {
    pub(super) fn all(layers: usize) -> impl Iterator<Item = Self> {
        use LayerWeight::*;
        let parts = [
            AttentionNorm,
            Query,
            Key,
            Value,
            AttentionOutput,
            MlpNorm,
            Gate,
            Up,
            Down,
        ];
        let in_layers =
            (0..layers).flat_map(move |layer| parts.map(|part| Self::Layer(layer, part)));
        [Self::Embedding, Self::FinalNorm, Self::Output]
            .into_iter()
            .chain(in_layers)
    }

    pub(super) fn name(self, layout: Layout) -> String {
        use LayerWeight::*;
        let (hub, gguf) = match self {
            Self::Embedding => ("model.embed_tokens", "token_embd"),
            Self::FinalNorm => ("model.norm", "output_norm"),
            Self::Output => ("lm_head", "output"),
            Self::Layer(_, AttentionNorm) => ("input_layernorm", "attn_norm"),
            Self::Layer(_, Query) => ("self_attn.q_proj", "attn_q"),
            Self::Layer(_, Key) => ("self_attn.k_proj", "attn_k"),
            Self::Layer(_, Value) => ("self_attn.v_proj", "attn_v"),
            Self::Layer(_, AttentionOutput) => ("self_attn.o_proj", "attn_output"),
            Self::Layer(_, MlpNorm) => ("post_attention_layernorm", "ffn_norm"),
            Self::Layer(_, Gate) => ("mlp.gate_proj", "ffn_gate"),
            Self::Layer(_, Up) => ("mlp.up_proj", "ffn_up"),
            Self::Layer(_, Down) => ("mlp.down_proj", "ffn_down"),
        };
        let stem = if layout == Layout::Hub { hub } else { gguf };
        match self {
            Self::Layer(layer, _) => format!("{}{layer}.{stem}.weight", layout.layer_prefix()),
            _ => format!("{stem}.weight"),
        }
    }

    /// Rows and columns. A vector is one row.
    pub(super) fn shape(self, config: &DecoderConfig) -> (usize, usize) {
        use LayerWeight::*;
        let hidden = config.hidden_size;
        match self {
            Self::Embedding | Self::Output => (config.vocab_size, hidden),
            Self::FinalNorm | Self::Layer(_, AttentionNorm | MlpNorm) => (1, hidden),
            Self::Layer(_, Query) => (config.heads * config.head_dim, hidden),
            Self::Layer(_, Key | Value) => (config.kv_heads * config.head_dim, hidden),
            Self::Layer(_, AttentionOutput) => (hidden, config.heads * config.head_dim),
            Self::Layer(_, Gate | Up) => (config.intermediate_size, hidden),
            Self::Layer(_, Down) => (hidden, config.intermediate_size),
        }
    }
}
