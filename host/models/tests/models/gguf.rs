//! GGUF files: split ones, and those that hold something unsupported.

use std::fs;

use crate::support::{GGUF_PARTS, Tiny, assert_refused, fingerprint, load};

/// Overwrites the bytes that come `skip` bytes after the first `name` in the first part.
fn patched(name: &str, skip: usize, new: &[u8]) -> Tiny {
    let tiny = Tiny::new();
    let mut bytes = tiny.read(GGUF_PARTS[0]);
    let start = bytes
        .windows(name.len())
        .position(|window| window == name.as_bytes())
        .unwrap()
        + name.len()
        + skip;
    bytes[start..start + new.len()].copy_from_slice(new);
    tiny.write(GGUF_PARTS[0], bytes);
    tiny
}

/// From the end of a key to its value, and to the text of a string.
const TO_NUMBER: usize = 4;
const TO_TEXT: usize = 4 + 8;
/// From the end of a matrix's name to its type.
const TO_TENSOR_TYPE: usize = 4 + 2 * 8;

#[test]
fn any_part_leads_to_the_whole_model() {
    let tiny = Tiny::new();
    assert_eq!(
        fingerprint(load(&tiny.path(GGUF_PARTS[1]))),
        fingerprint(tiny.load_gguf())
    );
}

#[test]
fn a_missing_or_misnamed_part_is_named() {
    assert_refused(
        Tiny::new().remove(GGUF_PARTS[1]).load_gguf(),
        &[GGUF_PARTS[1], "missing", "all 2"],
    );

    let tiny = Tiny::new();
    fs::copy(tiny.path(GGUF_PARTS[0]), tiny.path("renamed.gguf")).unwrap();
    assert_refused(
        load(&tiny.path("renamed.gguf")),
        &["part 1 of 2", "-00001-of-00002.gguf"],
    );
    assert_refused(
        patched("split.tensors.count", TO_NUMBER, &[99]).load_gguf(),
        &["22 tensors, not 99"],
    );
}

#[test]
fn versions_2_and_3_are_read() {
    assert_eq!(
        fingerprint(patched("GGUF", 0, &[2]).load_gguf()),
        fingerprint(Tiny::new().load_gguf())
    );
    assert_refused(patched("GGUF", 0, &[1]).load_gguf(), &["version 1"]);
    assert_refused(
        patched("GGUF", 0, &[0, 0, 0, 3]).load_gguf(),
        &["big-endian"],
    );
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let cases: [(&str, usize, &[u8], &str); 9] = [
        (
            "general.architecture",
            TO_TEXT,
            b"mamba",
            "architecture \"mamba\"",
        ),
        (
            "tokenizer.ggml.model",
            TO_TEXT,
            b"bert",
            "tokenizer \"bert\"",
        ),
        (
            "tokenizer.ggml.pre",
            TO_TEXT,
            b"novel",
            "pre-tokenizer \"novel\"",
        ),
        (
            "llama.rope.dimension_count",
            TO_NUMBER,
            &[18],
            "`llama.rope.dimension_count` is 18",
        ),
        (
            "llama.rope.freq_base",
            TO_NUMBER,
            &f32::NAN.to_le_bytes(),
            "`llama.rope.freq_base`",
        ),
        ("token_embd.weight", TO_TENSOR_TYPE, &[16], "IQ2_XXS"),
        (
            "token_embd.weight",
            TO_TENSOR_TYPE,
            &[200],
            "type number 200",
        ),
        ("token_embd.weight", TO_TENSOR_TYPE, &[0], "overlaps"),
        (
            "rope_freqs",
            0,
            b".biases",
            "\"rope_freqs.biases\" is not supported",
        ),
    ];
    for (name, skip, new, words) in cases {
        assert_refused(
            patched(name, skip, new).load_gguf(),
            &[GGUF_PARTS[0], words],
        );
    }
}
