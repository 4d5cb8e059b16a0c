//! Small `tokenizer.json` files, one in each style that models come with.
//!
//! In all of them `<s>` is also an ordinary piece, which the model can reach by itself.

use serde_json::{Value, json};

use crate::tokenizer::named_splits;
use crate::tokenizer::spelling::byte_to_char;

pub fn all() -> [(&'static str, Value); 7] {
    let with = |mut file: Value, key: &str, stage: Value| {
        file[key] = stage;
        file
    };
    let spaced = json!({"type": "Sequence", "pretokenizers": [
        {"type": "Punctuation", "behavior": "Contiguous"},
        {"type": "Digits", "individual_digits": true},
        byte_level(true, true),
    ]});
    [
        ("gpt2", gpt2()),
        ("llama3", llama3()),
        (
            "normalized",
            with(llama3(), "normalizer", json!({"type": "NFKC"})),
        ),
        ("several steps", with(gpt2(), "pre_tokenizer", spaced)),
        ("llama2", llama2()),
        ("mistral", mistral()),
        ("unigram", unigram()),
    ]
}

pub fn gpt2() -> Value {
    let alphabet = (0..=255)
        .map(|byte| byte_to_char(byte).to_string())
        .collect();
    let mut file = bpe(alphabet, "Ġ");
    file["pre_tokenizer"] = byte_level(false, true);
    file["decoder"] = byte_level(false, true);
    file
}

pub fn llama3() -> Value {
    let pattern = named_splits::find("llama3").unwrap().patterns[0];
    let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let mut file = gpt2();
    file["pre_tokenizer"] =
        json!({"type": "Sequence", "pretokenizers": [split, byte_level(false, false)]});
    file["model"]["ignore_merges"] = true.into();
    let start = json!({"id": "<s>", "ids": [file["model"]["vocab"]["<s>"]], "tokens": ["<s>"]});
    let items = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let template = json!({"type": "TemplateProcessing", "single": items, "pair": items, "special_tokens": {"<s>": start}});
    file["post_processor"] =
        json!({"type": "Sequence", "processors": [byte_level(false, true), template]});
    file
}

pub fn llama2() -> Value {
    let mut file = sentencepiece();
    file["normalizer"] = json!({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]});
    file
}

pub fn mistral() -> Value {
    let mut file = sentencepiece();
    file["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    file
}

fn unigram() -> Value {
    let mut file = sentencepiece();
    let pieces = file["model"]["vocab"].as_object().unwrap().keys();
    let scored: Vec<Value> = (0..)
        .zip(pieces)
        .map(|(id, piece)| json!([piece, -5.0 - f64::from(id) / 1000.0]))
        .collect();
    file["model"] = json!({"type": "Unigram", "vocab": scored, "unk_id": 0, "byte_fallback": true});
    file["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    file
}

fn sentencepiece() -> Value {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let mut file = bpe(
        bytes.chain("▁the<s>/".chars().map(String::from)).collect(),
        "▁",
    );
    file["model"]["byte_fallback"] = true.into();
    file["decoder"] = json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]});
    file
}

fn byte_level(add_prefix_space: bool, use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": false, "use_regex": use_regex})
}

fn bpe(mut pieces: Vec<String>, space: &str) -> Value {
    let merges = [
        ["<", "s"],
        ["<s", ">"],
        ["h", "e"],
        ["t", "he"],
        [space, "the"],
        [space, space],
        ["e", space],
    ];
    pieces.extend(merges.map(|pair| pair.concat()));
    let vocab: serde_json::Map<_, _> = (0..)
        .zip(pieces)
        .map(|(id, piece)| (piece, json!(id)))
        .collect();

    let tokens = [
        ("<s>", &["special"][..]),
        ("</s>", &["special"]),
        ("<l>", &["special", "lstrip"]),
        ("<r>", &["special", "rstrip"]),
        ("<n>", &["special", "normalized"]),
        ("<think>", &[]),
        ("word", &["single_word"]),
        ("..", &["normalized"]),
    ];
    let mut added = Vec::new();
    for (index, (text, flags)) in tokens.into_iter().enumerate() {
        let id = vocab
            .get(text)
            .cloned()
            .unwrap_or_else(|| json!(vocab.len() + index - 1));
        let mut token = json!({"id": id, "content": text});
        for flag in ["special", "normalized", "lstrip", "rstrip", "single_word"] {
            token[flag] = flags.contains(&flag).into();
        }
        added.push(token);
    }
    json!({"added_tokens": added, "model": {"type": "BPE", "vocab": vocab, "merges": merges}})
}
