//! Holds ONNX graphs against what onnxruntime computed.

use std::collections::BTreeMap;
use std::path::Path;

use rand::prelude::*;
use sconce_models::{Chunk, Error, LoadOptions, LoadedModel, ModelFiles, OpenOptions, Segment};
use serde::Deserialize;
use serde_json::json;

use crate::support::{
    GGUF_PARTS, Tiny, assert_refused, fixture, largest_difference, options, read_json,
};

#[derive(Deserialize)]
struct Reference {
    tokens: Vec<u32>,
    prompt_len: usize,
    window: usize,
    /// The start of each row, after the prompt and after each further token.
    logits: BTreeMap<String, Vec<Vec<f32>>>,
}

fn reference() -> Reference {
    serde_json::from_value(read_json(&fixture("tiny-onnx/reference.json"))).unwrap()
}

fn open(graph: &Path, tokenizer: &Path, window: usize) -> Result<ModelFiles, Error> {
    let settings = OpenOptions {
        tokenizer: Some(tokenizer.display().to_string()),
        window: Some(window),
        context_length: None,
    };
    ModelFiles::open_with(graph.to_str().unwrap(), &settings)
}

fn load(graph: &Path) -> Result<LoadedModel, Error> {
    open(graph, &fixture("tiny-llama"), reference().window)?.load(&options())
}

fn graph(name: &str) -> LoadedModel {
    load(&fixture("tiny-onnx").join(name)).unwrap()
}

fn chunk<'a>(tokens: &'a [u32], start: usize, page: &'a [u32], outputs: usize) -> Chunk<'a> {
    Chunk {
        tokens,
        start,
        prompt_len: tokens.len(),
        pages: page,
        outputs,
        embeddings: &[],
    }
}

/// The reference's rows, with its prompt cut every `step` tokens and another sequence alongside.
fn rows(loaded: &mut LoadedModel, step: usize) -> Vec<Vec<f32>> {
    let Reference {
        tokens, prompt_len, ..
    } = reference();
    let other: Vec<u32> = tokens.iter().rev().copied().collect();
    let (mut rows, mut start) = (Vec::new(), 0);
    for end in (step..prompt_len)
        .step_by(step)
        .chain(prompt_len..=tokens.len())
    {
        let outputs = usize::from(end >= prompt_len);
        let batch = [
            chunk(&other[..end], start, &[1], outputs),
            chunk(&tokens[..end], start, &[0], outputs),
        ];
        let logits = loaded.model.forward(&batch).unwrap();
        assert_eq!(logits.len(), 2 * outputs * 288);
        rows.extend(logits.chunks(288).nth(1).map(<[f32]>::to_vec));
        start = end;
    }
    rows
}

#[test]
fn each_shape_of_graph_agrees_with_onnxruntime_however_its_prompt_is_cut() {
    let logits = reference().logits;
    assert_eq!(logits.len(), 5);
    for (name, expected) in logits {
        let mut loaded = graph(&name);
        let is_int8 = name.contains("int8");
        assert_eq!(
            loaded.info.format,
            if is_int8 { "onnx-int8" } else { "onnx-f32" }
        );
        let whole = rows(&mut loaded, 1000);
        assert_eq!(whole.len(), expected.len());
        for (row, expected) in whole.iter().zip(expected) {
            let difference = largest_difference(&row[..expected.len()], &expected);
            // An activation that rounds the other way moves an int8 graph's logits.
            let tolerance = if is_int8 { 0.1 } else { 0.001 };
            assert!(difference < tolerance, "{name} is off by {difference}");
        }
        // The same pages again, so nothing may be left of the last sequences.
        assert_eq!(rows(&mut loaded, 37), whole, "{name}");
    }
}

#[test]
fn several_rows_at_once_are_those_of_each_position() {
    let tokens = &reference().tokens[..20];
    for name in ["past.onnx", "fixed.onnx"] {
        let mut model = graph(name).model;
        let together = model.forward(&[chunk(tokens, 0, &[0], 8)]).unwrap();
        let alone = |end| model.forward(&[chunk(&tokens[..end], 0, &[0], 1)]).unwrap();
        let apart: Vec<f32> = (13..=20).flat_map(alone).collect();
        assert!(largest_difference(&together, &apart) < 0.001, "{name}");
    }
}

#[test]
fn the_last_token_can_be_asked_for_again() {
    let tokens = &reference().tokens[..22];
    for name in ["past.onnx", "past_int8.onnx", "fixed.onnx"] {
        let mut model = graph(name).model;
        let mut row = |start, end, page| {
            let pages = [page];
            let batch = [chunk(&tokens[..end], start, &pages, 1)];
            model.forward(&batch).unwrap()
        };
        for (start, end) in [(0, 20), (20, 21), (21, 22)] {
            let expected = row(start, end, 0);
            assert_eq!(row(start, end, 1), expected, "{name}");
            assert_eq!(row(end - 1, end, 1), expected, "{name}");
        }
    }
}

#[test]
fn a_sequence_that_the_graph_fails_on_fails_alone() {
    // Its table of rotations ends at 256.
    let (mut model, tokens) = (graph("fused.onnx").model, [5; 300]);
    let batch = [chunk(&tokens, 0, &[0], 1), chunk(&tokens[..9], 0, &[1], 1)];
    let logits = model.forward(&batch).unwrap();
    assert!(logits[..288].iter().all(|logit| logit.is_nan()));
    assert!(logits[288..].iter().all(|logit| logit.is_finite()));
}

#[test]
fn a_tokenizer_is_a_folder_or_a_file_and_brings_its_settings() {
    let (path, tiny) = (fixture("tiny-onnx/past.onnx"), Tiny::new());
    let own = tiny.load().unwrap();
    tiny.write("renamed.json", tiny.read("tokenizer.json"));
    let text = [Segment::Markup("<s>the light<|eot_id|>")];
    for name in ["", "tokenizer.json", "renamed.json", GGUF_PARTS[0]] {
        let loaded = open(&path, &tiny.path(name), 1)
            .unwrap()
            .load(&options())
            .unwrap();
        assert_eq!(
            loaded.tokenizer.encode(&text).unwrap(),
            own.tokenizer.encode(&text).unwrap()
        );
        assert_eq!(
            loaded.info.chat_templates, own.info.chat_templates,
            "{name}"
        );
        assert!(loaded.info.end_tokens.contains(&2), "{name}");
    }
    assert_refused(
        crate::support::load(&path),
        &["tokenizer.json", "--tokenizer"],
    );

    let bare = Tiny::new();
    bare.remove("tokenizer.json");
    let elsewhere = open(&bare.path(""), &tiny.path(""), 1)
        .unwrap()
        .load(&options());
    assert_eq!(elsewhere.unwrap().info.end_tokens, own.info.end_tokens);
}

#[test]
fn a_folder_as_the_hub_lays_it_out_needs_no_flags() {
    let (tiny, graphs) = (Tiny::new(), Tiny::of("tiny-onnx"));
    tiny.remove("model.safetensors.index.json");
    std::fs::create_dir(tiny.path("onnx")).unwrap();
    for (name, file) in [
        ("model.onnx", "past.onnx"),
        ("past.onnx_data", "past.onnx_data"),
    ] {
        #[cfg(unix)]
        {
            let blob = graphs.path(&format!("blob-{}", name.len()));
            std::fs::rename(graphs.path(file), &blob).unwrap();
            std::os::unix::fs::symlink(blob, tiny.path("onnx").join(name)).unwrap();
        }
        #[cfg(not(unix))]
        tiny.write(&format!("onnx/{name}"), graphs.read(file));
    }
    let mut loaded = tiny.load().unwrap();
    assert_eq!(
        (&*loaded.info.architecture, loaded.model.context_length()),
        ("llama", 256)
    );
    assert_eq!(rows(&mut loaded, 1000), rows(&mut graph("past.onnx"), 1000));
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    let (tiny, tokenizer) = (Tiny::of("tiny-onnx"), fixture("tiny-llama"));
    let with_window = |name, window| open(&tiny.path(name), &tokenizer, window)?.load(&options());
    assert_refused(
        with_window("fixed.onnx", 17),
        &["graph's 16 tokens, found 17"],
    );
    tiny.write("config.json", json!({ "n_positions": 64 }).to_string());
    assert_refused(with_window("bare_int8.onnx", 65), &["graph's 64 tokens"]);

    let tight = LoadOptions {
        max_bytes: Some(1000),
        ..options()
    };
    let refusal = open(&tiny.path("fused.onnx"), &tokenizer, 1)
        .unwrap()
        .load(&tight);
    assert_refused(refusal, &["memory budget", "in the same format"]);

    let renamed = |old: &str, new: &str| {
        let mut bytes = std::fs::read(fixture("tiny-onnx/past.onnx")).unwrap();
        while let Some(at) = bytes
            .windows(old.len())
            .position(|part| part == old.as_bytes())
        {
            bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
        }
        load(&tiny.write("changed.onnx", bytes).path("changed.onnx"))
    };
    assert_refused(
        renamed("position_ids", "pixel_values"),
        &["\"pixel_values\" is not supported"],
    );
    assert_refused(renamed("logits", "hidden"), &["no output named `logits`"]);
    assert_refused(renamed("Softmax", "Unknown"), &["changed.onnx", "Unknown"]);
    assert_refused(
        renamed("past.onnx_data", "../a.onnx_data"),
        &["beside the graph"],
    );

    let data = tiny.read("past.onnx_data");
    tiny.write("past.onnx_data", &data[..data.len() - 1]);
    assert_refused(
        load(&tiny.path("past.onnx")),
        &["past.onnx_data", "cut short"],
    );
    assert_refused(
        load(&tiny.remove("past.onnx_data").path("past.onnx")),
        &["is missing"],
    );
    tiny.write("past.onnx", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(load(&tiny.path("past.onnx")), &["git lfs pull"]);
}

#[test]
fn a_damaged_graph_never_panics() {
    let (tiny, mut random) = (Tiny::of("tiny-onnx"), StdRng::seed_from_u64(6));
    for name in ["past.onnx", "bare_int8.onnx"] {
        let whole = tiny.read(name);
        for length in [0, 1, 9, 200, whole.len() / 2, whole.len() - 100] {
            tiny.write(name, &whole[..length]);
            assert_refused(load(&tiny.path(name)), &[name, "cut short"]);
        }
        let mut refused = 0;
        for _ in 0..100 {
            let mut bytes = whole.clone();
            let start = random.random_range(0..whole.len() - 8);
            match random.random_range(0..3) {
                0 => bytes[start..start + 8].fill(0xFF),
                _ => bytes[start] ^= 1 << random.random_range(0..8),
            }
            match load(&tiny.write(name, bytes).path(name)) {
                Ok(mut loaded) => drop(loaded.model.forward(&[chunk(&[1, 2, 3], 0, &[0], 1)])),
                Err(error) => {
                    let message = error.to_string();
                    assert!(message.len() < 2000 && !message.contains('\n'), "{message}");
                    refused += 1;
                }
            }
        }
        assert!(
            refused > 20,
            "only {refused} damaged copies of {name} were refused"
        );
    }
}
