//! Folders whose tokenizer is a `.model` file.

use std::collections::BTreeMap;
use std::fs;

use rand::prelude::*;
use sconce_models::{Error, LoadedModel, Segment};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::{assert_refused, fixture, load, load_with_tokenizer, read_json};

#[derive(Deserialize)]
struct Case {
    file: String,
    /// Its name in the folder.
    name: Option<String>,
    #[serde(default)]
    settings: Map<String, Value>,
    start_tokens: Vec<u32>,
    ids: BTreeMap<String, Vec<u32>>,
    #[serde(default)]
    markup: BTreeMap<String, Vec<u32>>,
}

fn cases(name: &str) -> Vec<Case> {
    serde_json::from_value(read_json(&fixture("tiny-sentencepiece").join(name))).unwrap()
}

impl Case {
    fn bytes(&self) -> Vec<u8> {
        fs::read(fixture("tiny-sentencepiece").join(&self.file)).unwrap()
    }

    fn load(&self, bytes: &[u8]) -> Result<LoadedModel, Error> {
        load(self.folder(bytes).path())
    }

    /// Beside the least model that has room for ChatGLM-6B's ids.
    fn folder(&self, bytes: &[u8]) -> TempDir {
        const VOCAB_SIZE: usize = 20_500;
        let norms = [
            "norm",
            "layers.0.input_layernorm",
            "layers.0.post_attention_layernorm",
        ];
        let attention = ["q", "k", "v", "o"].map(|name| format!("layers.0.self_attn.{name}_proj"));
        let mlp = ["gate", "up", "down"].map(|name| format!("layers.0.mlp.{name}_proj"));
        let mut shapes = vec![("embed_tokens".to_owned(), vec![VOCAB_SIZE, 2])];
        shapes.extend(norms.map(|name| (name.to_owned(), vec![2])));
        shapes.extend(
            attention
                .into_iter()
                .chain(mlp)
                .map(|name| (name, vec![2, 2])),
        );
        let (mut header, mut end) = (json!({}), 0);
        for (name, shape) in shapes {
            let start = end;
            end += 2 * shape.iter().product::<usize>();
            header[format!("model.{name}.weight")] =
                json!({"dtype": "F16", "shape": shape, "data_offsets": [start, end]});
        }
        let header = header.to_string();
        let config = json!({
            "model_type": "llama", "vocab_size": VOCAB_SIZE, "hidden_size": 2, "intermediate_size": 2,
            "num_hidden_layers": 1, "num_attention_heads": 1, "tie_word_embeddings": true,
        });

        let folder = TempDir::new().unwrap();
        let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
        write(
            "model.safetensors",
            &[
                &header.len().to_le_bytes(),
                header.as_bytes(),
                &vec![0; end],
            ]
            .concat(),
        );
        write("config.json", config.to_string().as_bytes());
        write(
            "tokenizer_config.json",
            json!(self.settings).to_string().as_bytes(),
        );
        write(self.name.as_deref().unwrap_or("tokenizer.model"), bytes);
        folder
    }
}

#[test]
fn ids_are_those_of_the_libraries_and_of_chatglm_s_own_code() {
    for case in ["libraries.json", "chatglm.json"]
        .into_iter()
        .flat_map(cases)
    {
        let loaded = case.load(&case.bytes()).unwrap();
        assert_eq!(loaded.info.start_tokens, case.start_tokens, "{}", case.file);
        let encode = |segment| loaded.tokenizer.encode(&[segment]).unwrap();
        for (text, ids) in &case.ids {
            assert_eq!(encode(Segment::Text(text)), *ids, "{}: {text:?}", case.file);
        }
        for (text, ids) in &case.markup {
            assert_eq!(
                encode(Segment::Markup(text)),
                *ids,
                "{}: {text:?}",
                case.file
            );
            let as_text = encode(Segment::Text(text));
            assert!(
                as_text
                    .iter()
                    .all(|&token| loaded.tokenizer.marker(token).is_none()),
                "{text:?}"
            );
        }
    }
}

#[test]
fn a_named_tokenizer_model_wins_over_the_json_beside_it() {
    let case = &cases("libraries.json")[0];
    let folder = case.folder(&case.bytes());
    let inside = |name| folder.path().join(name);
    fs::copy(
        fixture("tiny-llama/tokenizer.json"),
        inside("tokenizer.json"),
    )
    .unwrap();
    let agrees = |loaded: LoadedModel| {
        let encode = |text: &str| loaded.tokenizer.encode(&[Segment::Text(text)]).unwrap();
        case.ids.iter().all(|(text, ids)| encode(text) == *ids)
    };
    assert!(!agrees(load(folder.path()).unwrap()));
    let named = load_with_tokenizer(folder.path(), &inside("tokenizer.model"));
    assert!(agrees(named.unwrap()));
}

#[test]
fn chatglm_s_white_space_comes_back_and_its_roles_end_a_reply() {
    let cases = cases("chatglm.json");
    let [_, first, second, third] =
        [0, 1, 2, 3].map(|at| cases[at].load(&cases[at].bytes()).unwrap());
    let text = "the\tnight   is\n\nlong ☃";
    let ids = first.tokenizer.encode(&[Segment::Text(text)]).unwrap();
    assert_eq!(first.tokenizer.decode(&ids).unwrap(), text);

    let ends = |model: &LoadedModel| model.tokenizer.decode(&model.info.end_tokens).unwrap();
    assert_eq!(
        [&first, &second, &third].map(ends),
        ["<eop>", "", "<|user|><|observation|>"]
    );
}

#[test]
fn damage_never_panics() {
    let mut random = StdRng::seed_from_u64(6);
    for case in cases("libraries.json") {
        let whole = case.bytes();
        for length in [0, 1, 100, 1000] {
            assert_refused(
                case.load(&whole[..length]),
                &["tokenizer.model", "cut short"],
            );
        }
        let mut refused = 0;
        for _ in 0..80 {
            let mut bytes = whole.clone();
            for _ in 0..random.random_range(1..4) {
                bytes[random.random_range(0..whole.len())] = random.random();
            }
            let Ok(loaded) = case.load(&bytes) else {
                refused += 1;
                continue;
            };
            for text in case.ids.keys() {
                let ids = loaded.tokenizer.encode(&[Segment::Text(text)]).unwrap();
                loaded.tokenizer.decode(&ids).unwrap();
            }
        }
        assert!(
            refused > 10,
            "only {refused} damaged copies of {} were refused",
            case.file
        );
    }
}
