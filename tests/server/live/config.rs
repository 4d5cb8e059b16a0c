//! The config file, from outside. Its parser has tests of its own.

use serde_json::json;

use super::{hi, script, stamp, stamp_with};
use crate::harness::{Setup, ask, assert_contains};

const CONFIG: &str = r#"
models = ["script:a.json"]
plugins = "wasm"
max-body = "1KiB"
default_model = "fast"

[alias]
fast = "second"

[[model]]
source = "script:b.json"
name = "second"
context_length = "100"

[plugin.stamp.settings]
stamp = "[file]"

[plugin.tail]
grants = ["files=notes:wasm"]

[[binding]]
model = "a"
formatters = ["tail"]
"#;

/// The file is in another folder than the server's own, as an editor on Windows saves it.
fn from_file() -> Setup {
    let text = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    (Setup::model("--config=etc/sconce.toml"))
        .file("etc/sconce.toml", text)
        .file("etc/a.json", script("A"))
        .file("etc/b.json", script("B"))
        .file("etc/wasm/s.wasm", stamp("a"))
        .file("etc/wasm/t.wasm", stamp_with("tail", "x", json!({})))
}

#[test]
fn one_file_sets_up_a_whole_server() {
    let server = from_file().start();
    assert_eq!(server.says(), "B[file][x]");
    assert_eq!(server.says_to(json!({ "model": "a" })), "A[x]");
    assert_eq!(server.show("models")["models"][1]["context_length"], 100);
    assert_eq!(server.chat(&ask(&"x".repeat(2000), json!({}))).status, 413);
    let grant = &server.show("plugins/tail")["grants"][0];
    assert!(grant.as_str().unwrap().ends_with("/etc/wasm"), "{grant}");
}

#[test]
fn flags_win_over_the_file() {
    let server = (from_file().args(&["--max-body=1MiB", "--default-model=second"]))
        .args(&[
            "--plugin-config=stamp.stamp=\"[flag]\"",
            "--disable-plugin=tail",
        ])
        .args(&["script:etc/b.json"])
        .start();
    assert_eq!(server.says(), "B[flag]");
    assert_eq!(server.show("models")["models"].as_array().unwrap().len(), 1);
    let long = server.chat(&ask(&"x".repeat(2000), json!({})));
    long.openai_error(400, "context_length_exceeded");
}

#[test]
fn a_mistake_stops_the_start_and_names_its_line() {
    for (text, expected) in [
        (
            "\nprot = 1",
            "c.toml:2: unknown key `prot`; the nearest is `port`",
        ),
        (
            "\n\n[plugin.opnai]",
            "c.toml:3: there is no plugin named `opnai`",
        ),
        (
            "\n[[binding]]\nrequired = ['jinga']",
            "c.toml:2: `required` cannot name `jinga`",
        ),
        (
            "[[binding]]\n[[binding]]",
            "c.toml:2: the server has a binding already, at c.toml:1",
        ),
        ("\n[[model]]\nsource = 'absent.gguf'", "c.toml:2: "),
        (
            "\ndefault_model = 'scrpt'",
            "c.toml:2: no model named `scrpt`",
        ),
        (
            "\ndisable_plugin = 'x'",
            "c.toml:2: there is no plugin named `x`",
        ),
    ] {
        let setup = hi().args(&["--config", "c.toml"]).file("c.toml", text);
        assert_contains(&setup.refusal(), expected);
    }
    let absent = hi().args(&["--config", "absent.toml"]).refusal();
    assert_contains(&absent, "cannot read the config file absent.toml");
}
