//! The scripted model.

use sconce_models::{Chunk, Error, LoadedModel, Segment};
use serde_json::{Value, json};

use crate::support::{assert_refused, options};

fn load(script: Value) -> Result<LoadedModel, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("greeter.json");
    std::fs::write(&path, script.to_string()).unwrap();
    sconce_models::load(&format!("script:{}", path.display()), &options())
}

fn logits(loaded: &mut LoadedModel, tokens: &[u32], prompt_len: usize, outputs: usize) -> Vec<f32> {
    let chunk = Chunk {
        tokens,
        start: tokens.len() - outputs,
        prompt_len,
        pages: &[],
        outputs,
        embeddings: &[],
    };
    loaded.model.forward(&[chunk]).unwrap()
}

/// The greedy tokens before the end token, and at most 24 of them.
fn reply(loaded: &mut LoadedModel, prompt: &str) -> Vec<u32> {
    let mut tokens = loaded.tokenizer.encode(&[Segment::Markup(prompt)]).unwrap();
    let prompt_len = tokens.len();
    for _ in 0..24 {
        let row = logits(loaded, &tokens, prompt_len, 1);
        let (token, _) = (0..)
            .zip(row)
            .max_by(|left, right| left.1.total_cmp(&right.1))
            .unwrap();
        if loaded.info.end_tokens.contains(&token) {
            break;
        }
        tokens.push(token);
    }
    tokens.split_off(prompt_len)
}

fn spelled(loaded: &mut LoadedModel, prompt: &str) -> Vec<String> {
    let tokens = reply(loaded, prompt);
    tokens
        .iter()
        .map(|&token| loaded.tokenizer.decode(&[token]).unwrap())
        .collect()
}

#[test]
fn the_first_matching_reply_is_given() {
    let replies = json!([
        {"when": "loop", "tokens": ["ab", "c"], "repeat": true},
        {"when": "oo", "text": "Hello,  wide\nworld "},
        {"when": "none", "tokens": [], "repeat": true},
    ]);
    let mut loaded = load(json!({"replies": replies})).unwrap();
    assert_eq!(spelled(&mut loaded, "a loop"), ["ab", "c"].repeat(12));
    assert_eq!(
        spelled(&mut loaded, "look"),
        ["Hello,", "  wide", "\nworld", " "]
    );
    assert!(reply(&mut loaded, "none").is_empty());
    assert!(reply(&mut loaded, "other").is_empty());
    assert_eq!(
        (&*loaded.info.name, loaded.model.context_length()),
        ("greeter", 4096)
    );
    assert!(loaded.info.chat_templates.is_empty());
}

#[test]
fn ids_are_bytes_then_markers_then_strings() {
    let tokens = json!(["a", {"marker": "<think>"}, "<think>", {"bytes": [226, 130]}, {"bytes": [172]}, "<think>"]);
    let mut loaded =
        load(json!({"markers": ["<|end|>", "<think>"], "replies": [{"tokens": tokens}]})).unwrap();
    let ids = reply(&mut loaded, "x");
    assert_eq!(ids, [97, 257, 258, 259, 172, 258]);
    assert_eq!(
        loaded.tokenizer.decode(&ids).unwrap(),
        "a<think><think>€<think>"
    );
    assert_eq!(loaded.model.vocab_size(), 260);

    let prompt = [
        Segment::Markup("<|end|>"),
        Segment::Text("<think>"),
        Segment::Tokens(&[259]),
    ];
    assert_eq!(
        loaded.tokenizer.encode(&prompt).unwrap(),
        [256, 60, 116, 104, 105, 110, 107, 62, 259]
    );
    let error = loaded
        .tokenizer
        .encode(&[Segment::Tokens(&[260])])
        .unwrap_err();
    assert!(matches!(
        error,
        Error::TokenOutOfRange {
            token: 260,
            vocab_size: 260
        }
    ));
    assert!(loaded.tokenizer.decode(&[260]).is_err());
}

#[test]
fn echo_spells_out_only_the_end_token() {
    let mut loaded = load(json!({"markers": ["<e>", "<t>"], "replies": [{"echo": true}]})).unwrap();
    assert_eq!(reply(&mut loaded, "a<t><e>b"), [97, 257, 60, 101, 62, 98]);
}

#[test]
fn rows_hold_the_given_logits_however_the_sequence_is_chunked() {
    let tokens =
        json!([{"logits": {"a": 2.0, "<|end|>": 1.0}}, {"logits": "-inf"}, {"logits": "nan"}]);
    let mut loaded = load(json!({"replies": [{"tokens": tokens}]})).unwrap();
    let sequence = [1, 2, 97, 97];
    let together = logits(&mut loaded, &sequence, 2, 4);
    let rows: Vec<&[f32]> = together.chunks(257).collect();
    assert_eq!(rows[0], [0.0; 257]);
    assert_eq!(
        (rows[1][97], rows[1][256], rows[1][98]),
        (2.0, 1.0, -10_000.0)
    );
    assert_eq!(rows[2], [f32::NEG_INFINITY; 257]);
    assert!(rows[3].iter().all(|logit| logit.is_nan()));
    for length in 1..=3 {
        assert_eq!(
            logits(&mut loaded, &sequence[..length], 2, 1),
            rows[length - 1]
        );
    }
}

#[test]
fn a_bad_script_is_refused_with_the_place() {
    let with_token = |token| json!({"replies": [{}, {"tokens": [token]}]});
    for (script, words) in [
        (json!({"markers": []}), "`markers`"),
        (json!({"markers": ["<a>", "<a>"]}), "`markers`"),
        (json!({"step_ms": -1}), "`step_ms`"),
        (json!({"context_length": 0}), "`context_length`"),
        (
            with_token(json!("")),
            "in replies[1], a token cannot be empty",
        ),
        (with_token(json!(7)), "a token must be"),
        (with_token(json!({"bytes": [256]})), "`bytes`"),
        (
            with_token(json!({"marker": "<x>"})),
            "\"<x>\" is not in `markers`",
        ),
        (with_token(json!({"logits": "inf"})), "`logits`"),
    ] {
        assert_refused(load(script), &["greeter.json", words]);
    }
}
