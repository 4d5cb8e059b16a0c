//! The families of decoder, each described by how it differs from Llama.

use super::dialects;
use super::names::{self, Names};
use crate::error::{Problem, quoted};
use crate::fields::Fields;
use crate::{bert, vision};

type Adjust = fn(&mut Fields) -> Result<(), Problem>;

#[derive(Debug)]
pub(crate) struct Family {
    /// Its `architecture`, and its `model_type` unless others are listed.
    pub name: &'static str,
    pub(super) model_types: &'static [&'static str],
    /// A key that tells it from a later family of the same `model_type`.
    pub(super) marked_by: Option<&'static str>,
    /// Its `general.architecture`, unless its GGUF files go by another family's.
    pub(super) gguf: Option<&'static str>,

    /// What its `config.json` may leave out, as a JSON object.
    pub(super) defaults: &'static str,
    /// For a key that [`DecoderConfig`](super::DecoderConfig) reads, its own. The last one wins.
    pub(super) keys: &'static [(&'static str, &'static str)],
    /// Works out the settings that `config.json`, or a GGUF header, only implies.
    pub(super) adjust: Adjust,
    pub(super) adjust_gguf: Adjust,
    /// Its tensors on the hub. The first table that has a part names it. A family has the norms of
    /// heads, the norms after a block and the experts only if they are named.
    pub(super) names: &'static [Names],

    pub norm: NormKind,
    pub is_gated: bool,
    /// Whether embeddings are multiplied by the root of their length.
    pub(super) scales_embedding: bool,
    pub(super) windows: Windows,
    pub(super) pairs: Pairs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NormKind {
    Rms,
    /// The same, but the hub's weights are less one.
    RmsFromZero,
    Layer,
}

/// Which layers have the `sliding_window`, unless `layer_types` lists them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Windows {
    All,
    /// From `max_window_layers` on.
    Later,
    /// All but the last of each `sliding_window_pattern`.
    Pattern,
    WithoutRope,
}

/// Where the two dimensions that RoPE turns together lie in a head.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pairs {
    /// In the two halves of those that turn.
    Apart,
    /// Side by side in GGUF, and apart on the hub.
    AdjacentInGguf,
    Adjacent,
    /// Each half of the head is a head of its own, with a position of its own.
    TwoPositions,
}

const BASE: Family = Family {
    name: "",
    model_types: &[],
    marked_by: None,
    gguf: None,
    defaults: "{}",
    keys: &[],
    adjust: |_| Ok(()),
    adjust_gguf: |_| Ok(()),
    names: &[names::LLAMA],
    norm: NormKind::Rms,
    is_gated: true,
    scales_embedding: false,
    windows: Windows::All,
    pairs: Pairs::Apart,
};

const GEMMA: Family = Family {
    keys: &[("hidden_act", "hidden_activation")],
    norm: NormKind::RmsFromZero,
    scales_embedding: true,
    windows: Windows::Pattern,
    ..BASE
};

const GLM: Family = Family {
    defaults: r#"{"max_position_embeddings": 131072, "head_dim": 128, "rms_norm_eps": 1.5625e-7,
        "partial_rotary_factor": 0.5}"#,
    pairs: Pairs::Adjacent,
    ..BASE
};

const GPT: Family = Family {
    norm: NormKind::Layer,
    is_gated: false,
    ..BASE
};

static FAMILIES: [Family; 15] = [
    Family {
        name: "llama",
        gguf: Some("llama"),
        adjust: dialects::llama,
        pairs: Pairs::AdjacentInGguf,
        ..BASE
    },
    Family {
        name: "mistral",
        defaults: r#"{"max_position_embeddings": 131072, "sliding_window": 4096}"#,
        ..BASE
    },
    Family {
        name: "qwen2",
        gguf: Some("qwen2"),
        defaults: r#"{"max_position_embeddings": 32768, "attention_bias": true,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        windows: Windows::Later,
        ..BASE
    },
    Family {
        name: "qwen3",
        gguf: Some("qwen3"),
        defaults: r#"{"max_position_embeddings": 32768, "head_dim": 128,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}"#,
        names: &[names::HEAD_NORMS, names::LLAMA],
        windows: Windows::Later,
        ..BASE
    },
    Family {
        name: "qwen3_moe",
        gguf: Some("qwen3moe"),
        defaults: r#"{"max_position_embeddings": 32768, "num_experts_per_tok": 8,
            "use_sliding_window": false, "sliding_window": 4096}"#,
        keys: &[("num_experts", "num_local_experts")],
        names: &[names::EXPERTS, names::HEAD_NORMS, names::LLAMA],
        ..BASE
    },
    Family {
        name: "gemma2",
        gguf: Some("gemma2"),
        defaults: r#"{"max_position_embeddings": 8192, "head_dim": 256, "tie_word_embeddings": true,
            "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "sliding_window_pattern": 2,
            "attn_logit_softcapping": 50, "final_logit_softcapping": 30}"#,
        adjust_gguf: dialects::gemma2_gguf,
        names: &[names::GEMMA, names::LLAMA],
        ..GEMMA
    },
    Family {
        name: "gemma3",
        model_types: &["gemma3", "gemma3_text"],
        gguf: Some("gemma3"),
        defaults: r#"{"max_position_embeddings": 131072, "vocab_size": 262208, "head_dim": 256,
            "num_attention_heads": 8, "num_key_value_heads": 4, "tie_word_embeddings": true,
            "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "sliding_window_pattern": 6,
            "rope_theta": 1e6, "rope_local_base_freq": 1e4}"#,
        adjust_gguf: |config| dialects::gemma_gguf(config, 62),
        names: &[names::GEMMA, names::HEAD_NORMS, names::LLAMA],
        ..GEMMA
    },
    Family {
        name: "phi3",
        gguf: Some("phi3"),
        defaults: r#"{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}"#,
        ..BASE
    },
    Family {
        name: "smollm3",
        gguf: Some("smollm3"),
        defaults: r#"{"max_position_embeddings": 32768, "tie_word_embeddings": true,
            "use_sliding_window": false, "rope_theta": 2e6, "no_rope_layer_interval": 4}"#,
        windows: Windows::WithoutRope,
        pairs: Pairs::AdjacentInGguf,
        ..BASE
    },
    Family { name: "glm", ..GLM },
    Family {
        name: "glm4",
        gguf: Some("glm4"),
        names: &[names::GLM4, names::LLAMA],
        ..GLM
    },
    Family {
        name: "chatglm1",
        model_types: &["chatglm"],
        marked_by: Some("inner_hidden_size"),
        defaults: r#"{"hidden_act": "gelu_new", "layernorm_epsilon": 1e-5, "attention_bias": true,
            "tie_word_embeddings": true, "partial_rotary_factor": 0.5}"#,
        keys: &[
            ("num_hidden_layers", "num_layers"),
            ("intermediate_size", "inner_hidden_size"),
            ("max_position_embeddings", "max_sequence_length"),
            ("rms_norm_eps", "layernorm_epsilon"),
        ],
        adjust: dialects::chatglm1,
        names: &[names::CHATGLM1],
        pairs: Pairs::TwoPositions,
        ..GPT
    },
    Family {
        name: "chatglm",
        gguf: Some("chatglm"),
        defaults: r#"{"layernorm_epsilon": 1e-5, "partial_rotary_factor": 0.5}"#,
        keys: &[
            ("num_hidden_layers", "num_layers"),
            ("intermediate_size", "ffn_hidden_size"),
            ("num_key_value_heads", "multi_query_group_num"),
            ("head_dim", "kv_channels"),
            ("vocab_size", "padded_vocab_size"),
            ("max_position_embeddings", "seq_length"),
            ("rms_norm_eps", "layernorm_epsilon"),
            ("attention_bias", "add_qkv_bias"),
        ],
        adjust: dialects::chatglm,
        names: &[names::CHATGLM],
        ..GLM
    },
    Family {
        name: "falcon",
        model_types: &["falcon", "RefinedWebModel", "RefinedWeb"],
        gguf: Some("falcon"),
        defaults: r#"{"activation": "gelu", "layer_norm_epsilon": 1e-5, "expansion_ratio": 4,
            "tie_word_embeddings": true, "parallel_attn": true, "multi_query": true}"#,
        keys: &[
            ("hidden_size", "n_embed"),
            ("num_hidden_layers", "n_layer"),
            ("num_attention_heads", "n_head"),
            ("num_key_value_heads", "n_head_kv"),
            ("num_key_value_heads", "num_kv_heads"),
            ("intermediate_size", "ffn_hidden_size"),
            ("rms_norm_eps", "layer_norm_epsilon"),
            ("hidden_act", "activation"),
            ("attention_bias", "bias"),
        ],
        adjust: dialects::falcon,
        names: &[names::FALCON],
        ..GPT
    },
    Family {
        name: "mpt",
        gguf: Some("mpt"),
        defaults: r#"{"hidden_act": "gelu", "layer_norm_epsilon": 1e-5, "expansion_ratio": 4,
            "tie_word_embeddings": true, "alibi_bias_max": 8}"#,
        keys: &[
            ("hidden_size", "d_model"),
            ("num_hidden_layers", "n_layers"),
            ("num_attention_heads", "n_heads"),
            ("max_position_embeddings", "max_seq_len"),
            ("rms_norm_eps", "layer_norm_epsilon"),
        ],
        adjust: dialects::mpt,
        names: &[names::MPT],
        ..GPT
    },
];

impl Family {
    pub(super) fn of_config(config: &Fields) -> Result<&'static Self, Problem> {
        let name: &str = config.require("model_type")?;
        let is_it = |family: &&Self| {
            family.model_types().contains(&name)
                && family
                    .marked_by
                    .is_none_or(|key| config.value(key).is_some())
        };
        let known = FAMILIES.iter().flat_map(Self::model_types);
        let refuse = || {
            unknown(
                name,
                known
                    .chain(bert::model_types())
                    .chain(vision::MODEL_TYPES)
                    .copied(),
            )
        };
        FAMILIES.iter().find(is_it).ok_or_else(refuse)
    }

    pub(super) fn of_gguf(header: &Fields) -> Result<&'static Self, Problem> {
        let name = header.require("general.architecture")?;
        let found = FAMILIES.iter().find(|family| family.gguf == Some(name));
        found.ok_or_else(|| unknown(name, FAMILIES.iter().filter_map(|family| family.gguf)))
    }

    fn model_types(&self) -> &[&'static str] {
        match self.model_types {
            [] => std::slice::from_ref(&self.name),
            listed => listed,
        }
    }
}

fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Problem {
    let mut known: Vec<_> = known.collect();
    known.sort_by_key(|name| name.to_lowercase());
    known.dedup();
    format!(
        "the architecture {} is not supported; the known ones are {}",
        quoted(name),
        known.join(", ")
    )
}
