//! Holds the models that read images against their references, and refuses those that cannot run.

use std::fs;
use std::path::Path;

use rand::{Rng, SeedableRng, rngs::StdRng};
use sconce_models::{Chunk, Embedded, Image, LoadedModel, PAGE_TOKENS, Piece, Progress, Segment};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::images::file;
use crate::support::{assert_refused, fixture, load, options, options_for_each_level, read_json};

const SMOLVLM: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";
/// Keys and values are rounded to 16 bits.
const TINY_TOLERANCE: f32 = 0.01;
/// Some levels also round a product's input to `bf16`.
const REAL_TOLERANCE: f32 = 0.15;
/// The token whose logprob the references keep at each position of a prompt.
const PROBE: usize = 65;

#[derive(Deserialize)]
struct Case {
    prompt: String,
    images: Vec<String>,
    ids: Vec<u32>,
    probes: Vec<f32>,
    /// Each greedy token, its logprob, and its lead over the next.
    reply: Vec<(u32, f32, f32)>,
}

fn cases(path: &Path) -> Vec<Case> {
    serde_json::from_value(read_json(path)).unwrap()
}

/// The tokens of a case's prompt, and its tiles, which have yet to be encoded.
fn prepare(loaded: &LoadedModel, case: &Case) -> (Vec<u32>, Vec<Embedded>) {
    let reader = loaded.info.images.as_ref().unwrap();
    let open = |name: &String| Image::open(file(name), u64::MAX).unwrap();
    let images: Vec<_> = case.images.iter().map(open).collect();
    let mut pieces = Vec::new();
    for (index, text) in case.prompt.split(reader.placeholder()).enumerate() {
        pieces.push(Piece::Segment(Segment::Markup(text)));
        pieces.extend(images.get(index).map(|image| Piece::Image(image.size())));
    }
    let (tokens, starts) = reader.tokenize(&loaded.tokenizer, &pieces).unwrap();
    let tiles: Vec<_> = images
        .iter()
        .flat_map(|image| reader.cut(image).unwrap())
        .collect();
    assert_eq!(starts.len(), tiles.len());
    let placed = starts.into_iter().zip(tiles);
    (
        tokens,
        placed
            .map(|(start, tile)| Embedded { start, tile })
            .collect(),
    )
}

fn encode(embeddings: &[Embedded]) {
    let mut progress = Progress::default();
    for Embedded { tile, .. } in embeddings {
        while !tile.is_encoded() {
            tile.advance(&mut progress).unwrap();
        }
    }
}

/// Prefills in chunks that cut through tiles, and then decodes. Returns the largest differences
/// from the reference, in the prompt and in the reply.
fn differences(loaded: &mut LoadedModel, case: &Case, embeddings: &[Embedded]) -> (f32, f32) {
    encode(embeddings);
    let prompt_len = case.ids.len();
    let tokens: Vec<_> = (case.ids.iter().copied())
        .chain(case.reply.iter().map(|step| step.0))
        .collect();
    let pages: Vec<_> = (0..tokens.len().div_ceil(PAGE_TOKENS) as u32).collect();
    let (mut start, mut in_prompt, mut in_reply) = (0, 0f32, 0f32);
    for end in (23..prompt_len).step_by(23).chain(prompt_len..tokens.len()) {
        let chunk = Chunk {
            tokens: &tokens[..end],
            start,
            prompt_len,
            pages: &pages,
            outputs: end - start,
            embeddings,
        };
        let logits = loaded.model.forward(&[chunk]).unwrap();
        for (position, row) in (start..).zip(logits.chunks(loaded.tokenizer.vocab_size())) {
            let top = row.iter().copied().fold(f32::MIN, f32::max);
            let total = top
                + row
                    .iter()
                    .map(|logit| (logit - top).exp())
                    .sum::<f32>()
                    .ln();
            assert!(total.is_finite());
            if let Some(probe) = case.probes.get(position) {
                in_prompt = in_prompt.max((row[PROBE] - total - probe).abs());
            }
            if let Some(step) = (position + 1).checked_sub(prompt_len) {
                let (token, logprob, _) = case.reply[step];
                let own = row[token as usize];
                in_reply = in_reply.max((own - total - logprob).abs()).max(top - own);
            }
        }
        start = end;
    }
    (in_prompt, in_reply)
}

fn assert_agrees(folder: &Path, reference: &str) {
    for options in options_for_each_level() {
        let mut loaded = sconce_models::load(folder.to_str().unwrap(), &options).unwrap();
        loaded.model.reserve_pages(16).unwrap();
        for case in cases(&folder.join(reference)) {
            let (tokens, mut tiles) = prepare(&loaded, &case);
            assert_eq!(tokens, case.ids);
            let (in_prompt, in_reply) = differences(&mut loaded, &case, &tiles);
            println!("{}: {in_prompt} and {in_reply}", options.backend);
            assert!(
                in_prompt.max(in_reply) < TINY_TOLERANCE,
                "{}",
                options.backend
            );

            tiles[0].tile = tiles[1].tile.clone();
            let (wrong, _) = differences(&mut loaded, &case, &tiles);
            assert!(
                wrong > 20.0 * TINY_TOLERANCE,
                "another tile changed only {wrong}"
            );
        }
    }
}

fn copy_of(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for entry in fixture(name).read_dir().unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
}

/// Sets keys of the object that a JSON pointer leads to.
fn set(folder: &TempDir, name: &str, pointer: &str, keys: &Value) {
    let path = folder.path().join(name);
    let mut json = read_json(&path);
    let object = json.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
    object.extend(keys.as_object().unwrap().clone());
    fs::write(path, json.to_string()).unwrap();
}

#[test]
fn tiny_smolvlm_agrees_with_transformers_under_both_its_names() {
    assert_agrees(&fixture("tiny-smolvlm"), "reference.json");

    let folder = copy_of("tiny-smolvlm");
    set(
        &folder,
        "config.json",
        "",
        &json!({ "model_type": "smolvlm" }),
    );
    let nested = folder.path().join("processor_config.json");
    let older = read_json(&nested)["image_processor"].to_string();
    fs::write(folder.path().join("preprocessor_config.json"), older).unwrap();
    fs::remove_file(nested).unwrap();
    assert_agrees(folder.path(), "reference.json");
    assert_eq!(load(folder.path()).unwrap().info.architecture, "smolvlm");
}

#[test]
fn tiny_minicpm_v_2_6_agrees_with_its_publisher_s_code() {
    assert_agrees(&fixture("tiny-minicpm-v"), "reference.json");
}

#[test]
fn tiny_minicpm_v_4_0_agrees_with_that_code_over_llama() {
    let folder = copy_of("tiny-minicpm-v");
    fs::remove_file(folder.path().join("model.safetensors.index.json")).unwrap();
    set(
        &folder,
        "config.json",
        "",
        &read_json(&folder.path().join("changes-4.0.json")),
    );
    assert_agrees(folder.path(), "reference-4.0.json");
}

/// The first case has the image's overview alone, and the second all its seventeen tiles.
fn assert_smolvlm_agrees(is_whole: bool) -> String {
    let cases = cases(&fixture("smolvlm-256m.json"));
    let options = sconce_models::LoadOptions {
        backend: options_for_each_level().last().unwrap().backend,
        ..options()
    };
    let mut loaded = sconce_models::load(SMOLVLM, &options).unwrap();
    assert_eq!(loaded.info.parameters, 256_484_928);
    loaded.model.reserve_pages(40).unwrap();
    let (tokens, mut tiles) = prepare(&loaded, &cases[1]);
    assert_eq!((&tokens, tiles.len()), (&cases[1].ids, 17));
    let case = &cases[usize::from(is_whole)];
    if !is_whole {
        let filler = tokens[tiles[0].start];
        tiles.drain(..16);
        tiles[0].start = case.ids.iter().position(|&id| id == filler).unwrap();
    }
    let (in_prompt, in_reply) = differences(&mut loaded, case, &tiles);
    println!("{in_prompt} and {in_reply}");
    // A probe's logprob is far down the tail, where errors are larger.
    assert!(in_prompt < 4.0 * REAL_TOLERANCE && in_reply < REAL_TOLERANCE);
    let reply: Vec<_> = case.reply.iter().map(|step| step.0).collect();
    loaded.tokenizer.decode(&reply).unwrap().to_lowercase()
}

#[test]
fn smolvlm_agrees_with_transformers_on_one_tile() {
    assert!(assert_smolvlm_agrees(false).contains("circles and squares"));
}

#[test]
#[ignore = "half a minute on two cores"]
fn smolvlm_agrees_with_transformers_on_a_whole_image() {
    assert!(assert_smolvlm_agrees(true).contains("a red circle and a blue square"));
}

#[test]
fn a_tower_counts_as_the_model_s_memory() {
    let folder = fixture("tiny-smolvlm");
    let files = sconce_models::ModelFiles::open(folder.to_str().unwrap()).unwrap();
    let planned = files.footprint(&options()).unwrap().weight_bytes;
    let info = files.load(&options()).unwrap().info;
    assert_eq!(planned, info.bytes);
    assert!(planned as u64 >= 2 * info.parameters);
}

#[test]
fn settings_that_cannot_be_honoured_are_refused_by_name() {
    let (smol, mini) = ("tiny-smolvlm", "tiny-minicpm-v");
    let (config, nested) = ("config.json", "processor_config.json");
    for (model, name, pointer, keys, expected) in [
        (
            smol,
            config,
            "",
            json!({ "scale_factor": 2 }),
            "`scale_factor` 2 must divide",
        ),
        (
            smol,
            config,
            "/vision_config",
            json!({ "hidden_act": "relu" }),
            "\"relu\"",
        ),
        (
            smol,
            config,
            "/vision_config",
            json!({ "num_hidden_layers": 3 }),
            "lacks the tensor",
        ),
        (
            smol,
            nested,
            "/image_processor",
            json!({ "resample": 0 }),
            "`resample`",
        ),
        (
            smol,
            nested,
            "/image_processor",
            json!({ "image_std": [0, 1, 1] }),
            "deviations",
        ),
        (
            mini,
            config,
            "",
            json!({ "version": 2.5 }),
            "only MiniCPM-V 2.6 and 4.0",
        ),
        (mini, config, "", json!({ "scale_emb": 12 }), "`scale_emb`"),
        (
            mini,
            config,
            "",
            json!({ "query_num": 5 }),
            "resampler.query",
        ),
    ] {
        let folder = copy_of(model);
        set(&folder, name, pointer, &keys);
        assert_refused(load(folder.path()), &[expected]);
    }
    let folder = copy_of(mini);
    fs::remove_file(folder.path().join("preprocessor_config.json")).unwrap();
    assert_refused(
        load(folder.path()),
        &["preprocessor_config.json", "missing"],
    );
}

#[test]
fn damaged_settings_give_an_error_or_a_model_that_reads_an_image() {
    let mut rng = StdRng::seed_from_u64(6);
    let values = json!([
        0,
        1,
        2,
        3,
        7,
        -1,
        0.5,
        1e30,
        4_000_000_000u64,
        "x",
        [],
        {},
        null,
        false
    ]);
    let image = Image::open(file("tall.png"), u64::MAX).unwrap();
    let mut loads = 0;
    for (model, name, pointer) in [
        ("tiny-smolvlm", "config.json", ""),
        ("tiny-smolvlm", "config.json", "/vision_config"),
        (
            "tiny-smolvlm",
            "processor_config.json",
            "/image_processor/size",
        ),
        (
            "tiny-smolvlm",
            "processor_config.json",
            "/image_processor/max_image_size",
        ),
        ("tiny-minicpm-v", "config.json", "/vision_config"),
        ("tiny-minicpm-v", "preprocessor_config.json", ""),
    ] {
        for _ in 0..20 {
            let folder = copy_of(model);
            let json = read_json(&folder.path().join(name));
            let keys: Vec<_> = json
                .pointer(pointer)
                .unwrap()
                .as_object()
                .unwrap()
                .keys()
                .collect();
            let key = keys[rng.random_range(0..keys.len())];
            set(
                &folder,
                name,
                pointer,
                &json!({ key: values[rng.random_range(0..14)] }),
            );
            let Some(reader) = load(folder.path())
                .ok()
                .and_then(|loaded| loaded.info.images)
            else {
                continue;
            };
            let tile = reader.cut(&image).unwrap().remove(0);
            tile.advance(&mut Progress::default()).unwrap();
            loads += 1;
        }
    }
    assert!((10..110).contains(&loads), "{loads}");
}
