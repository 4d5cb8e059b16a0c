//! PyTorch's files, which are read as data and never run.

use std::fs;
use std::io::{Cursor, Read, Write};

use rand::prelude::*;
use sconce_models::{Error, LoadedModel};
use serde_json::json;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::seeded::Seeded;
use crate::support::{assert_refused, load};

const FILE: &str = "pytorch_model.bin";
const PICKLE: &str = "pytorch_model/data.pkl";

/// ChatGLM-6B in int4, as `torch.save` wrote it.
struct Saved {
    seeded: Seeded,
    whole: Vec<u8>,
    members: Vec<(String, Vec<u8>)>,
}

impl Saved {
    fn new() -> Self {
        let seeded = Seeded::new("chatglm1-int4");
        let whole = fs::read(seeded.path(FILE)).unwrap();
        let mut zip = ZipArchive::new(Cursor::new(&whole)).unwrap();
        let member = |index| {
            let (mut member, mut bytes) = (zip.by_index(index).ok()?, Vec::new());
            member.read_to_end(&mut bytes).unwrap();
            Some((member.name().unwrap().into_owned(), bytes))
        };
        let members = (0..).map_while(member).collect();
        Self {
            seeded,
            whole,
            members,
        }
    }

    fn load(&self, bytes: &[u8]) -> Result<LoadedModel, Error> {
        self.seeded.write(FILE, bytes);
        load(&self.seeded.folder())
    }

    /// Changes a member, and keeps the zip sound.
    fn load_with(
        &self,
        name: &str,
        mut change: impl FnMut(&mut Vec<u8>),
    ) -> Result<LoadedModel, Error> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (member, mut bytes) in self.members.clone() {
            if member == name {
                change(&mut bytes);
            }
            zip.start_file(member, SimpleFileOptions::default())
                .unwrap();
            zip.write_all(&bytes).unwrap();
        }
        self.load(&zip.finish().unwrap().into_inner())
    }
}

#[test]
fn int4_stays_int4_and_a_tied_matrix_is_held_once() {
    let saved = Saved::new();
    let info = saved.load(&saved.whole).unwrap().info;
    let layer = 32 * (96 + 32 + 64 + 64) + (96 + 32 + 64 + 32) + 4 * 32;
    assert_eq!((&*info.architecture, &*info.format), ("chatglm1", "q4_0"));
    assert_eq!(info.parameters, 40 * 32 + 2 * layer + 2 * 32);
}

#[test]
fn an_index_of_pickles_is_followed() {
    let saved = Saved::new();
    let pickle = &saved
        .members
        .iter()
        .find(|(name, _)| name == PICKLE)
        .unwrap()
        .1;
    let text = String::from_utf8_lossy(pickle);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_');
    let names = words.filter_map(|word| {
        let ends = ["_scale", ".weight", ".bias"].into_iter();
        let end = ends
            .filter_map(|end| Some(word.find(end)? + end.len()))
            .max()?;
        word.get(word.find("transformer.")?..end)
    });
    let shards: serde_json::Map<_, _> = names
        .map(|name| (name.to_owned(), json!("shard.bin")))
        .collect();
    saved.seeded.write(
        "pytorch_model.bin.index.json",
        json!({"weight_map": shards}).to_string(),
    );
    assert_refused(saved.load(b"stray"), &["shard.bin", "shard is missing"]);
    saved.seeded.write("shard.bin", &saved.whole);
    assert_eq!(saved.load(b"stray").unwrap().info.format, "q4_0");
}

#[test]
fn a_pickle_that_asks_for_more_than_tensors_is_refused() {
    let saved = Saved::new();
    let nested = [&b"\x80\x02)"[..], &[0x85; 500_000], b"."].concat();
    let cases: [(&[u8], &str); 6] = [
        (
            b"\x80\x02cbuiltins\nprint\nX\x02\0\0\0hi\x85R.",
            "would call \"builtins.print\"",
        ),
        (
            b"\x80\x04\x8c\x08builtins\x8c\x05print\x93.",
            "would call \"builtins.print\"",
        ),
        (b"(ibuiltins\nprint\n.", "opcode 0x69"),
        (b"X\xff\xff\xff\x7f", "damaged"),
        (&[b'N'; 1_100_000], "more than 1048576 values"),
        (&nested, "lacks the tensor"),
    ];
    for (pickle, words) in cases {
        assert_refused(
            saved.load_with(PICKLE, |bytes| *bytes = pickle.to_vec()),
            &[words],
        );
    }
}

#[test]
fn a_file_that_is_not_whole_is_named() {
    let saved = Saved::new();
    for length in [0, 1, 100, saved.whole.len() / 2, saved.whole.len() - 30] {
        assert_refused(saved.load(&saved.whole[..length]), &[FILE, "cut short"]);
    }
    assert_refused(saved.load(b"\x80\x02\x8a\x0a"), &[FILE, "not a zip"]);
    assert_refused(
        saved.load(b"version https://git-lfs.github.com/spec/v1"),
        &[FILE, "git lfs pull"],
    );
    assert_refused(
        saved.load_with("pytorch_model/data/0", |bytes| bytes.truncate(9)),
        &[FILE, "word_embeddings"],
    );
    assert_refused(
        saved.load_with("pytorch_model/byteorder", |bytes| *bytes = b"big".into()),
        &["big-endian"],
    );
}

#[test]
fn damage_never_panics() {
    let (saved, mut random) = (Saved::new(), StdRng::seed_from_u64(5));
    let mut damage = |bytes: &mut Vec<u8>| {
        // A zip's directory is at its end.
        let at = random.random_range(bytes.len().saturating_sub(5000)..bytes.len() - 8);
        match random.random_range(0..4) {
            0 => bytes[at..at + 4].fill(0xff),
            1 => bytes[at] = *b"(])}tRQqhub.\x85\x8aJ".choose(&mut random).unwrap(),
            _ => bytes[at] ^= 1 << random.random_range(0..8),
        }
    };
    let mut refused = 0;
    for _ in 0..300 {
        let mut whole = saved.whole.clone();
        damage(&mut whole);
        for error in [saved.load(&whole), saved.load_with(PICKLE, &mut damage)]
            .into_iter()
            .filter_map(Result::err)
        {
            let message = error.to_string();
            assert!(message.len() < 2000 && !message.contains('\n'), "{message}");
            refused += 1;
        }
    }
    assert!(refused > 200, "only {refused} damaged copies were refused");
}
