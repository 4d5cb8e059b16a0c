//! The decoder's sizes and features, from `config.json` or a GGUF header.
//!
//! A setting that the decoder would ignore, and so compute wrongly, is refused here by name.

use sconce_kernels::{Gate, Gelu, Heads, Routing, Scoring};
use serde_json::Value;

use super::family::{Family, NormKind, Pairs, Windows};
use super::rope::{self, RopeConfig};
use super::settings::Settings;
use super::{Part, finder};
use crate::error::{Problem, quoted};
use crate::fields::Fields;

pub(crate) const MAX_VOCAB_SIZE: usize = 1 << 21;
const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 20;
const MAX_HEADS: usize = 1024;
pub(super) const MAX_HEAD_DIM: usize = 1024;
const MAX_EXPERTS: usize = 1024;
pub(crate) const MAX_CONTEXT_LENGTH: usize = 1 << 24;

/// Each must be off or absent.
const UNSUPPORTED: [&str; 10] = [
    "mlp_bias",
    "add_bias_linear",
    "rope_interleaved",
    "mrope_section",
    "use_bidirectional_attention",
    "apply_residual_connection_post_layernorm",
    "pre_seq_len",
    "prefix_lm",
    "qk_ln",
    "logit_scale",
];

/// All that the decoder needs besides its weights.
#[derive(Debug, Clone)]
pub(crate) struct DecoderConfig {
    pub family: &'static Family,
    pub layers: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub vocab_size: usize,
    pub context_length: usize,
    pub norm_epsilon: f32,
    pub activation: Gate,
    pub block: Block,
    pub experts: Option<ExpertsConfig>,
    pub embedding_scale: Option<f32>,
    pub logit_cap: Option<f32>,
    /// The largest size of a query, key or value.
    pub clip: Option<f32>,
    /// Every layer's, less its window.
    pub scoring: Scoring,
    /// For each layer.
    pub reaches: Vec<Reach>,
    pub ropes: Vec<RopeConfig>,
    pub infill: Option<Infill>,
    pub(super) may_tie: bool,
    pub(super) has_attention_bias: bool,
}

/// How a layer's attention and feed-forward part join the residual.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Block {
    /// One after the other.
    Serial,
    /// Both read the layer's input.
    Parallel,
    /// One after the other, and the residual is each one's normalized input, times this.
    Rescaled(f32),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ExpertsConfig {
    pub count: usize,
    /// The intermediate size of each.
    pub size: usize,
    pub routing: Routing,
}

/// How one layer's attention treats positions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reach {
    pub window: Option<usize>,
    /// Which of the `ropes` it uses.
    pub rope: Option<usize>,
}

/// The tokens by which ChatGLM-6B's prompt says where the reply belongs, and where it begins.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Infill {
    /// The first that the prompt has counts.
    pub masks: [u32; 2],
    pub start: u32,
}

impl DecoderConfig {
    pub(crate) fn from_json(fields: &Fields) -> Result<Self, Problem> {
        Self::new(&Settings::from_json(fields)?)
    }

    pub(super) fn new(settings: &Settings) -> Result<Self, Problem> {
        Self::read(settings.family, &settings.fields)
            .map_err(|problem| settings.in_own_words(problem))
    }

    fn read(family: &'static Family, fields: &Fields) -> Result<Self, Problem> {
        let is_on = |key: &&&str| {
            fields
                .value(key)
                .is_some_and(|value| *value != false && *value != 0)
        };
        if let Some(key) = UNSUPPORTED.iter().find(is_on) {
            return Err(format!("a model with `{key}` is not supported"));
        }
        if fields.get("is_causal")? == Some(false) {
            return Err("a model without `is_causal` is not supported".into());
        }

        let layers = fields.size("num_hidden_layers", None, MAX_LAYERS)?;
        let hidden_size = fields.size("hidden_size", None, MAX_WIDTH)?;
        let heads = read_heads(fields, hidden_size)?;
        let expanded =
            optional(fields, "expansion_ratio")?.map(|ratio| (ratio * hidden_size as f32) as usize);
        let scoring = read_scoring(fields, heads)?;
        let has_two_positions = family.pairs == Pairs::TwoPositions;
        let ropes = match scoring.slopes {
            Some(_) => Vec::new(),
            None => rope::read(fields, heads.dim, has_two_positions)?,
        };
        Ok(Self {
            family,
            layers,
            hidden_size,
            intermediate_size: fields.size("intermediate_size", expanded, MAX_WIDTH)?,
            heads: heads.query,
            kv_heads: heads.kv,
            head_dim: heads.dim,
            vocab_size: fields.size("vocab_size", None, MAX_VOCAB_SIZE)?,
            context_length: fields.size(
                "max_position_embeddings",
                Some(2048),
                MAX_CONTEXT_LENGTH,
            )?,
            norm_epsilon: fields.positive("rms_norm_eps", Some(1e-6))?,
            activation: read_activation(family, fields)?,
            block: match optional(fields, "residual_gain")? {
                Some(gain) => Block::Rescaled(gain),
                None if fields.flag("parallel_attn")? => Block::Parallel,
                None => Block::Serial,
            },
            experts: read_experts(family, fields)?,
            embedding_scale: family.scales_embedding.then(|| (hidden_size as f32).sqrt()),
            logit_cap: optional(fields, "final_logit_softcapping")?,
            clip: optional(fields, "clip_qkv")?,
            scoring,
            reaches: read_reaches(family, fields, layers, ropes.len())?,
            ropes,
            infill: has_two_positions.then(|| read_infill(fields)).transpose()?,
            may_tie: fields.flag("tie_word_embeddings")?,
            has_attention_bias: fields.flag("attention_bias")?,
        })
    }

    pub(crate) fn attention_heads(&self) -> Heads {
        Heads {
            query: self.heads,
            kv: self.kv_heads,
            dim: self.head_dim,
        }
    }

    /// Something that it needs and that the fused kernels lack.
    pub(crate) fn unfused_feature(&self) -> Option<&'static str> {
        let features = [
            ("LayerNorm", self.family.norm == NormKind::Layer),
            ("experts", self.experts.is_some()),
            ("soft caps", self.scoring.cap.or(self.logit_cap).is_some()),
            ("ALiBi", self.scoring.slopes.is_some()),
            ("clipping", self.clip.is_some()),
            ("such blocks", self.block != Block::Serial),
        ];
        features
            .into_iter()
            .find_map(|(name, is_needed)| is_needed.then_some(name))
    }
}

fn optional(fields: &Fields, key: &str) -> Result<Option<f32>, Problem> {
    fields
        .value(key)
        .map(|_| fields.positive(key, None))
        .transpose()
}

fn optional_size(fields: &Fields, key: &str) -> Result<Option<usize>, Problem> {
    fields
        .value(key)
        .map(|_| fields.size(key, None, u32::MAX as usize))
        .transpose()
}

fn read_heads(fields: &Fields, hidden_size: usize) -> Result<Heads, Problem> {
    let query = fields.size("num_attention_heads", None, MAX_HEADS)?;
    let kv = fields.size("num_key_value_heads", Some(query), MAX_HEADS)?;
    let dim = fields.size("head_dim", Some(hidden_size / query), MAX_HEAD_DIM)?;
    if !query.is_multiple_of(kv) {
        return Err(format!(
            "{query} attention heads cannot share {kv} key-value heads evenly"
        ));
    }
    match fields.size("value_dim", Some(dim), MAX_HEAD_DIM)? {
        size if size == dim => Ok(Heads { query, kv, dim }),
        size => Err(format!(
            "`value_dim` is {size}, and only the head size, {dim}, is supported"
        )),
    }
}

fn read_activation(family: &Family, fields: &Fields) -> Result<Gate, Problem> {
    match fields.get("hidden_act")?.unwrap_or("silu") {
        "silu" | "swish" if family.is_gated => Ok(Gate::Silu),
        name => Gelu::named(name).map(Gate::Gelu).ok_or_else(|| {
            format!(
                "the activation {} is not supported in a {} model",
                quoted(name),
                family.name
            )
        }),
    }
}

fn read_experts(family: &Family, fields: &Fields) -> Result<Option<ExpertsConfig>, Problem> {
    if !finder::has(family.names, Part::Router) {
        return match fields.get::<u64>("num_experts")? {
            Some(1..) => Err(format!(
                "a {} model with `num_experts` is not supported",
                family.name
            )),
            _ => Ok(None),
        };
    }
    let count = fields.size("num_experts", None, MAX_EXPERTS)?;
    Ok(Some(ExpertsConfig {
        count,
        size: fields.size("moe_intermediate_size", None, MAX_WIDTH)?,
        routing: Routing {
            used: fields.size("num_experts_per_tok", None, count)?,
            normalized: fields.flag("norm_topk_prob")?,
        },
    }))
}

fn read_scoring(fields: &Fields, heads: Heads) -> Result<Scoring, Problem> {
    let divisor = optional(fields, "query_pre_attn_scalar")?;
    // The slopes fall evenly for a power of two of heads. Further heads take those between.
    let whole = 1 << heads.query.ilog2();
    let steps = (1..=whole).map(|head| 2 * head).chain((1..).step_by(2));
    let gain = match fields.flag("alibi_is_scaled")? {
        true => 1.0 / (heads.dim as f32).sqrt(),
        false => 1.0,
    };
    let slopes = optional(fields, "alibi_bias_max")?.map(|most| {
        let slope = |step: usize| gain * (-most * step as f32 / (2 * whole) as f32).exp2();
        steps.take(heads.query).map(slope).collect()
    });
    Ok(Scoring {
        scale: optional(fields, "softmax_scale")?.or(divisor.map(|divisor| 1.0 / divisor.sqrt())),
        cap: optional(fields, "attn_logit_softcapping")?,
        window: None,
        slopes,
    })
}

fn read_reaches(
    family: &Family,
    fields: &Fields,
    layers: usize,
    ropes: usize,
) -> Result<Vec<Reach>, Problem> {
    let window = match fields.get("use_sliding_window")? {
        Some(false) => None,
        _ => optional_size(fields, "sliding_window")?,
    };
    let all_but_every = |key| -> Result<Vec<bool>, Problem> {
        if fields.value(key).is_some_and(Value::is_array) {
            return switches(fields, key, layers);
        }
        let period = optional_size(fields, key)?.unwrap_or(usize::MAX);
        Ok((1..=layers).map(|count| count % period != 0).collect())
    };
    let rotates = match fields.value("no_rope_layers") {
        Some(_) => switches(fields, "no_rope_layers", layers)?,
        None => all_but_every("no_rope_layer_interval")?,
    };
    let slides = match family.windows {
        _ if fields.value("layer_types").is_some() => switches(fields, "layer_types", layers)?,
        Windows::All => vec![true; layers],
        Windows::Later => {
            let first: usize = fields.require("max_window_layers")?;
            (0..layers).map(|layer| layer >= first).collect()
        }
        Windows::Pattern => all_but_every("sliding_window_pattern")?,
        Windows::WithoutRope => rotates.iter().map(|rotates| !rotates).collect(),
    };
    let reach = |(slides, rotates): (bool, bool)| {
        let window = window.filter(|_| slides);
        // Where there are two, the second is for the layers with a window.
        let rope = ropes.checked_sub(1).filter(|_| rotates);
        Reach {
            window,
            rope: rope.map(|last| if window.is_some() { last } else { 0 }),
        }
    };
    Ok(slides.into_iter().zip(rotates).map(reach).collect())
}

/// A list with an entry for each layer. Lists that outlast a model's shortening are common.
fn switches(fields: &Fields, key: &str, layers: usize) -> Result<Vec<bool>, Problem> {
    let list: Vec<Value> = fields.require(key)?;
    let switch = |entry: &Value| match entry {
        Value::Bool(is_on) => Some(*is_on),
        Value::Number(number) => Some(number.as_f64() != Some(0.0)),
        _ if entry == "sliding_attention" => Some(true),
        _ => (entry == "full_attention").then_some(false),
    };
    let switches = list
        .get(..layers)
        .and_then(|list| list.iter().map(switch).collect());
    switches.ok_or_else(|| format!("`{key}` needs a known entry for each of {layers} layers"))
}

/// The first revisions name no masks, which come just before the start.
fn read_infill(fields: &Fields) -> Result<Infill, Problem> {
    let start: u32 = fields.require("bos_token_id")?;
    let mask = |key, back| Ok::<_, Problem>(fields.get(key)?.unwrap_or(start.saturating_sub(back)));
    Ok(Infill {
        masks: [mask("gmask_token_id", 3)?, mask("mask_token_id", 4)?],
        start,
    })
}
