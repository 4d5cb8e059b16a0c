//! Holds each family's logits to those of transformers, or of its publisher's code.

use std::path::Path;

use rand::prelude::*;
use sconce_kernels::{Backend, Format, Level};
use sconce_models::{Chunk, LoadOptions, Model};
use serde_json::{Value, json};

use crate::seeded::{Case, Seeded};
use crate::support::{assert_refused, largest_difference, load, options, options_for_each_level};

/// Logits spread by about 1.6 here.
const TOLERANCE: f32 = 0.01;
/// Quantized products round their inputs to 8 bits.
const INT4_TOLERANCE: f32 = 0.06;

fn model(path: &Path, options: &LoadOptions, case: &Case) -> Box<dyn Model> {
    let mut model = sconce_models::load(path.to_str().unwrap(), options)
        .unwrap()
        .model;
    model.limit_context(case.tokens.len()).unwrap();
    model.reserve_pages(6).unwrap();
    model
}

/// Computes the case's tokens up to each of `ends` in turn, beside another sequence or alone.
fn logits(model: &mut dyn Model, case: &Case, ends: &[usize], has_company: bool) -> Vec<f32> {
    let other: Vec<_> = case.tokens.iter().map(|token| (token + 1) % 31).collect();
    let (mut start, mut all, vocab_size) = (0, Vec::new(), model.vocab_size());
    for &end in ends {
        let batch = [
            (&other, &[1, 5, 3], 1),
            (&case.tokens, &[4, 0, 2], end - start),
        ]
        .map(|(tokens, pages, outputs)| Chunk {
            tokens: &tokens[..end],
            start,
            prompt_len: case.prompt_len,
            pages,
            outputs,
            embeddings: &[],
        });
        let rows = model.forward(&batch[usize::from(!has_company)..]).unwrap();
        all.extend(&rows[usize::from(has_company) * vocab_size..]);
        start = end;
    }
    all
}

/// The largest error among the few logits of each position that a fixture keeps.
fn error(logits: &[f32], expected: &[f32]) -> f32 {
    let rows = logits.chunks(40).enumerate();
    let kept = rows
        .flat_map(|(position, row)| (0..4).map(move |index| row[(position * 7 + index * 11) % 40]));
    largest_difference(&kept.collect::<Vec<_>>(), expected)
}

fn tolerance(name: &str) -> f32 {
    if name.ends_with("int4") {
        INT4_TOLERANCE
    } else {
        TOLERANCE
    }
}

#[test]
fn every_family_agrees_in_prefill_and_in_decoding_from_both_formats() {
    let mut failures = Vec::new();
    for name in Seeded::names() {
        let seeded = Seeded::new(&name);
        let case = &seeded.case;
        let in_gguf = case.gguf.as_ref().and_then(|gguf| gguf.logits.as_ref());
        let gguf = seeded
            .gguf()
            .map(|path| (path, in_gguf.unwrap_or(&case.logits)));
        let steps: Vec<_> = (case.prompt_len..=case.tokens.len()).collect();
        let mut worst = 0f32;
        for (path, expected) in [(seeded.folder(), &case.logits)].into_iter().chain(gguf) {
            for options in options_for_each_level() {
                let mut model = model(&path, &options, case);
                let stepped = logits(&mut *model, case, &steps, true);
                let whole = logits(&mut *model, case, &[case.tokens.len()], false);
                let errors = [error(&whole, expected), error(&stepped, expected)];
                let keeps_bits = whole == stepped || options.backend.level() == Level::Portable;
                if !(keeps_bits && errors.iter().all(|&error| error < tolerance(&name))) {
                    failures.push(format!(
                        "{name}, {path:?}, {}: {errors:?}, same bits: {keeps_bits}",
                        options.backend
                    ));
                }
                worst = errors.into_iter().fold(worst, f32::max);
            }
        }
        eprintln!("{name}: logits differ by at most {worst}");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn on_a_gpu_each_family_is_fused_or_takes_the_portable_path() {
    let mut fused = Vec::new();
    for name in Seeded::names() {
        let (seeded, backend) = (Seeded::new(&name), Backend::shim().unwrap());
        let mut model = model(
            &seeded.folder(),
            &LoadOptions {
                backend,
                ..options()
            },
            &seeded.case,
        );
        let found = logits(&mut *model, &seeded.case, &[45, 46, 47, 70], false);
        let error = error(&found, &seeded.case.logits);
        // The fused kernels round queries and weights to `f16` too.
        assert!(error < tolerance(&name) + 0.03, "{name} is off by {error}");
        fused.extend(model.backend().unwrap().runs_kernels().then_some(name));
    }
    assert_eq!(
        fused.join(" "),
        "chatglm gemma3 glm glm4 llama2 llama3 mistral phi3 phi3-short qwen2 qwen3 smollm3"
    );
}

fn changed(name: &str, keys: Value) -> Seeded {
    let mut seeded = Seeded::new(name);
    let config = seeded.case.config.as_object_mut().unwrap();
    config.extend(keys.as_object().unwrap().clone());
    seeded
}

/// So the fixtures would show a slip in any of these.
#[test]
fn each_setting_moves_the_logits() {
    for (name, keys) in [
        ("llama2", json!({"rope_scaling": null})),
        ("llama3", json!({"rope_scaling": null})),
        ("mistral", json!({"sliding_window": 21})),
        ("qwen2", json!({"max_window_layers": 0})),
        ("qwen2", json!({"use_sliding_window": false})),
        ("qwen3", json!({"rope_scaling": null})),
        ("qwen3_moe", json!({"norm_topk_prob": false})),
        ("qwen3_moe", json!({"num_experts_per_tok": 3})),
        ("gemma2", json!({"attn_logit_softcapping": null})),
        ("gemma2", json!({"final_logit_softcapping": null})),
        ("gemma2", json!({"query_pre_attn_scalar": 16})),
        ("gemma2", json!({"hidden_activation": "silu"})),
        ("gemma3", json!({"rope_local_base_freq": 500})),
        ("gemma3", json!({"sliding_window_pattern": 5})),
        ("gemma3", json!({"rope_scaling": null})),
        ("phi3", json!({"original_max_position_embeddings": 80})),
        ("phi3", json!({"max_position_embeddings": 70})),
        ("smollm3", json!({"no_rope_layers": [1, 1, 1, 1]})),
        ("glm4", json!({"partial_rotary_factor": 1})),
        ("chatglm", json!({"rope_ratio": 50})),
        ("chatglm1", json!({"mask_token_id": 36})),
        ("chatglm1", json!({"bos_token_id": 37})),
        ("falcon-rw", json!({"alibi": false})),
        ("mpt", json!({"attn_config": {}})),
        (
            "mpt",
            json!({"attn_config": {"clip_qkv": 2, "alibi_bias_max": 16}}),
        ),
    ] {
        let seeded = changed(name, keys.clone());
        let mut model = model(&seeded.folder(), &options(), &seeded.case);
        let error = error(
            &logits(&mut *model, &seeded.case, &[70], false),
            &seeded.case.logits,
        );
        assert!(
            error > 8.0 * TOLERANCE,
            "{keys} moves {name} by only {error}"
        );
    }
}

#[test]
fn older_spellings_of_a_configuration_give_the_same_model() {
    let falcon = json!({"hidden_size": 32, "vocab_size": 40, "n_layer": 2, "n_head": 4});
    for (name, mut config, keys) in [
        (
            "falcon-7b",
            falcon.clone(),
            json!({"model_type": "RefinedWebModel"}),
        ),
        (
            "falcon-7b",
            falcon.clone(),
            json!({"model_type": "falcon", "num_kv_heads": 4}),
        ),
        (
            "falcon-40b",
            falcon,
            json!({"model_type": "RefinedWeb", "n_head_kv": 2}),
        ),
        (
            "chatglm1",
            Seeded::new("chatglm1").case.config,
            json!({"mask_token_id": null, "gmask_token_id": null}),
        ),
    ] {
        let mut seeded = Seeded::new(name);
        config
            .as_object_mut()
            .unwrap()
            .extend(keys.as_object().unwrap().clone());
        seeded.case.config = config;
        let mut model = model(&seeded.folder(), &options(), &seeded.case);
        assert!(
            error(
                &logits(&mut *model, &seeded.case, &[70], false),
                &seeded.case.logits
            ) < TOLERANCE,
            "{keys}"
        );
    }
}

#[test]
fn every_family_can_be_quantized_at_load() {
    for name in Seeded::names() {
        let seeded = Seeded::new(&name);
        let options = LoadOptions {
            quantize: Some(Format::Q8_0),
            ..options()
        };
        let found = logits(
            &mut *model(&seeded.folder(), &options, &seeded.case),
            &seeded.case,
            &[70],
            false,
        );
        let exact = logits(
            &mut *model(&seeded.folder(), &self::options(), &seeded.case),
            &seeded.case,
            &[70],
            false,
        );
        let mean = found
            .iter()
            .zip(&exact)
            .map(|(a, b)| (a - b).abs())
            .sum::<f32>()
            / exact.len() as f32;
        assert!(mean < 0.2, "{name} is off by {mean}");
    }
}

#[test]
fn what_a_family_cannot_do_is_refused_in_its_own_words() {
    for (name, keys, words) in [
        ("mpt", json!({"model_type": "rwkv"}), "the known ones are"),
        ("mpt", json!({"model_type": "rwkv"}), "bert, camembert"),
        ("mpt", json!({"d_model": 0}), "`d_model` is 0"),
        ("mpt", json!({"n_layers": null}), "`n_layers` is missing"),
        (
            "mpt",
            json!({"attn_config": {"alibi": false}}),
            "without `alibi`",
        ),
        (
            "mpt",
            json!({"attn_config": {"prefix_lm": true}}),
            "`prefix_lm`",
        ),
        ("chatglm", json!({"pre_seq_len": 128}), "`pre_seq_len`"),
        (
            "chatglm1",
            json!({"position_encoding_2d": false}),
            "`position_encoding_2d`",
        ),
        (
            "gemma3",
            json!({"use_bidirectional_attention": true}),
            "bidirectional",
        ),
        (
            "gemma3",
            json!({"layer_types": ["full_attention"]}),
            "`layer_types`",
        ),
        (
            "qwen3",
            json!({"model_type": "llama"}),
            "k_norm.weight\" is not supported",
        ),
        ("llama3", json!({"model_type": "qwen2"}), "lacks a bias"),
        (
            "qwen3_moe",
            json!({"num_experts_per_tok": 5}),
            "from 1 to 4",
        ),
        ("phi3", json!({"partial_rotary_factor": 1}), "6 items for 8"),
    ] {
        assert_refused(load(&changed(name, keys).folder()), &[words]);
    }
}

/// Whatever still loads must also run.
#[test]
fn wrong_settings_never_panic() {
    let values = json!([
        null,
        true,
        false,
        0,
        1,
        2,
        3,
        -1,
        0.5,
        1u64 << 31,
        u64::MAX,
        1e30,
        "",
        [],
        [1],
        {}
    ]);
    let (mut random, mut refused, options) = (StdRng::seed_from_u64(4), 0, options());
    let names = Seeded::names();
    for name in &names {
        let mut seeded = Seeded::new(name);
        for round in 0..30 {
            let in_gguf = round % 2 == 0 && seeded.case.gguf.is_some();
            let mut change = |seeded: &mut Seeded, undo: Option<(String, Value)>| {
                let keys = match &mut seeded.case.gguf {
                    Some(gguf) if in_gguf => &mut gguf.header,
                    _ => seeded.case.config.as_object_mut().unwrap(),
                };
                let (key, value) = undo.unwrap_or_else(|| {
                    let key = keys.keys().choose(&mut random).unwrap().clone();
                    (
                        key,
                        values
                            .as_array()
                            .unwrap()
                            .choose(&mut random)
                            .unwrap()
                            .clone(),
                    )
                });
                (key.clone(), keys.insert(key, value).unwrap())
            };
            let undo = change(&mut seeded, None);
            let path = if in_gguf {
                seeded.gguf().unwrap()
            } else {
                seeded.folder()
            };
            match sconce_models::load(path.to_str().unwrap(), &options) {
                Ok(mut loaded) => {
                    loaded.model.reserve_pages(6).unwrap();
                    logits(&mut *loaded.model, &seeded.case, &[45, 46], false);
                }
                Err(_) => refused += 1,
            }
            change(&mut seeded, Some(undo));
        }
    }
    assert!(refused > 10 * names.len(), "only {refused} were refused");
}
