//! What the tests share.

use std::fs;
use std::path::{Path, PathBuf};

use sconce_kernels::{Backend, DeviceChoice, Level};
use sconce_models::{Chunk, Error, LoadOptions, LoadedModel, ModelFiles, OpenOptions, PAGE_TOKENS};
use serde_json::Value;
use tempfile::TempDir;

pub const GGUF_PARTS: [&str; 2] = [
    "tiny-BF16-00001-of-00002.gguf",
    "tiny-BF16-00002-of-00002.gguf",
];
pub const SHARDS: [&str; 2] = [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/fixtures")
        .join(name)
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn options() -> LoadOptions {
    LoadOptions {
        backend: Backend::new(DeviceChoice::Cpu, None, Some(1)).unwrap(),
        quantize: None,
        max_bytes: None,
    }
}

/// Options for each level of kernels that this CPU can run.
pub fn options_for_each_level() -> impl Iterator<Item = LoadOptions> {
    Level::available().into_iter().map(|level| LoadOptions {
        backend: Backend::new(DeviceChoice::Cpu, Some(level), None).unwrap(),
        quantize: None,
        max_bytes: None,
    })
}

pub fn load(path: &Path) -> Result<LoadedModel, Error> {
    sconce_models::load(path.to_str().unwrap(), &options())
}

pub fn load_with_tokenizer(path: &Path, tokenizer: &Path) -> Result<LoadedModel, Error> {
    let settings = OpenOptions {
        tokenizer: Some(tokenizer.to_str().unwrap().to_owned()),
        ..OpenOptions::default()
    };
    ModelFiles::open_with(path.to_str().unwrap(), &settings)?.load(&options())
}

/// Asserts that loading failed, with one line that has all of `words` in it.
#[track_caller]
pub fn assert_refused(result: Result<LoadedModel, Error>, words: &[&str]) {
    let Err(error) = result else {
        panic!("the model loaded; expected an error with {words:?}")
    };
    let message = error.to_string();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "expected {words:?} in: {message}"
    );
    assert!(!message.contains('\n'), "more than one line: {message}");
}

/// The logprobs that follow each of the last `outputs` tokens. Pages must have been reserved.
pub fn logprobs(loaded: &mut LoadedModel, tokens: &[u32], outputs: usize) -> Vec<Vec<f32>> {
    let pages: Vec<u32> = (0..tokens.len().div_ceil(PAGE_TOKENS) as u32).collect();
    let chunk = Chunk {
        tokens,
        start: 0,
        prompt_len: tokens.len(),
        pages: &pages,
        outputs,
        embeddings: &[],
    };
    let logits = loaded.model.forward(&[chunk]).unwrap();
    assert_eq!(logits.len(), outputs * loaded.tokenizer.vocab_size());
    let normalize = |row: &[f32]| {
        let top = row.iter().copied().fold(f32::MIN, f32::max);
        let total = top
            + row
                .iter()
                .map(|logit| f64::from(logit - top).exp())
                .sum::<f64>()
                .ln() as f32;
        row.iter().map(|logit| logit - total).collect()
    };
    logits
        .chunks(loaded.tokenizer.vocab_size())
        .map(normalize)
        .collect()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &copy),
            false => drop(fs::copy(entry.path(), copy).unwrap()),
        }
    }
}

/// A copy of the tiny Llama model that a test may change.
pub struct Tiny(TempDir);

impl Tiny {
    pub fn new() -> Self {
        Self::of("tiny-llama")
    }

    /// A copy of another fixture.
    pub fn of(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        copy_folder(&fixture(name), folder.path());
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn remove(&self, name: &str) -> &Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) -> &Self {
        let mut json = read_json(&self.path(name));
        change(&mut json);
        self.write(name, json.to_string())
    }

    /// Sets some top-level keys of a JSON file.
    pub fn set(&self, name: &str, keys: Value) -> &Self {
        self.edit(name, |json| {
            json.as_object_mut()
                .unwrap()
                .extend(keys.as_object().unwrap().clone())
        })
    }

    pub fn load(&self) -> Result<LoadedModel, Error> {
        load(self.0.path())
    }

    pub fn load_gguf(&self) -> Result<LoadedModel, Error> {
        load(&self.path(GGUF_PARTS[0]))
    }
}

/// The logprobs after a fixed prompt, by which two forms of the tiny model are compared.
pub fn fingerprint(result: Result<LoadedModel, Error>) -> Vec<f32> {
    let mut loaded = result.unwrap();
    let tokens: Vec<u32> = (100..140).collect();
    loaded
        .model
        .reserve_pages(tokens.len().div_ceil(PAGE_TOKENS))
        .unwrap();
    logprobs(&mut loaded, &tokens, 1).remove(0)
}

pub fn largest_difference(left: &[f32], right: &[f32]) -> f32 {
    assert_eq!(left.len(), right.len());
    left.iter()
        .zip(right)
        .map(|(left, right)| (left - right).abs())
        .max_by(f32::total_cmp)
        .unwrap()
}
