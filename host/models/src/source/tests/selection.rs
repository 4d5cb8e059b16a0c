//! Which files each kind of model brings.

use super::*;

/// Requires that just these files are downloaded, and that the next start needs no network.
#[track_caller]
fn assert_brings(files: &BTreeMap<String, Vec<u8>>, spec: &str, wanted: Wanted, expected: &str) {
    let setup = Setup::with(files.clone());
    let source = setup.get(Hub::fetch, spec, wanted).unwrap();
    let mut downloads = setup.downloads();
    downloads.sort();
    assert_eq!(downloads, expected.split_whitespace().collect::<Vec<_>>());
    assert_eq!(setup.get(Hub::fetch, spec, wanted), Ok(source));
    assert_eq!(setup.requests(), 0);
}

fn with_decoys(mut files: BTreeMap<String, Vec<u8>>, names: &str) -> BTreeMap<String, Vec<u8>> {
    let decoy = |name: &str| (name.to_owned(), name.as_bytes().to_vec());
    files.extend(names.split_whitespace().map(decoy));
    files
}

#[test]
fn an_embedding_model_brings_its_modules() {
    let decoys = "pytorch_model.bin vocab.txt onnx/model.onnx 2_Dense/pytorch_model.bin train.py";
    let files = with_decoys(files_of("tiny-distilbert", ""), decoys);
    let expected = "1_Pooling/config.json 2_Dense/config.json 2_Dense/model.safetensors \
                    3_Dense/config.json 3_Dense/model.safetensors config.json \
                    config_sentence_transformers.json model.safetensors modules.json \
                    sentence_bert_config.json tokenizer.json tokenizer_config.json";
    assert_brings(&files, "owner/model", Wanted::Model, expected);
}

#[test]
fn pickles_and_sentencepiece_files_come_only_when_there_is_nothing_newer() {
    let mut files = files_of("tiny-llama", "");
    let mut config: serde_json::Value = serde_json::from_slice(&files["config.json"]).unwrap();
    config["vision_config"] = serde_json::json!({});
    files = BTreeMap::from([("config.json".to_owned(), config.to_string().into_bytes())]);
    let index = br#"{"weight_map": {"a": "part.bin"}}"#;
    files.insert("pytorch_model.bin.index.json".into(), index.into());
    let decoys = "part.bin stray.bin tokenizer.model preprocessor_config.json modeling.py";
    let expected = "config.json part.bin preprocessor_config.json pytorch_model.bin.index.json \
                    tokenizer.model";
    assert_brings(
        &with_decoys(files, decoys),
        "owner/model",
        Wanted::Model,
        expected,
    );
}

#[test]
fn a_model_with_the_usual_tower_brings_its_image_settings() {
    let mut files = files_of("tiny-minicpm-v", "");
    let mut config: serde_json::Value = serde_json::from_slice(&files["config.json"]).unwrap();
    config.as_object_mut().unwrap().remove("vision_config");
    files.insert("config.json".into(), config.to_string().into_bytes());
    let setup = Setup::with(files);
    setup.fetch("owner/model").unwrap();
    let downloads = setup.downloads();
    assert!(downloads.contains(&"preprocessor_config.json".to_owned()));
}

#[test]
fn a_graph_brings_its_data_and_a_tokenizer_comes_alone() {
    let mut files = files_of("tiny-llama", "");
    files.extend(files_of("tiny-onnx", "onnx/"));
    let settings = "chat_template.jinja config.json generation_config.json";
    let tokenizer = "tokenizer.json tokenizer_config.json";
    let graph = "onnx/past.onnx onnx/past.onnx_data";
    let with_graph = format!("{settings} {graph} {tokenizer}");
    assert_brings(&files, "owner/model:past.onnx", Wanted::Model, &with_graph);
    assert_brings(
        &files,
        "owner/model",
        Wanted::Tokenizer,
        &format!("{settings} {tokenizer}"),
    );

    let mut files = files_of("tiny-onnx", "");
    assert_brings(
        &files,
        "owner/model:fixed.onnx",
        Wanted::Weights,
        "fixed.onnx",
    );
    let setup = Setup::with(files.clone());
    setup.assert_refused("owner/model:fixed.onnx", "--tokenizer");
    setup.assert_refused("owner/model", "as in owner/model:FILE.onnx");
    setup.assert_refused("owner/model:onnx", "\"bare_int8.onnx\", \"fixed.onnx\"");
    files.insert("onnx/model.onnx".into(), files["fixed.onnx"].clone());
    for spec in ["owner/model", "owner/model:onnx"] {
        assert_brings(&files, spec, Wanted::Weights, "onnx/model.onnx");
    }
}
