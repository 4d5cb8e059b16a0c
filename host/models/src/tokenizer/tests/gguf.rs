//! Tokenizers from GGUF headers.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::gguf::{Gguf, Metadata};
use crate::{Segment, Tokenizer};

#[test]
#[ignore = "needs SCONCE_SAMPLES"]
fn sample_vocabularies_give_llama_cpp_s_ids() {
    let samples = PathBuf::from(std::env::var_os("SCONCE_SAMPLES").unwrap());
    let paths = samples
        .join("gguf-vocab")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "gguf")
        })
        .collect();
    assert!(!paths.is_empty());
    for path in paths {
        let metadata = Gguf::open(&path).unwrap().metadata;
        let tokenizer = Tokenizer::from_gguf(
            &metadata,
            metadata.string_lists["tokenizer.ggml.tokens"].len(),
        )
        .unwrap();
        let [texts, lines] = ["gguf.inp", "gguf.out"]
            .map(|extension| fs::read_to_string(path.with_extension(extension)).unwrap());
        let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), lines.lines().count());
        for (text, line) in texts.into_iter().zip(lines.lines()) {
            let expected: Vec<u32> = line
                .split_whitespace()
                .map(|id| id.parse().unwrap())
                .collect();
            assert_eq!(
                tokenizer.encode(&[Segment::Text(text)]).unwrap(),
                expected,
                "{}: {text:?}",
                path.display()
            );
            assert_eq!(
                tokenizer.decode(&expected).unwrap(),
                text,
                "{}",
                path.display()
            );
        }
    }
}

#[test]
fn sentencepiece_joins_by_score_and_never_into_a_marker() {
    let pieces = [
        "<unk>", "<s>", "</s>", "<0x21>", "▁", "a", "b", "<", "s", ">", "<s", "ab", "ba", "aa",
    ];
    let mut metadata = Metadata::default();
    metadata
        .fields
        .0
        .insert("tokenizer.ggml.model".into(), json!("llama"));
    metadata.string_lists.insert(
        "tokenizer.ggml.tokens".into(),
        pieces.map(String::from).into(),
    );
    let scores = [vec![0.0; 11], vec![-2.0, -1.0, -3.0]].concat();
    metadata
        .number_lists
        .insert("tokenizer.ggml.scores".into(), scores);
    let tokenizer = Tokenizer::from_gguf(&metadata, pieces.len()).unwrap();

    let encode = |segment| -> Vec<&str> {
        tokenizer
            .encode(&[segment])
            .unwrap()
            .iter()
            .map(|&id| pieces[id as usize])
            .collect()
    };
    assert_eq!(
        encode(Segment::Text("aba aaa!")),
        ["▁", "a", "ba", "▁", "aa", "a", "<0x21>"]
    );
    assert_eq!(encode(Segment::Text("<s>")), ["▁", "<s", ">"]);
    assert_eq!(encode(Segment::Markup("<s>a")), ["<s>", "▁", "a"]);
    assert_eq!(tokenizer.start_tokens(), [1]);

    let long = "ab".repeat(1 << 19);
    assert!(
        tokenizer
            .decode(&tokenizer.encode(&[Segment::Text(&long)]).unwrap())
            .unwrap()
            == long
    );
}

#[test]
fn gemma_s_html_tags_are_text() {
    let pieces = [
        "<pad>",
        "<bos>",
        "<eos>",
        "<unused0>",
        "<h1>",
        "<s>",
        "</s>",
    ];
    let mut metadata = Metadata::default();
    metadata.fields.set("tokenizer.ggml.model", "llama");
    metadata.string_lists.insert(
        "tokenizer.ggml.tokens".into(),
        pieces.map(String::from).into(),
    );
    let kinds = [[3.0; 3].as_slice(), &[4.0; 4]].concat();
    metadata
        .number_lists
        .insert("tokenizer.ggml.token_type".into(), kinds);
    let tokenizer = Tokenizer::from_gguf(&metadata, pieces.len()).unwrap();

    let markers = tokenizer.markers().iter().map(|marker| marker.token);
    assert_eq!(markers.collect::<Vec<_>>(), [0, 1, 2, 3]);
    let tokens = tokenizer.encode(&[Segment::Text("<h1><s></s>")]).unwrap();
    assert_eq!(tokens, [4, 5, 6]);
}
