//! Holds encoders against what transformers and sentence-transformers computed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::prelude::*;
use sconce_models::{Error, Input, LoadOptions, LoadedModel, Segment, Task};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::damage::refusals;
use crate::support::{
    Tiny, assert_refused, fixture, largest_difference, load_with_tokenizer, options,
    options_for_each_level, read_json,
};

const EMBEDDERS: [&str; 3] = ["tiny-bert", "tiny-distilbert", "tiny-roberta"];
const RANKERS: [&str; 3] = [
    "tiny-reranker",
    "tiny-xlmr-reranker",
    "tiny-distil-reranker",
];

#[derive(Deserialize)]
struct Case {
    query: Option<String>,
    text: String,
    ids: Vec<u32>,
    output: Vec<f32>,
}

fn cases(file: &str) -> Vec<Case> {
    serde_json::from_value(read_json(&fixture(file))).unwrap()
}

fn input(loaded: &LoadedModel, query: Option<&str>, text: &str) -> Input {
    let (tokenizer, most) = (&loaded.tokenizer, loaded.model.context_length());
    let tokens = |prefix, text| {
        let segments = [Segment::Text(prefix), Segment::Text(text)];
        tokenizer.encode(&segments).unwrap()
    };
    match query {
        Some(query) => tokenizer.frame_pair(&tokens("", query), &tokens("", text), most),
        None => tokenizer.frame_text(&tokens(tokenizer.input_prefix(), text), most),
    }
}

/// Requires the reference's ids, and returns the outputs of one batch.
#[track_caller]
fn outputs(loaded: &mut LoadedModel, cases: &[Case]) -> Vec<Vec<f32>> {
    let read = |case: &Case| input(loaded, case.query.as_deref(), &case.text);
    let inputs: Vec<_> = cases.iter().map(read).collect();
    for (input, case) in inputs.iter().zip(cases) {
        assert_eq!(
            input.tokens, case.ids,
            "{}: {:?}",
            loaded.info.name, case.text
        );
    }
    loaded.model.encode(&inputs).unwrap()
}

#[track_caller]
fn assert_agrees(loaded: &mut LoadedModel, name: &str) {
    let cases = cases(&format!("{name}/reference.json"));
    for (output, case) in outputs(loaded, &cases).iter().zip(&cases) {
        let difference = largest_difference(output, &case.output);
        assert!(
            difference < 2e-4,
            "{name} is off by {difference} for {:?}",
            case.text
        );
    }
}

#[test]
fn each_family_agrees_with_transformers() {
    for options in options_for_each_level() {
        for name in EMBEDDERS.into_iter().chain(RANKERS) {
            let mut loaded =
                sconce_models::load(fixture(name).to_str().unwrap(), &options).unwrap();
            assert_agrees(&mut loaded, name);
            let length = cases(&format!("{name}/reference.json"))[0].output.len();
            let expected = match RANKERS.contains(&name) {
                true => (vec![Task::Rank], None),
                false => (vec![Task::Embed], Some(length)),
            };
            assert_eq!((loaded.info.tasks, loaded.info.embedding_length), expected);
        }
    }
}

#[test]
fn an_output_does_not_depend_on_its_batch() {
    let mut loaded = Tiny::of("tiny-distilbert").load().unwrap();
    let cases = cases("tiny-distilbert/reference.json");
    let together = outputs(&mut loaded, &cases);
    let tolerance = if cfg!(target_arch = "x86_64") {
        0.0
    } else {
        1e-5
    };
    for (case, expected) in cases.chunks(1).zip(together) {
        assert!(largest_difference(&outputs(&mut loaded, case)[0], &expected) <= tolerance);
    }
}

#[test]
fn all_minilm_agrees_with_sentence_transformers() {
    let name = "sentence-transformers/all-MiniLM-L6-v2";
    let mut loaded = sconce_models::load(name, &options()).unwrap();
    assert_eq!(loaded.model.context_length(), 256);
    let cases = cases("all-minilm.json");
    for (output, case) in outputs(&mut loaded, &cases).iter().zip(&cases) {
        let cosine: f32 = output.iter().zip(&case.output).map(|(a, b)| a * b).sum();
        eprintln!("cosine {cosine}");
        assert!((cosine - 1.0).abs() < 0.001, "{cosine} for {:?}", case.text);
    }
}

#[test]
fn the_ms_marco_cross_encoder_gives_the_same_order() {
    let mut loaded =
        sconce_models::load("cross-encoder/ms-marco-MiniLM-L6-v2", &options()).unwrap();
    let cases = cases("ms-marco-minilm.json");
    let logits = outputs(&mut loaded, &cases).concat();
    let expected: Vec<f32> = cases.iter().map(|case| case.output[0]).collect();
    let order = |logits: &[f32]| {
        let mut indexes: Vec<usize> = (0..logits.len()).collect();
        indexes.sort_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        indexes
    };
    assert_eq!(order(&logits), order(&expected));
    let difference = largest_difference(&logits, &expected);
    eprintln!("logits differ by at most {difference}");
    assert!(difference < 0.01, "{logits:?}");
}

#[test]
fn older_forms_of_the_files_give_the_same() {
    let tiny = Tiny::of("tiny-bert");
    let tokenizer = read_json(&tiny.path("tokenizer.json"));
    let mut pieces: Vec<_> = tokenizer["model"]["vocab"]
        .as_object()
        .unwrap()
        .iter()
        .collect();
    pieces.sort_by_key(|(_, id)| id.as_u64());
    let lines: String = pieces
        .iter()
        .map(|(piece, _)| format!("{piece}\r\n"))
        .collect();
    tiny.remove("tokenizer.json")
        .write("vocab.txt", format!("\u{feff}{lines}"));
    assert_agrees(&mut tiny.load().unwrap(), "tiny-bert");

    // A file that is named is read, whatever lies beside it.
    tiny.write("tokenizer.json", "damaged")
        .write("tokenizer.model", "");
    let with = |name| load_with_tokenizer(&fixture("tiny-bert"), &tiny.path(name));
    assert_agrees(&mut with("vocab.txt").unwrap(), "tiny-bert");
    assert_refused(with("tokenizer.model"), &["an encoder's tokenizer is"]);

    let tiny = Tiny::of("tiny-distilbert");
    let switches = [
        "lasttoken",
        "cls_token",
        "max_tokens",
        "mean_tokens",
        "mean_sqrt_len_tokens",
        "weightedmean_tokens",
    ];
    let switches = switches.map(|mode| (format!("pooling_mode_{mode}"), true));
    tiny.write(
        "1_Pooling/config.json",
        Value::from_iter(switches).to_string(),
    );
    tiny.edit("tokenizer.json", |json| {
        json["normalizer"]["lowercase"] = false.into()
    });
    tiny.edit("tokenizer.json", |json| {
        json["normalizer"]["strip_accents"] = true.into()
    });
    tiny.set("tokenizer_config.json", json!({ "model_max_length": 1e30 }));
    let settings = json!({ "max_seq_length": 32, "do_lower_case": true });
    tiny.write("sentence_bert_config.json", settings.to_string());
    assert_agrees(&mut tiny.load().unwrap(), "tiny-distilbert");
}

#[test]
fn a_text_cannot_spell_a_separator() {
    for (name, text) in [
        ("tiny-reranker", "a [SEP] b"),
        ("tiny-xlmr-reranker", "a </s> b"),
    ] {
        let loaded = Tiny::of(name).load().unwrap();
        let tokens = input(&loaded, None, text).tokens;
        let (separator, rest) = tokens.split_last().unwrap();
        assert!(!rest.contains(separator), "{tokens:?}");
    }
}

#[test]
fn what_would_be_computed_wrongly_is_refused_by_name() {
    for (file, keys, words) in [
        (
            "config.json",
            json!({ "position_embedding_type": "alibi" }),
            "alibi",
        ),
        ("config.json", json!({ "activation": "relu" }), "relu"),
        ("config.json", json!({ "n_layers": 3 }), "layer.2"),
        (
            "1_Pooling/config.json",
            json!({ "pooling_mode": "median" }),
            "median",
        ),
        (
            "1_Pooling/config.json",
            json!({ "include_prompt": false }),
            "default prompt",
        ),
        (
            "2_Dense/config.json",
            json!({ "use_residual": true }),
            "use_residual",
        ),
        (
            "2_Dense/config.json",
            json!({ "activation_function": "x.Mish" }),
            "Mish",
        ),
        (
            "config_sentence_transformers.json",
            json!({ "model_type": "CrossEncoder" }),
            "10 labels",
        ),
    ] {
        assert_refused(Tiny::of("tiny-distilbert").set(file, keys).load(), &[words]);
    }
    for (key, value) in [("type", "custom.Pooling"), ("path", "../elsewhere")] {
        let tiny = Tiny::of("tiny-bert");
        tiny.edit("modules.json", |json| json[1][key] = value.into());
        assert_refused(tiny.load(), &["modules.json", value]);
    }
    let tight = LoadOptions {
        max_bytes: Some(1000),
        ..options()
    };
    let refusal = sconce_models::load(fixture("tiny-bert").to_str().unwrap(), &tight);
    assert_refused(refusal, &["up to 225 parameters in the same format"]);
}

/// Damage may happen to leave a valid model, which must then be safe to use.
fn survives(result: Result<LoadedModel, Error>) -> bool {
    let Ok(mut loaded) = result else { return false };
    let text = ["Où ﬁne\tＡ É keeper 灯"].map(Segment::Text);
    if let Ok(tokens) = loaded.tokenizer.encode(&text) {
        let most = loaded.model.context_length();
        let pair = loaded.tokenizer.frame_pair(&tokens, &tokens, most);
        if (1..=most).contains(&pair.tokens.len()) {
            loaded.model.encode(&[pair]).unwrap();
        }
    }
    true
}

#[test]
fn wrong_json_values_never_panic() {
    let values = json!([
        null,
        true,
        0,
        1,
        -1,
        0.5,
        1u64 << 31,
        u64::MAX,
        "",
        "é\n",
        [],
        [[]],
        {}
    ]);
    let mut random = StdRng::seed_from_u64(4);
    for (name, file) in [
        ("tiny-distilbert", "modules.json"),
        ("tiny-distilbert", "1_Pooling/config.json"),
        ("tiny-distilbert", "2_Dense/config.json"),
        ("tiny-distilbert", "config_sentence_transformers.json"),
        ("tiny-reranker", "tokenizer.json"),
        ("tiny-xlmr-reranker", "config.json"),
        ("tiny-xlmr-reranker", "tokenizer.json"),
    ] {
        let refused = refusals(&Tiny::of(name), file, &values, 60, &mut random);
        assert!(refused > 0, "no damaged copy of {name}/{file} was refused");
    }
}

#[test]
fn a_damaged_table_of_normalizations_never_panics() {
    const TABLE: &str = "/normalizer/normalizers/0/precompiled_charsmap";
    let tiny = Tiny::of("tiny-xlmr-reranker");
    let json = read_json(&tiny.path("tokenizer.json"));
    let whole = STANDARD
        .decode(json.pointer(TABLE).unwrap().as_str().unwrap())
        .unwrap();
    let mut random = StdRng::seed_from_u64(5);
    let mut refused = 0;
    for round in 0..150 {
        let mut table = whole.clone();
        match round % 5 {
            0 => table.truncate(random.random_range(0..whole.len())),
            1 => table[..8].copy_from_slice(&random.random::<u64>().to_le_bytes()),
            _ => (0..20).for_each(|_| table[random.random_range(4..whole.len())] = random.random()),
        }
        tiny.edit("tokenizer.json", |json| {
            *json.pointer_mut(TABLE).unwrap() = STANDARD.encode(&table).into();
        });
        refused += usize::from(!survives(tiny.load()));
    }
    assert!(refused > 50, "only {refused} were refused");
}
