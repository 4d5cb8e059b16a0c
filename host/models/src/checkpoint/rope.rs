//! RoPE's inverse frequencies, computed in `f32` as transformers does.

use std::f32::consts::TAU;
use std::iter;

use half::f16;
use serde_json::Value;

use crate::error::{Problem, quoted};
use crate::fields::Fields;

const DEFAULT_BASE: f32 = 10_000.0;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RopeConfig {
    /// For each pair of dimensions that turns, with any scaling applied.
    pub frequencies: Vec<f32>,
    /// What those dimensions are multiplied by.
    pub gain: f32,
    /// LongRoPE's frequencies for a context of more than so many tokens.
    long: Option<(usize, Vec<f32>)>,
}

impl RopeConfig {
    /// One set serves all sequences, so that none changes its keys midway and all can share pages.
    pub fn frequencies_for(&self, context_length: usize) -> &[f32] {
        match &self.long {
            Some((trained_length, long)) if context_length > *trained_length => long,
            _ => &self.frequencies,
        }
    }
}

/// The model's RoPE, and then that of its layers with a window, if they have their own.
pub(super) fn read(
    config: &Fields,
    head_dim: usize,
    has_two_positions: bool,
) -> Result<Vec<RopeConfig>, Problem> {
    let mut ropes = Vec::new();
    for settings in gather(config)? {
        let mut rope = compute(&settings, head_dim)?;
        if has_two_positions {
            if 4 * rope.frequencies.len() != head_dim || rope.long.is_some() {
                return Err("its RoPE settings do not suit two positions".into());
            }
            // ChatGLM-6B keeps them as `f16`.
            let rounded = rope.frequencies.iter().map(|&x| f16::from_f32(x).to_f32());
            rope.frequencies = rounded.collect::<Vec<_>>().repeat(2);
        }
        ropes.push(rope);
    }
    Ok(ropes)
}

/// Reads `rope_scaling` or its newer name `rope_parameters`, and the keys that older files have
/// beside them.
fn gather(config: &Fields) -> Result<Vec<Fields>, Problem> {
    let overlay = |rope: &mut Fields, keys: &[&str]| {
        for &key in keys {
            rope.0.extend(
                config
                    .value(key)
                    .map(|value| (key.to_owned(), value.clone())),
            );
        }
    };
    let mut full = Fields::default();
    overlay(
        &mut full,
        &[
            "rope_theta",
            "partial_rotary_factor",
            "rotary_dim",
            "max_position_embeddings",
        ],
    );
    let mut local = config.value("rope_local_base_freq").map(|base| {
        let mut local = full.clone();
        local.set("rope_theta", base.clone());
        local
    });
    let plain = full.clone();

    for key in ["rope_parameters", "rope_scaling"] {
        for (name, value) in config.get::<Fields>(key)?.unwrap_or_default().0 {
            let (target, given) = match (name.as_str(), value) {
                ("full_attention", Value::Object(given)) => (&mut full, given),
                ("sliding_attention", Value::Object(given)) => {
                    (local.get_or_insert_with(|| plain.clone()), given)
                }
                (_, Value::Object(_)) => {
                    return Err(format!(
                        "`{key}` for the kind of layer {} is not supported",
                        quoted(&name)
                    ));
                }
                (_, value) => (&mut full, [(name, value)].into_iter().collect()),
            };
            target
                .0
                .extend(given.into_iter().filter(|(_, value)| !value.is_null()));
        }
    }
    overlay(&mut full, &["original_max_position_embeddings"]);
    Ok(iter::once(full).chain(local).collect())
}

fn compute(rope: &Fields, head_dim: usize) -> Result<RopeConfig, Problem> {
    if let Some(key) = ["mrope_section", "mscale"]
        .iter()
        .find(|key| rope.value(key).is_some())
    {
        return Err(format!("RoPE with `{key}` is not supported"));
    }
    let share = rope.positive("partial_rotary_factor", Some(1.0))?;
    let dim = rope.size(
        "rotary_dim",
        Some((share * head_dim as f32) as usize),
        head_dim,
    )?;
    if !dim.is_multiple_of(2) {
        return Err(format!(
            "RoPE would turn {dim} dimensions of a head, and needs an even number"
        ));
    }
    let base = rope.positive("rope_theta", Some(DEFAULT_BASE))?;
    let (mut frequencies, mut gain, mut long) = (unscaled(base, dim), 1.0, None);
    let context_length = rope.get("max_position_embeddings")?;
    let trained_length = || rope.positive("original_max_position_embeddings", context_length);

    let kinds: [Option<&str>; 2] = [rope.get("rope_type")?, rope.get("type")?];
    let kind = kinds.into_iter().flatten().find(|&kind| kind != "default");
    let divisors = match kind {
        None | Some("none") => vec![1.0; dim / 2],
        Some("linear") => vec![rope.positive("factor", None)?; dim / 2],
        Some("llama3") => llama3_divisors(&frequencies, rope, context_length)?,
        Some("yarn") if rope.value("long_factor").is_none() => {
            let factor = rope.positive("factor", None)?;
            gain = rope.positive("attention_factor", Some(1.0 + 0.1 * factor.max(1.0).ln()))?;
            yarn_divisors(rope, base, dim, trained_length()?)?
        }
        // Early Phi-3 files have the last two names for it.
        Some("longrope" | "su" | "yarn") => {
            let trained = trained_length()?;
            let factor = rope.positive("factor", context_length.map(|length| length / trained))?;
            let usual = (1.0 + factor.max(1.0).ln() / trained.ln()).sqrt();
            gain = rope.positive("attention_factor", Some(usual))?;
            let mut slow = frequencies.clone();
            divide(&mut slow, listed(rope, "long_factor", dim / 2)?)?;
            long = Some((trained as usize, slow));
            listed(rope, "short_factor", dim / 2)?
        }
        Some(other) => return Err(unsupported(other)),
    };
    divide(&mut frequencies, divisors)?;
    Ok(RopeConfig {
        frequencies,
        gain,
        long,
    })
}

fn listed(rope: &Fields, key: &str, pairs: usize) -> Result<Vec<f32>, Problem> {
    match rope.require::<Vec<f32>>(key)? {
        list if list.len() == pairs => Ok(list),
        list => Err(format!(
            "`{key}` has {} items for {pairs} frequencies",
            list.len()
        )),
    }
}

/// Slows each frequency by its divisor, and checks the result.
pub(super) fn divide(
    frequencies: &mut [f32],
    divisors: impl IntoIterator<Item = f32>,
) -> Result<(), Problem> {
    for (frequency, divisor) in frequencies.iter_mut().zip(divisors) {
        *frequency /= divisor;
        if !(frequency.is_finite() && *frequency >= 0.0) {
            return Err(format!("its RoPE settings give a frequency of {frequency}"));
        }
    }
    Ok(())
}

fn unscaled(base: f32, head_dim: usize) -> Vec<f32> {
    (0..head_dim / 2)
        .map(|pair| 1.0 / base.powf((2 * pair) as f32 / head_dim as f32))
        .collect()
}

/// Llama 3 slows the long waves, keeps the short ones, and blends those between.
fn llama3_divisors(
    frequencies: &[f32],
    rope: &Fields,
    context_length: Option<f32>,
) -> Result<Vec<f32>, Problem> {
    let factor = rope.positive("factor", None)?;
    let low = rope.positive("low_freq_factor", None)?;
    let high = rope.positive("high_freq_factor", None)?;
    let trained_length = rope.positive("original_max_position_embeddings", context_length)?;
    let divisor = |frequency: &f32| match trained_length / (TAU / frequency) {
        turns if turns <= low => factor,
        turns if turns >= high => 1.0,
        turns => {
            let blend = (turns - low) / (high - low);
            1.0 / ((1.0 - blend) / factor + blend)
        }
    };
    Ok(frequencies.iter().map(divisor).collect())
}

/// YaRN does the same, with a blend that is linear in the pair's number.
fn yarn_divisors(
    rope: &Fields,
    base: f32,
    dim: usize,
    trained_length: f32,
) -> Result<Vec<f32>, Problem> {
    let factor = rope.positive("factor", None)?;
    let pair_with =
        |turns: f32| dim as f32 * (trained_length / (turns * TAU)).ln() / (2.0 * base.ln());
    let mut low = pair_with(rope.positive("beta_fast", Some(32.0))?);
    let mut high = pair_with(rope.positive("beta_slow", Some(1.0))?);
    if rope.get("truncate")?.unwrap_or(true) {
        (low, high) = (low.floor(), high.ceil());
    }
    let (low, high) = (low.max(0.0), high.min(dim as f32 - 1.0));
    let divisor = |pair: usize| {
        let slowed = ((pair as f32 - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
        1.0 / (slowed / factor + 1.0 - slowed)
    };
    Ok((0..dim / 2).map(divisor).collect())
}

fn unsupported(kind: &str) -> Problem {
    format!(
        "the RoPE type {} is not supported; the known ones are default, linear, llama3, longrope \
         and yarn",
        quoted(kind)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::checkpoint::settings::Settings;
    use crate::gguf::Metadata;

    fn fields(json: Value) -> Fields {
        serde_json::from_value(json).unwrap()
    }

    fn from_json(config: &Fields, head_dim: usize) -> Result<Vec<f32>, Problem> {
        Ok(read(config, head_dim, false)?.remove(0).frequencies)
    }

    fn from_gguf(header: &Fields, head_dim: usize) -> Result<Vec<f32>, Problem> {
        let mut metadata = Metadata {
            fields: header.clone(),
            ..Metadata::default()
        };
        metadata.fields.set("general.architecture", "llama");
        metadata.fields.set("llama.context_length", 8);
        from_json(&Settings::from_gguf(&metadata)?.fields, head_dim)
    }

    #[test]
    fn llama3_scaling_equals_transformers() {
        let config = serde_json::from_str(include_str!(
            "../../../../tests/fixtures/tiny-llama/config.json"
        ))
        .unwrap();
        let reference: Fields = serde_json::from_str(include_str!(
            "../../../../tests/fixtures/tiny-llama/reference.json"
        ))
        .unwrap();
        let expected: [f32; 8] = reference.require("rope_frequencies").unwrap();
        let found: [f32; 8] = from_json(&config, 16).unwrap().try_into().unwrap();
        for (found, expected) in found.into_iter().zip(expected) {
            assert!(
                (found / expected - 1.0).abs() < 1e-6,
                "{found} is not {expected}"
            );
        }
    }

    #[test]
    fn linear_scaling_divides_every_frequency() {
        let config =
            fields(json!({"rope_theta": 16, "rope_scaling": {"type": "linear", "factor": 2}}));
        assert_eq!(from_json(&config, 4).unwrap(), [0.5, 0.125]);
        let header = fields(json!({"llama.rope.freq_base": 16, "llama.rope.scaling.factor": 2}));
        assert_eq!(from_gguf(&header, 4).unwrap(), [0.5, 0.125]);
        let header = fields(json!({"llama.rope.scaling.type": "novel"}));
        assert!(from_gguf(&header, 4).unwrap_err().contains("\"novel\""));
    }
}
