//! ONNX graphs, with a tokenizer that is kept elsewhere, and `sconce pull`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Server, Setup, ask, assert_contains, repository};

fn fixture(path: &str) -> String {
    repository(&format!("tests/fixtures/{path}"))
        .display()
        .to_string()
}

/// The scored tokens of a reply, and how many of its prompt's were cached.
fn reply(server: &Server, model: &str, text: &str) -> (Value, Value) {
    let fields = json!({ "model": model, "max_tokens": 6, "ignore_eos": true, "logprobs": true });
    let reply = server.chat(&ask(text, fields));
    let cached = reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"].take();
    (reply.choice()["logprobs"]["content"].take(), cached)
}

#[test]
fn graphs_are_served_by_flag_config_file_and_admin_api() {
    let config = format!(
        "[[model]]\nsource = {:?}\ntokenizer = \"words/tokenizer.json\"\nwindow = 8",
        fixture("tiny-onnx/bare_int8.onnx")
    );
    let mut setup = Setup::model(fixture("tiny-onnx/past_int8.onnx"))
        .args(&["--threads", "1", "--config", "conf/sconce.toml"])
        .args(&["--tokenizer", &fixture("tiny-llama")])
        .plugin("faulty-api")
        .file("conf/sconce.toml", config);
    for name in [
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
    ] {
        let bytes = fs::read(fixture(&format!("tiny-llama/{name}"))).unwrap();
        setup = setup.file(&format!("conf/words/{name}"), bytes);
    }
    let server = setup.start();

    let text = "The keeper trims the wick. ".repeat(10);
    let first = reply(&server, "past_int8", &text);
    assert_eq!(
        (first.0.as_array().unwrap().len(), &first.1),
        (6, &json!(0))
    );
    assert_eq!(reply(&server, "past_int8", &text), first);

    let earlier = format!("Where is the water? {text}");
    assert_ne!(reply(&server, "past_int8", &earlier), first);
    assert_eq!(
        reply(&server, "bare_int8", &earlier),
        reply(&server, "bare_int8", &text)
    );
    assert_ne!(
        reply(&server, "bare_int8", "a"),
        reply(&server, "bare_int8", "b")
    );

    // The flag was for the first model alone.
    let spec = json!({ "source": fixture("tiny-onnx/fixed.onnx") });
    let refusal = server.admin("POST", "/admin/models", &spec);
    assert_eq!(refusal.status, 422);
    assert_contains(&refusal.body, "--tokenizer");
    let load = [
        "model",
        "load",
        &fixture("tiny-onnx/fixed.onnx"),
        "--tokenizer",
        "conf/words",
    ];
    assert!(server.cli(&load).ok);
    assert!(server.cli(&["model", "default", "fixed"]).ok);
    let scored = |len| json!({ "tokens": vec![5; len], "prompt_logprobs": 0, "max_tokens": 0 });
    assert_eq!(
        server.post("/show/events", &scored(16)).json()[15]["score"][0],
        15
    );
    let message = server
        .post("/show/events", &scored(17))
        .error("faulty", 400, "invalid_request");
    assert_contains(&message, "its window of 16 tokens");
}

#[test]
fn pull_prints_where_a_cached_model_is_and_says_what_offline_lacks() {
    let cache = tempfile::TempDir::new().unwrap();
    let pull = |spec: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sconce"));
        command
            .env("HF_HUB_CACHE", cache.path())
            .env("HF_HUB_OFFLINE", "1");
        let output = command.args(["pull", spec]).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    };
    for (spec, cause) in [
        ("owner/model:Q8_0", "HF_HUB_OFFLINE is set"),
        ("./a", "only a hub id"),
    ] {
        let (succeeded, text) = pull(spec);
        assert!(!succeeded && text.contains(cause), "{text}");
    }

    let (folder, commit) = (cache.path().join("models--owner--model"), "a".repeat(40));
    let file = folder.join("snapshots").join(&commit).join("m-Q8_0.gguf");
    for (path, content) in [(&folder.join("refs/main"), &*commit), (&file, "GGUF")] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    assert_eq!(
        pull("owner/model:Q8_0"),
        (true, format!("{}\n", file.display()))
    );
}
