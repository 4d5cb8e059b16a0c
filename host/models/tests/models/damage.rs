//! A damaged file gives an error that names it. It never panics, and never asks for the memory that
//! it claims to need, which for the sizes used here would abort the test.

use rand::prelude::*;
use sconce_models::{Error, LoadedModel, Segment};
use serde_json::{Value, json};

use crate::support::{GGUF_PARTS, SHARDS, Tiny, assert_refused};

const JSON_FILES: [&str; 5] = [
    "config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
];

fn load_using(tiny: &Tiny, name: &str) -> Result<LoadedModel, Error> {
    if name.ends_with(".gguf") {
        tiny.load_gguf()
    } else {
        tiny.load()
    }
}

/// Damage may happen to leave a valid model, which must then be safe to use. Returns whether it
/// did.
fn survives(result: Result<LoadedModel, Error>) -> bool {
    match result {
        Ok(loaded) => {
            let prompt = [
                Segment::Markup("<s> <think>"),
                Segment::Text(" the light, où 12 </s>"),
            ];
            loaded
                .tokenizer
                .decode(&loaded.tokenizer.encode(&prompt).unwrap())
                .unwrap();
            true
        }
        Err(error) => {
            let message = error.to_string();
            assert!(message.len() < 2000 && !message.contains('\n'), "{message}");
            false
        }
    }
}

#[test]
fn a_file_cut_short_is_named() {
    let mut random = StdRng::seed_from_u64(1);
    for name in SHARDS.into_iter().chain(GGUF_PARTS).chain(JSON_FILES) {
        let tiny = Tiny::new();
        let whole = tiny.read(name);
        let last = whole.len() - 2;
        let in_header = (0..8).map(|_| random.random_range(0..last.min(7000)));
        for length in [0, 3, 9, last / 2, last].into_iter().chain(in_header) {
            // Half a character is reported as such.
            if name.ends_with(".json") && str::from_utf8(&whole[..length]).is_err() {
                continue;
            }
            assert_refused(
                load_using(tiny.write(name, &whole[..length]), name),
                &[name, "cut short"],
            );
        }
    }
}

#[test]
fn a_git_lfs_pointer_is_named() {
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 50536\n",
        "0".repeat(64)
    );
    for name in [SHARDS[1], GGUF_PARTS[0], "tokenizer.json"] {
        assert_refused(
            load_using(Tiny::new().write(name, &pointer), name),
            &[name, "git lfs pull"],
        );
    }
}

#[test]
fn damaged_headers_never_panic() {
    let mut random = StdRng::seed_from_u64(2);
    for (name, header_bytes) in [
        (SHARDS[0], 1000),
        (GGUF_PARTS[0], 6500),
        (GGUF_PARTS[1], 700),
    ] {
        let tiny = Tiny::new();
        let whole = tiny.read(name);
        let mut refused = 0;
        for _ in 0..200 {
            let mut bytes = whole.clone();
            let start = random.random_range(0..header_bytes);
            match *[0, 1 << 31, 1 << 40, 1 << 62, u64::MAX, 1, 1, 1]
                .choose(&mut random)
                .unwrap()
            {
                1 => bytes[start] ^= 1 << random.random_range(0..8),
                number => bytes[start..start + 8].copy_from_slice(&u64::to_le_bytes(number)),
            }
            refused += usize::from(!survives(load_using(tiny.write(name, bytes), name)));
        }
        assert!(
            refused > 50,
            "only {refused} damaged copies of {name} were refused"
        );
    }
}

/// Walks down from the root, so that short sections are hit as often as long ones.
pub fn pick<'a>(json: &'a mut Value, random: &mut StdRng) -> &'a mut Value {
    let children = json
        .as_array()
        .map(Vec::len)
        .or(json.as_object().map(|object| object.len()))
        .unwrap_or(0);
    if children == 0 || random.random_ratio(1, 8) {
        return json;
    }
    let index = random.random_range(0..children);
    match json {
        Value::Array(items) => pick(&mut items[index], random),
        object => pick(
            object
                .as_object_mut()
                .unwrap()
                .values_mut()
                .nth(index)
                .unwrap(),
            random,
        ),
    }
}

/// Loads copies of a JSON file with one of `values` in some place, and counts those that are refused.
pub fn refusals(
    tiny: &Tiny,
    file: &str,
    values: &Value,
    copies: usize,
    random: &mut StdRng,
) -> usize {
    let (whole, values) = (tiny.read(file), values.as_array().unwrap());
    let is_refused = |_: &usize| {
        let value = values.choose(random).unwrap().clone();
        tiny.write(file, &whole)
            .edit(file, |json| *pick(json, random) = value);
        !survives(tiny.load())
    };
    (0..copies).filter(is_refused).count()
}

#[test]
fn wrong_json_values_never_panic() {
    let values = json!([null, true, 0, -1, 0.5, 1u64 << 31, u64::MAX, 1e300, "", "é\n", [], [[]], {}, {"type": 1}]);
    let mut random = StdRng::seed_from_u64(3);
    for name in JSON_FILES {
        let refused = refusals(&Tiny::new(), name, &values, 100, &mut random);
        assert!(refused > 0, "no damaged copy of {name} was refused");
    }
}
