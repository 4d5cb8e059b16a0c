//! RoPE's inverse frequencies, computed in `f32` as transformers does.

use std::f32::consts::TAU;
use std::iter;

use crate::error::{Problem, quoted};
use crate::fields::Fields;

const DEFAULT_BASE: f32 = 10_000.0;

/// Reads `rope_scaling` or its newer name `rope_parameters`, and the keys that older files have
/// beside them.
pub(super) fn from_json(config: &Fields, head_dim: usize) -> Result<Vec<f32>, Problem> {
    let mut rope = Fields::default();
    for key in ["rope_theta", "partial_rotary_factor"] {
        rope.0.extend(
            config
                .value(key)
                .map(|value| (key.to_owned(), value.clone())),
        );
    }
    for key in ["rope_parameters", "rope_scaling"] {
        for (name, value) in config.get::<Fields>(key)?.unwrap_or_default().0 {
            if value.is_object() {
                return Err(format!(
                    "`{key}` with settings for each kind of layer is not supported"
                ));
            }
            if !value.is_null() {
                rope.0.insert(name, value);
            }
        }
    }

    if rope.positive("partial_rotary_factor", Some(1.0))? != 1.0 {
        return Err("a `partial_rotary_factor` other than 1 is not supported".into());
    }
    let mut frequencies = unscaled(rope.positive("rope_theta", Some(DEFAULT_BASE))?, head_dim);
    let kinds: [Option<&str>; 2] = [rope.get("rope_type")?, rope.get("type")?];
    match kinds.into_iter().flatten().find(|&kind| kind != "default") {
        None => divide(&mut frequencies, iter::repeat(1.0))?,
        Some("linear") => divide(
            &mut frequencies,
            iter::repeat(rope.positive("factor", None)?),
        )?,
        Some("llama3") => {
            let context_length = config.get("max_position_embeddings")?;
            let divisors = llama3_divisors(&frequencies, &rope, context_length)?;
            divide(&mut frequencies, divisors)?;
        }
        Some(other) => return Err(unsupported(other)),
    }
    Ok(frequencies)
}

pub(super) fn from_gguf(fields: &Fields, head_dim: usize) -> Result<Vec<f32>, Problem> {
    let mut frequencies = unscaled(
        fields.positive("llama.rope.freq_base", Some(DEFAULT_BASE))?,
        head_dim,
    );
    let factor = fields
        .get("llama.rope.scaling.factor")?
        .or(fields.get("llama.rope.scale_linear")?);
    let factor = match fields.get("llama.rope.scaling.type")? {
        Some("none") => 1.0,
        // A factor of 0 stands for none.
        None | Some("linear") => factor.filter(|&factor: &f32| factor != 0.0).unwrap_or(1.0),
        Some(other) => return Err(unsupported(other)),
    };
    divide(&mut frequencies, iter::repeat(factor))?;
    Ok(frequencies)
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

fn unsupported(kind: &str) -> Problem {
    format!(
        "the RoPE type {} is not supported; only \"default\", \"linear\" and \"llama3\" are",
        quoted(kind)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fields(json: Value) -> Fields {
        serde_json::from_value(json).unwrap()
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
        let header = fields(json!({"llama.rope.scaling.type": "yarn"}));
        assert!(from_gguf(&header, 4).unwrap_err().contains("\"yarn\""));
    }
}
