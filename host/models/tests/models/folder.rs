//! Folders of safetensors files, as publishers write them and as users break them.

use sconce_kernels::Format;
use sconce_models::LoadOptions;
use serde_json::{Value, json};

use crate::support::{
    SHARDS, Tiny, assert_refused, fingerprint, largest_difference, load, options,
};

const CONFIG: &str = "config.json";
const INDEX: &str = "model.safetensors.index.json";

#[test]
fn the_index_wins_over_a_stray_file() {
    let tiny = Tiny::new();
    let expected = fingerprint(tiny.load());
    tiny.write("model.safetensors", "stray")
        .write("consolidated.safetensors", "stray");
    assert_eq!(fingerprint(tiny.load()), expected);
}

#[test]
fn a_missing_file_is_named() {
    assert_refused(
        Tiny::new().remove(SHARDS[1]).load(),
        &[SHARDS[1], "shard is missing"],
    );
    assert_refused(
        Tiny::new().remove(INDEX).load(),
        &["neither model.safetensors nor"],
    );
    assert_refused(
        Tiny::new().remove("tokenizer.json").load(),
        &["tokenizer.json", "missing"],
    );
    assert_refused(
        Tiny::new().remove(CONFIG).load(),
        &["no config.json", "tiny-BF16-00001"],
    );
}

#[test]
fn a_mistyped_path_is_refused_without_asking_the_hub() {
    for spec in [
        "",
        "./no/such",
        "/no/such",
        "nosuch",
        "models/nosuch.gguf",
        "a/b/c",
        "../x",
        "~/x",
    ] {
        assert_refused(
            sconce_models::load(spec, &options()),
            &[spec, "no such file or folder"],
        );
    }
    assert_refused(load(&Tiny::new().path(SHARDS[0])), &["give its folder"]);
}

#[test]
fn an_index_cannot_point_outside_its_folder() {
    let tiny = Tiny::new();
    for shard in [
        format!("../{}", SHARDS[0]),
        tiny.path(SHARDS[0]).display().to_string(),
    ] {
        tiny.edit(INDEX, |index| {
            index["weight_map"]["lm_head.weight"] = shard.into()
        });
        assert_refused(tiny.load(), &["outside the model's folder"]);
    }
}

#[test]
fn an_output_may_be_absent_only_when_it_is_tied() {
    let tiny = Tiny::new();
    let untied = fingerprint(tiny.load());
    tiny.edit(INDEX, |index| {
        drop(
            index["weight_map"]
                .as_object_mut()
                .unwrap()
                .remove("lm_head.weight"),
        )
    });
    assert_refused(tiny.load(), &["lacks the tensor \"lm_head.weight\""]);

    tiny.set(CONFIG, json!({"tie_word_embeddings": true}));
    assert_eq!(tiny.load().unwrap().info.parameters, 43_168 - 288 * 32);
    assert_ne!(fingerprint(tiny.load()), untied);
}

#[test]
fn end_tokens_come_from_both_configs_in_both_forms() {
    for (config, generation, expected) in [
        (json!(5), json!([7, 6]), vec![1, 5, 6, 7]),
        (json!([5, 6]), json!(6), vec![1, 5, 6]),
        (json!(null), json!([-1, 9999, null]), vec![1]),
    ] {
        let tiny = Tiny::new();
        tiny.set(CONFIG, json!({"eos_token_id": config}));
        tiny.set(
            "generation_config.json",
            json!({"eos_token_id": generation}),
        );
        assert_eq!(tiny.load().unwrap().info.end_tokens, expected);
    }
}

#[test]
fn gemma_s_end_of_turn_ends_a_reply_though_no_setting_says_so() {
    let tiny = Tiny::new();
    let added = json!({"7": {"content": "<end_of_turn>", "special": true}});
    tiny.set(
        "tokenizer_config.json",
        json!({"added_tokens_decoder": added}),
    );
    assert!(tiny.load().unwrap().info.end_tokens.contains(&7));
}

#[test]
fn rope_settings_are_read_in_the_old_form_too() {
    let tiny = Tiny::new();
    let expected = fingerprint(tiny.load());
    tiny.edit(CONFIG, |config| {
        let mut rope = config["rope_parameters"].take();
        config["rope_theta"] = rope["rope_theta"].take();
        rope["type"] = rope["rope_type"].take();
        config["rope_scaling"] = rope;
    });
    assert_eq!(fingerprint(tiny.load()), expected);

    let unscaled = fingerprint(tiny.set(CONFIG, json!({"rope_scaling": null})).load());
    assert!(largest_difference(&unscaled, &expected) > 0.5);
}

#[test]
fn a_config_that_would_compute_wrongly_is_refused_by_name() {
    let cases = [
        (json!({"model_type": "mamba"}), "architecture \"mamba\""),
        (json!({"model_type": null}), "`model_type` is missing"),
        (json!({"attention_bias": true}), "attention_bias"),
        (json!({"mlp_bias": true}), "mlp_bias"),
        (json!({"hidden_act": "relu"}), "\"relu\""),
        (
            json!({"quantization_config": {"quant_method": "awq"}}),
            "\"awq\"",
        ),
        (
            json!({"rope_parameters": {"rope_type": "novel"}}),
            "\"novel\"",
        ),
        (
            json!({"rope_parameters": null, "rope_scaling": {"type": "dynamic"}}),
            "\"dynamic\"",
        ),
        (
            json!({"rope_parameters": {"rope_type": "linear"}}),
            "`factor` is missing",
        ),
        (
            json!({"rope_parameters": {"rope_theta": 0}}),
            "`rope_theta` is 0",
        ),
        (
            json!({"rope_parameters": {"chunked_attention": {}}}),
            "kind of layer \"chunked_attention\"",
        ),
        (json!({"partial_rotary_factor": 0.2}), "turn 3 dimensions"),
        (
            json!({"num_attention_heads": 0}),
            "`num_attention_heads` is 0",
        ),
        (json!({"num_key_value_heads": 3}), "3 key-value heads"),
        (json!({"head_dim": 15}), "even"),
        (json!({"hidden_size": "32"}), "`hidden_size` is not valid"),
        (json!({"hidden_size": 64}), "has the shape [288, 32]"),
        (json!({"vocab_size": 1u64 << 40}), "`vocab_size`"),
        (
            json!({"max_position_embeddings": -1}),
            "`max_position_embeddings`",
        ),
        (json!({"rms_norm_eps": 1e300}), "`rms_norm_eps`"),
        (
            json!({"num_hidden_layers": 3}),
            "lacks the tensor \"model.layers.2.",
        ),
        (json!({"num_hidden_layers": 1}), "\"model.layers.1."),
    ];
    for (keys, words) in cases {
        assert_refused(Tiny::new().set(CONFIG, keys).load(), &[words]);
    }
}

#[test]
fn a_chat_template_is_found_in_each_place() {
    let templates = |tiny: &Tiny| json!(tiny.load().unwrap().info.chat_templates);
    let tiny = Tiny::new();
    assert_eq!(templates(tiny.remove("chat_template.jinja")), json!({}));

    tiny.write("chat_template.json", r#"{"chat_template": "a"}"#);
    assert_eq!(templates(&tiny), json!({"default": "a"}));
    tiny.set("tokenizer_config.json", json!({"chat_template": "b"}));
    assert_eq!(templates(&tiny), json!({"default": "b"}));
    let named =
        json!([{"name": "default", "template": "c"}, {"name": "tool_use", "template": "d"}]);
    tiny.set("tokenizer_config.json", json!({"chat_template": named}));
    assert_eq!(templates(&tiny), json!({"default": "c", "tool_use": "d"}));

    std::fs::create_dir(tiny.path("additional_chat_templates")).unwrap();
    tiny.write("chat_template.jinja", "\u{feff}e\r\nf")
        .write("additional_chat_templates/rag.jinja", "g");
    assert_eq!(
        templates(&tiny),
        json!({"default": "e\nf", "tool_use": "d", "rag": "g"})
    );
}

#[test]
fn json_as_editors_save_it_loads_the_same() {
    let tiny = Tiny::new();
    let expected = tiny.load().unwrap();
    let nulls = json!({"quantization_config": null, "hidden_act": null, "chat_template": null, "top_k": null});
    for name in [
        CONFIG,
        INDEX,
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ] {
        let json: Value =
            serde_json::from_slice(&tiny.set(name, nulls.clone()).read(name)).unwrap();
        tiny.write(name, format!("\u{feff}{json:#}\n").replace('\n', "\r\n"));
    }
    assert_eq!(
        format!("{:?}", tiny.load().unwrap().info),
        format!("{:?}", expected.info)
    );
    assert_eq!(fingerprint(tiny.load()), fingerprint(Ok(expected)));
}

#[test]
fn the_size_in_memory_follows_quantizing_and_is_held_to_a_budget() {
    let folder = crate::support::fixture("tiny-llama");
    let load = |quantize, max_bytes| {
        let options = LoadOptions {
            quantize,
            max_bytes,
            ..options()
        };
        sconce_models::load(folder.to_str().unwrap(), &options)
    };
    let stored = load(None, None).unwrap().info;
    assert!(stored.bytes >= 2 * stored.parameters as usize);
    let tight = Some(stored.bytes - 1);
    assert_refused(load(None, tight), &["memory budget", "quantize it to q8_0"]);
    let least = load(Some(Format::Q4_0), None).unwrap().info.bytes;
    let half = (stored.parameters as f64 * (least / 2 / 10 * 9) as f64 / least as f64) as u64;
    let advice = format!("up to {half} parameters quantized to q4_0");
    assert_refused(load(None, Some(least / 2)), &[&advice]);

    // Rows of 32 are too short for Q4_K.
    for (wanted, format) in [
        (Format::Q8_0, "q8_0"),
        (Format::Q4_0, "q4_0"),
        (Format::Q4K, "q5_0"),
    ] {
        let quantized = load(Some(wanted), tight).unwrap().info;
        assert!(quantized.bytes < stored.bytes * 6 / 10);
        assert_eq!(quantized.format, format);
    }
}
