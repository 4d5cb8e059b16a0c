//! What some families' settings imply, written out in the keys that the decoder reads.

use serde_json::json;

use crate::error::Problem;
use crate::fields::Fields;

/// A model that was converted to Llama may keep a window, which transformers ignores.
pub(super) fn llama(config: &mut Fields) -> Result<(), Problem> {
    config.0.remove("sliding_window");
    Ok(())
}

/// GGUF does not record the scale of attention. It is unusual only in the 27B models, which are
/// known by their number of layers.
pub(super) fn gemma_gguf(config: &mut Fields, layers_of_27b: usize) -> Result<(), Problem> {
    config.0.remove("query_pre_attn_scalar");
    if config.get("num_hidden_layers")? == Some(layers_of_27b) {
        let width = config.positive("hidden_size", None)?;
        let heads = config.positive("num_attention_heads", None)?;
        config.set("query_pre_attn_scalar", width / heads);
    }
    Ok(())
}

/// The first conversions do not record the window.
pub(super) fn gemma2_gguf(config: &mut Fields) -> Result<(), Problem> {
    config.0.entry("sliding_window").or_insert(4096.into());
    gemma_gguf(config, 46)
}

pub(super) fn chatglm1(config: &mut Fields) -> Result<(), Problem> {
    require_on(config, "position_encoding_2d")?;
    // The publisher's code has 2 × 28 here, whatever the number of layers.
    config.set("residual_gain", 56f32.sqrt());
    Ok(())
}

pub(super) fn chatglm(config: &mut Fields) -> Result<(), Problem> {
    require_on(config, "multi_query_attention")?;
    require_on(config, "rmsnorm")?;
    // ChatGLM2 divides positions by the ratio, and its successors multiply the base. Only their
    // code, and so their name, tells them apart.
    let ratio = config.positive("rope_ratio", Some(1.0))?;
    let name: &str = config.get("_name_or_path")?.unwrap_or_default();
    if name.to_lowercase().contains("chatglm2") {
        config.set("rope_scaling", json!({"type": "linear", "factor": ratio}));
    } else {
        config.set("rope_theta", 10_000.0 * ratio);
    }
    Ok(())
}

pub(super) fn falcon(config: &mut Fields) -> Result<(), Problem> {
    let has_groups =
        config.flag("new_decoder_architecture")? || config.value("n_head_kv").is_some();
    if !has_groups {
        let heads = config.flag("multi_query")?.then_some(1);
        config.set("num_key_value_heads", heads);
    }
    if config.flag("alibi")? {
        config.set("alibi_bias_max", 8);
        config.set("alibi_is_scaled", true);
    }
    Ok(())
}

pub(super) fn mpt(config: &mut Fields) -> Result<(), Problem> {
    let attention: Fields = config.get("attn_config")?.unwrap_or_default();
    let given = attention
        .0
        .into_iter()
        .filter(|(_, value)| !value.is_null());
    config.0.extend(given);
    require_on(config, "alibi")?;
    let heads = match config.get("attn_type")? {
        Some("multiquery_attention") => Some(1),
        _ => config.get::<usize>("kv_n_heads")?,
    };
    config.set("num_key_value_heads", heads);
    Ok(())
}

fn require_on(config: &Fields, key: &str) -> Result<(), Problem> {
    match config.get(key)? {
        Some(false) => Err(format!("a model without `{key}` is not supported")),
        _ => Ok(()),
    }
}
