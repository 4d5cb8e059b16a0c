//! Puts every family's settings, from either format, under one set of keys. Those are transformers'
//! own where it has one.

use serde_json::{Map, Value};

use super::family::Family;
use crate::error::{Problem, quoted};
use crate::fields::{self, Fields};
use crate::files;
use crate::gguf::Metadata;

/// For these, `null` turns a default off. For any other it is as if the key were absent.
const SWITCHED_OFF_BY_NULL: [&str; 3] = [
    "sliding_window",
    "attn_logit_softcapping",
    "final_logit_softcapping",
];

/// With a GGUF header's keys, less the architecture before them. The last one wins.
const GGUF_KEYS: &[(&str, &str)] = &[
    ("num_hidden_layers", "block_count"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("value_dim", "attention.value_length"),
    ("vocab_size", "vocab_size"),
    ("max_position_embeddings", "context_length"),
    ("rms_norm_eps", "attention.layer_norm_epsilon"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("is_causal", "attention.causal"),
    ("softmax_scale", "attention.scale"),
    ("sliding_window", "attention.sliding_window"),
    ("sliding_window_pattern", "attention.sliding_window_pattern"),
    ("no_rope_layers", "attention.rope_pattern"),
    ("alibi_bias_max", "attention.max_alibi_bias"),
    ("clip_qkv", "attention.clamp_kqv"),
    ("attn_logit_softcapping", "attn_logit_softcapping"),
    ("final_logit_softcapping", "final_logit_softcapping"),
    ("num_experts", "expert_count"),
    ("num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "expert_feed_forward_length"),
    ("rotary_dim", "rope.dimension_count"),
    ("mrope_section", "rope.dimension_sections"),
    ("rope_theta", "rope.freq_base"),
    ("rope_local_base_freq", "rope.freq_base_swa"),
    (
        "original_max_position_embeddings",
        "rope.scaling.original_context_length",
    ),
];

/// Those that go in `rope_scaling`.
const GGUF_SCALING_KEYS: &[(&str, &str)] = &[
    ("rope_type", "rope.scaling.type"),
    ("factor", "rope.scale_linear"),
    ("factor", "rope.scaling.factor"),
    ("attention_factor", "rope.scaling.attn_factor"),
    ("attention_factor", "rope.scaling.yarn_attn_factor"),
    ("beta_fast", "rope.scaling.yarn_beta_fast"),
    ("beta_slow", "rope.scaling.yarn_beta_slow"),
    ("truncate", "rope.scaling.yarn_truncate"),
];

/// In GGUF, 0 stands for none in these.
const ABSENT_IF_ZERO: [&str; 6] = [
    "sliding_window",
    "clip_qkv",
    "num_experts",
    "softmax_scale",
    "final_logit_softcapping",
    "factor",
];

pub(super) struct Settings {
    pub family: &'static Family,
    pub fields: Fields,
    /// Keys with what the file calls them, the best name first.
    own_keys: Vec<(&'static str, String)>,
}

impl Settings {
    pub fn from_json(config: &Fields) -> Result<Self, Problem> {
        let family = Family::of_config(config)?;
        if let Some(quantization) = config.get::<Fields>("quantization_config")? {
            let method = quoted(quantization.get("quant_method")?.unwrap_or("unnamed"));
            return Err(format!(
                "the quantization method {method} is not supported; use the original weights or \
                 a GGUF file"
            ));
        }
        let text: Option<Fields> = config.get("text_config")?;
        let mut settings = Self::new(family, &text.as_ref().unwrap_or(config).0)?;
        let adjusted = (family.adjust)(&mut settings.fields);
        adjusted.map_err(|problem| settings.in_own_words(problem))?;
        Ok(settings)
    }

    pub fn from_gguf(metadata: &Metadata) -> Result<Self, Problem> {
        let family = Family::of_gguf(&metadata.fields)?;
        let mut settings = Self::new(family, &Map::new())?;
        settings.own_keys.clear();
        let fields = &mut settings.fields;
        // These are the hub's defaults alone.
        for key in [
            "num_key_value_heads",
            "head_dim",
            "vocab_size",
            "sliding_window",
            "use_sliding_window",
            "attention_bias",
        ] {
            fields.0.remove(key);
        }
        fields.set("tie_word_embeddings", true);
        fields.set("norm_topk_prob", true);

        let mut scaling = Fields::default();
        for (keys, target) in [(GGUF_KEYS, &mut *fields), (GGUF_SCALING_KEYS, &mut scaling)] {
            for &(key, own) in keys {
                let own = format!("{}.{own}", family.gguf.unwrap_or_default());
                let list = metadata
                    .number_lists
                    .get(&own)
                    .map(|list| Value::from(list.clone()));
                let value = list.or(metadata.fields.value(&own).cloned());
                let is_none =
                    |value: &Value| ABSENT_IF_ZERO.contains(&key) && value.as_f64() == Some(0.0);
                let place = if value.is_some() {
                    0
                } else {
                    settings.own_keys.len()
                };
                settings.own_keys.insert(place, (key, own));
                if let Some(value) = value {
                    target.set(key, Some(value).filter(|value| !is_none(value)));
                }
            }
        }
        if scaling.value("factor").is_some() && scaling.value("rope_type").is_none() {
            scaling.set("rope_type", "linear");
        }
        fields.set("rope_scaling", scaling.0);

        let length = format!("{}.context_length", family.gguf.unwrap_or_default());
        metadata
            .fields
            .value(&length)
            .ok_or_else(|| fields::missing(&length))?;
        let adjusted = (family.adjust_gguf)(fields);
        adjusted.map_err(|problem| settings.in_own_words(problem))?;
        Ok(settings)
    }

    fn new(family: &'static Family, given: &Map<String, Value>) -> Result<Self, Problem> {
        let mut fields: Fields = files::parse_json(family.defaults)?;
        for (key, value) in given {
            if !value.is_null() || SWITCHED_OFF_BY_NULL.contains(&key.as_str()) {
                fields.set(key, value.clone());
            }
        }
        let mut own_keys = Vec::new();
        for &(key, own) in family.keys {
            match fields.value(own).cloned() {
                Some(value) => fields.set(key, value),
                None if fields.value(key).is_some() => continue,
                None => {}
            }
            own_keys.insert(0, (key, own.to_owned()));
        }
        Ok(Self {
            family,
            fields,
            own_keys,
        })
    }

    /// Names keys as the file does.
    pub fn in_own_words(&self, problem: Problem) -> Problem {
        let reword = |problem: Problem, (key, own): &(&str, String)| {
            problem.replace(&format!("`{key}`"), &format!("`{own}`"))
        };
        self.own_keys.iter().fold(problem, reword)
    }
}
