//! Writes the checkpoints that make_families.py describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::{fixture, read_json};

/// A tensor's shape, and its values' centre and spread.
type Drawn = (Vec<usize>, f32, f32);

#[derive(Deserialize)]
pub struct Case {
    pub tokens: Vec<u32>,
    pub prompt_len: usize,
    pub config: Value,
    /// Without these, the case has a PyTorch file.
    tensors: Option<BTreeMap<String, Drawn>>,
    pub logits: Vec<f32>,
    pub gguf: Option<Gguf>,
}

#[derive(Deserialize)]
pub struct Gguf {
    pub header: Map<String, Value>,
    tensors: BTreeMap<String, Recipe>,
    /// Where the format loses a setting.
    pub logits: Option<Vec<f32>>,
}

#[derive(Deserialize)]
struct Recipe {
    shape: Vec<usize>,
    /// Starts and lengths among all the weights.
    #[serde(default)]
    runs: Vec<(usize, usize)>,
    #[serde(default)]
    plus: f32,
    #[serde(default)]
    values: Vec<f32>,
}

/// A case, with a folder that holds it.
pub struct Seeded {
    pub case: Case,
    folder: TempDir,
    weights: Vec<f32>,
}

fn noise(index: usize) -> f32 {
    let z = (index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((z ^ (z >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 48) as f32 / 32768.0 - 1.0
}

impl Seeded {
    pub fn names() -> Vec<String> {
        let files = fixture("families")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = files
            .filter_map(|file| Some(file.to_str()?.strip_suffix(".json")?.to_owned()))
            .collect();
        names.sort();
        names
    }

    pub fn new(name: &str) -> Self {
        let case: Case =
            serde_json::from_value(read_json(&fixture(&format!("families/{name}.json")))).unwrap();
        let (mut header, mut weights) = (Map::new(), Vec::new());
        for (name, (shape, centre, spread)) in case.tensors.iter().flatten() {
            let (start, end) = (
                weights.len(),
                weights.len() + shape.iter().product::<usize>(),
            );
            weights.extend((start..end).map(|index| centre + spread * noise(index)));
            header.insert(
                name.clone(),
                json!({"dtype": "F32", "shape": shape, "data_offsets": [4 * start, 4 * end]}),
            );
        }
        let seeded = Self {
            case,
            folder: TempDir::new().unwrap(),
            weights,
        };
        if header.is_empty() {
            seeded.write(
                "pytorch_model.bin",
                fs::read(fixture(&format!("families/{name}.bin"))).unwrap(),
            );
        } else {
            let mut bytes = counted(&Value::from(header).to_string());
            bytes.extend(
                seeded
                    .weights
                    .iter()
                    .flat_map(|weight| weight.to_le_bytes()),
            );
            seeded.write("model.safetensors", bytes);
        }
        seeded.write(
            "tokenizer.json",
            r#"{"model": {"vocab": {"a": 0}, "merges": []}}"#,
        );
        seeded
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The folder, with the case's configuration as it is now.
    pub fn folder(&self) -> PathBuf {
        self.write("config.json", self.case.config.to_string());
        self.folder.path().to_owned()
    }

    pub fn gguf(&self) -> Option<PathBuf> {
        let Gguf {
            header, tensors, ..
        } = self.case.gguf.as_ref()?;
        let mut header = header.clone();
        header.insert("tokenizer.ggml.model".into(), "llama".into());
        header.insert(
            "tokenizer.ggml.tokens".into(),
            json!(["<unk>", "<s>", "</s>"]),
        );

        let mut bytes = b"GGUF\x03\0\0\0".to_vec();
        bytes.extend(
            [tensors.len(), header.len()]
                .map(usize::to_le_bytes)
                .concat(),
        );
        for (key, value) in &header {
            let (kind, value) = typed(value);
            bytes.extend([counted(key), kind.to_le_bytes().into(), value].concat());
        }
        let mut data = Vec::new();
        for (name, recipe) in tensors {
            bytes.extend(counted(name));
            bytes.extend((recipe.shape.len() as u32).to_le_bytes());
            bytes.extend(
                recipe
                    .shape
                    .iter()
                    .rev()
                    .flat_map(|size| size.to_le_bytes()),
            );
            bytes.extend([0; 4].into_iter().chain(data.len().to_le_bytes()));
            let runs = recipe
                .runs
                .iter()
                .flat_map(|&(start, len)| &self.weights[start..][..len]);
            data.extend(
                runs.chain(&recipe.values)
                    .flat_map(|value| (value + recipe.plus).to_le_bytes()),
            );
            data.resize(data.len().next_multiple_of(32), 0);
        }
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        self.write("model.gguf", [bytes, data].concat());
        Some(self.path("model.gguf"))
    }
}

fn counted(text: &str) -> Vec<u8> {
    [&text.len().to_le_bytes(), text.as_bytes()].concat()
}

/// A value's type in GGUF, and its bytes.
fn typed(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(is_on) => (7, vec![u8::from(*is_on)]),
        Value::String(text) => (8, counted(text)),
        Value::Array(items) => {
            let kind = items.first().map_or(0, |item| typed(item).0);
            let head = kind
                .to_le_bytes()
                .into_iter()
                .chain(items.len().to_le_bytes());
            (
                9,
                head.chain(items.iter().flat_map(|item| typed(item).1))
                    .collect(),
            )
        }
        number => match number.as_u64() {
            Some(whole) => (10, whole.to_le_bytes().into()),
            None => (
                6,
                (number.as_f64().unwrap_or(f64::NAN) as f32)
                    .to_le_bytes()
                    .into(),
            ),
        },
    }
}
