//! `--device` and `sconce doctor`, in a build without GPU support.
#![cfg(not(any(feature = "cuda", feature = "metal")))]

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Setup, assert_contains, repository};

const NO_GPU: &str = "this build has no GPU support";

fn doctor(args: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
    let command = command.arg("doctor").args(args);
    let output = command.env_remove("SCONCE_CPU_LEVEL").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_load_says_which_device_it_took_and_why() {
    let server = Setup::hello().start();
    let spec = json!({ "source": repository("tests/fixtures/tiny-llama") });
    let loaded = server.admin("POST", "/admin/models", &spec).json();
    assert_eq!(loaded["device"], "cpu");
    let lines = server.logs("device chosen");
    let said = lines
        .iter()
        .map(|line| [&line["model"], &line["device"], &line["reason"]]);
    assert_eq!(
        json!(Vec::from_iter(said)),
        json!([
            ["script", "cpu", "the model runs nowhere else"],
            ["tiny-llama", "cpu", NO_GPU],
        ])
    );
}

#[test]
fn a_named_device_is_used_or_refused() {
    let with_device = |name| {
        let file = format!("device = {name:?}");
        let setup = Setup::hello().file("sconce.toml", file);
        setup.args(&["--config", "sconce.toml"])
    };
    let server = with_device("CPU").start();
    assert_eq!(
        server.logs("device chosen")[0]["reason"],
        "it was asked for"
    );
    assert_contains(&with_device("cuda:1").refusal(), "`--features cuda`");
    assert_contains(&with_device("metal").refusal(), "`--features metal`");
    assert_contains(
        &with_device("gpu").refusal(),
        "expected auto, cpu, cuda, cuda:N or metal",
    );
}

#[test]
fn the_doctor_shows_the_cpu_level_and_why_there_is_no_gpu() {
    let report: Value = serde_json::from_str(&doctor(&["--json"])).unwrap();
    let cpu = &report["cpu"];
    assert_eq!(
        cpu["levels"].as_array().unwrap().last(),
        Some(&cpu["level"])
    );
    assert_eq!(report["gpus"], json!([]));
    assert_eq!(report["no_gpu"], NO_GPU);

    let text = doctor(&["--cpu-level", "portable"]);
    assert_contains(&text, "cpu: portable (of portable");
    assert_contains(&text, &format!("no GPU: {NO_GPU}"));
}
