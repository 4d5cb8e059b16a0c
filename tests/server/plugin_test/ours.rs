//! The built-in plugins and the Rust examples pass their cases, if they have any, and the checks.

use std::fs;
use std::path::Path;

use super::Bench;
use crate::harness::{plugin, repository};

/// It serves only ChatGLM's architectures, which no script has.
const UNREACHED: &str = "chatglm-prompt";

fn all_pass(group: &str, file: fn(&str) -> Vec<u8>) {
    let folders = repository("plugins").join(group).read_dir().unwrap();
    let folders = folders.map(|entry| entry.unwrap().path());
    let (mut count, mut failures) = (0, String::new());
    for folder in folders.filter(|folder| folder.join("Cargo.toml").exists()) {
        let (name, cases) = (
            folder.file_name().unwrap().to_str().unwrap(),
            folder.join("tests"),
        );
        let args = ["--cases", cases.to_str().unwrap()];
        let run = Bench::new(file(name)).run(if cases.exists() { &args } else { &[] });
        let is_tried = name == UNREACHED || run.stdout.contains("ok    check limits");
        if run.code != Some(0) || !is_tried {
            failures += &format!("{name}:\n{}{}\n", run.stdout, run.stderr);
        }
        count += 1;
    }
    assert!(count > 0 && failures.is_empty(), "{failures}");
}

fn built_in(name: &str) -> Vec<u8> {
    let file = format!("sconce_{}.wasm", name.replace('-', "_"));
    fs::read(Path::new(env!("OUT_DIR")).join(file)).unwrap()
}

#[test]
fn apis() {
    all_pass("api", built_in);
}

#[test]
fn templates() {
    all_pass("template", built_in);
}

#[test]
fn samplers() {
    all_pass("sampler", built_in);
}

#[test]
fn formatters() {
    all_pass("formatter", built_in);
}

#[test]
fn examples() {
    all_pass("examples", |name| plugin(&format!("example-{name}")));
}

#[test]
fn the_manuals_cases_pass() {
    let manual = fs::read_to_string(repository("docs/testing-plugins.md")).unwrap();
    let blocks = manual
        .split("```json\n")
        .filter_map(|rest| rest.split_once("```"));
    let files = blocks.filter_map(|(block, _)| block.parse::<serde_json::Value>().ok());
    let files: Vec<_> = files.filter(|file| file["cases"].is_array()).collect();
    let plugins = [
        plugin("example-ask-api"),
        plugin("example-plain-template"),
        plugin("example-no-repeat"),
        built_in("redact"),
        built_in("prompt-queue"),
    ];
    assert_eq!(files.len(), plugins.len());
    for (file, plugin) in files.iter().zip(plugins) {
        Bench::new(plugin).cases(file, &[]).assert_passed();
    }
}
