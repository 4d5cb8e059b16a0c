//! The names of the decoder's tensors, less `.weight` or `.bias`.

use super::weight::Part::{self, *};

/// Where a part has several names, a file may use any. The first that is there is taken.
pub(super) type Names = &'static [(Part, &'static str)];

pub(super) const LLAMA: Names = &[
    (Embedding, "model.embed_tokens"),
    (FinalNorm, "model.norm"),
    (Output, "lm_head"),
    (AttentionNorm, "model.layers.{layer}.input_layernorm"),
    (Query, "model.layers.{layer}.self_attn.q_proj"),
    (Key, "model.layers.{layer}.self_attn.k_proj"),
    (Value, "model.layers.{layer}.self_attn.v_proj"),
    (Qkv, "model.layers.{layer}.self_attn.qkv_proj"),
    (AttentionOutput, "model.layers.{layer}.self_attn.o_proj"),
    (MlpNorm, "model.layers.{layer}.post_attention_layernorm"),
    (Gate, "model.layers.{layer}.mlp.gate_proj"),
    (Up, "model.layers.{layer}.mlp.up_proj"),
    (GateUp, "model.layers.{layer}.mlp.gate_up_proj"),
    (Down, "model.layers.{layer}.mlp.down_proj"),
];

pub(super) const HEAD_NORMS: Names = &[
    (QueryNorm, "model.layers.{layer}.self_attn.q_norm"),
    (KeyNorm, "model.layers.{layer}.self_attn.k_norm"),
];

pub(super) const EXPERTS: Names = &[
    (Router, "model.layers.{layer}.mlp.gate"),
    (
        ExpertGate,
        "model.layers.{layer}.mlp.experts.{expert}.gate_proj",
    ),
    (
        ExpertUp,
        "model.layers.{layer}.mlp.experts.{expert}.up_proj",
    ),
    (
        ExpertDown,
        "model.layers.{layer}.mlp.experts.{expert}.down_proj",
    ),
];

pub(super) const GEMMA: Names = &[
    (
        AttentionPostNorm,
        "model.layers.{layer}.post_attention_layernorm",
    ),
    (MlpNorm, "model.layers.{layer}.pre_feedforward_layernorm"),
    (
        MlpPostNorm,
        "model.layers.{layer}.post_feedforward_layernorm",
    ),
];

pub(super) const GLM4: Names = &[
    (
        AttentionPostNorm,
        "model.layers.{layer}.post_self_attn_layernorm",
    ),
    (MlpPostNorm, "model.layers.{layer}.post_mlp_layernorm"),
];

pub(super) const CHATGLM: Names = &[
    (Embedding, "transformer.embedding.word_embeddings"),
    (FinalNorm, "transformer.encoder.final_layernorm"),
    (Output, "transformer.output_layer"),
    (
        AttentionNorm,
        "transformer.encoder.layers.{layer}.input_layernorm",
    ),
    (
        Qkv,
        "transformer.encoder.layers.{layer}.self_attention.query_key_value",
    ),
    (
        AttentionOutput,
        "transformer.encoder.layers.{layer}.self_attention.dense",
    ),
    (
        MlpNorm,
        "transformer.encoder.layers.{layer}.post_attention_layernorm",
    ),
    (
        GateUp,
        "transformer.encoder.layers.{layer}.mlp.dense_h_to_4h",
    ),
    (Down, "transformer.encoder.layers.{layer}.mlp.dense_4h_to_h"),
];

pub(super) const CHATGLM1: Names = &[
    (Embedding, "transformer.word_embeddings"),
    (FinalNorm, "transformer.final_layernorm"),
    (Output, "lm_head"),
    (AttentionNorm, "transformer.layers.{layer}.input_layernorm"),
    (
        GroupedQkv,
        "transformer.layers.{layer}.attention.query_key_value",
    ),
    (
        AttentionOutput,
        "transformer.layers.{layer}.attention.dense",
    ),
    (
        MlpNorm,
        "transformer.layers.{layer}.post_attention_layernorm",
    ),
    (Up, "transformer.layers.{layer}.mlp.dense_h_to_4h"),
    (Down, "transformer.layers.{layer}.mlp.dense_4h_to_h"),
];

pub(super) const FALCON: Names = &[
    (Embedding, "transformer.word_embeddings"),
    (FinalNorm, "transformer.ln_f"),
    (Output, "lm_head"),
    (AttentionNorm, "transformer.h.{layer}.input_layernorm"),
    (AttentionNorm, "transformer.h.{layer}.ln_attn"),
    (
        GroupedQkv,
        "transformer.h.{layer}.self_attention.query_key_value",
    ),
    (
        AttentionOutput,
        "transformer.h.{layer}.self_attention.dense",
    ),
    (MlpNorm, "transformer.h.{layer}.post_attention_layernorm"),
    (MlpNorm, "transformer.h.{layer}.ln_mlp"),
    (Up, "transformer.h.{layer}.mlp.dense_h_to_4h"),
    (Down, "transformer.h.{layer}.mlp.dense_4h_to_h"),
];

pub(super) const MPT: Names = &[
    (Embedding, "transformer.wte"),
    (FinalNorm, "transformer.norm_f"),
    (Output, "lm_head"),
    (AttentionNorm, "transformer.blocks.{layer}.norm_1"),
    (Qkv, "transformer.blocks.{layer}.attn.Wqkv"),
    (AttentionOutput, "transformer.blocks.{layer}.attn.out_proj"),
    (MlpNorm, "transformer.blocks.{layer}.norm_2"),
    (Up, "transformer.blocks.{layer}.ffn.up_proj"),
    (Down, "transformer.blocks.{layer}.ffn.down_proj"),
];

/// Every family's. An expert's matrix is a slice of a tensor that has them all.
pub(super) const GGUF: Names = &[
    (Embedding, "token_embd"),
    (FinalNorm, "output_norm"),
    (Output, "output"),
    (AttentionNorm, "blk.{layer}.attn_norm"),
    (Query, "blk.{layer}.attn_q"),
    (Key, "blk.{layer}.attn_k"),
    (Value, "blk.{layer}.attn_v"),
    (Qkv, "blk.{layer}.attn_qkv"),
    (QueryNorm, "blk.{layer}.attn_q_norm"),
    (KeyNorm, "blk.{layer}.attn_k_norm"),
    (AttentionOutput, "blk.{layer}.attn_output"),
    (AttentionPostNorm, "blk.{layer}.post_attention_norm"),
    (MlpNorm, "blk.{layer}.ffn_norm"),
    (Gate, "blk.{layer}.ffn_gate"),
    (Up, "blk.{layer}.ffn_up"),
    (GateUp, "blk.{layer}.ffn_up"),
    (Down, "blk.{layer}.ffn_down"),
    (MlpPostNorm, "blk.{layer}.post_ffw_norm"),
    (Router, "blk.{layer}.ffn_gate_inp"),
    (ExpertGate, "blk.{layer}.ffn_gate_exps"),
    (ExpertUp, "blk.{layer}.ffn_up_exps"),
    (ExpertDown, "blk.{layer}.ffn_down_exps"),
];

/// Where a parallel block has two norms, the second is the attention's.
pub(super) const PARALLEL_GGUF: Names = &[
    (AttentionNorm, "blk.{layer}.attn_norm_2"),
    (AttentionNorm, "blk.{layer}.attn_norm"),
    (MlpNorm, "blk.{layer}.attn_norm"),
];

/// Where a multimodal checkpoint keeps its text model, and what a plain one calls that.
pub(super) const NESTED: [(&str, &str); 3] = [
    ("language_model.model.", "model."),
    ("language_model.lm_head.", "lm_head."),
    ("model.language_model.", "model."),
];

/// Whether leaving out a tensor of the hub's that the decoder does not know would change the
/// logits. Files also carry harmless ones: RoPE tables, heads from training, a vision tower.
pub(super) fn affects_output(name: &str) -> bool {
    let own = ["model.", "transformer.", "lm_head."];
    let harmless = [
        ".rotary_emb.",
        ".rotary_pos_emb.",
        "model.vision_tower.",
        "model.multi_modal_projector.",
    ];
    own.iter().any(|prefix| name.starts_with(prefix))
        && !harmless.iter().any(|part| name.contains(part))
}
