//! Starting, failing to start, and stopping.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::{CHAT, Setup, ask, assert_contains, repository, wait_for};

/// A model on a hub that answers every request with `response`.
fn on_hub_that_answers(response: &'static str) -> Setup {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in hub.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            client.write_all(response.as_bytes()).unwrap();
        }
    });
    Setup::model("nobody/nothing")
        .env("HF_ENDPOINT", endpoint)
        .env("HF_HUB_CACHE", "hub")
        .env("HF_HUB_OFFLINE", "0")
        .env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        .env("NO_PROXY", "127.0.0.1")
}

#[test]
fn an_unknown_model_is_named() {
    let not_found =
        "HTTP/1.1 404 Not Found\r\nx-error-code: RepoNotFound\r\ncontent-length: 0\r\n\r\n";
    let message = on_hub_that_answers(not_found).refusal();
    assert_contains(&message, "nobody/nothing");
    assert_contains(&message, "no such model");
    assert_contains(&Setup::model("absent.gguf").refusal(), "no such file");
}

#[test]
fn no_network_is_named() {
    let message = on_hub_that_answers("").refusal();
    assert_contains(&message, "nobody/nothing");
    assert_contains(&message, "network");
}

#[test]
fn a_cut_off_weights_file_is_named() {
    for (model, cut) in [
        (".", "model-00002-of-00002.safetensors"),
        (
            "tiny-BF16-00001-of-00002.gguf",
            "tiny-BF16-00001-of-00002.gguf",
        ),
    ] {
        let mut setup = Setup::model(model);
        for entry in fs::read_dir(repository("tests/fixtures/tiny-llama"))
            .unwrap()
            .flatten()
        {
            let (name, bytes) = (entry.file_name(), fs::read(entry.path()).unwrap());
            let length = if name == cut {
                bytes.len() - 1000
            } else {
                bytes.len()
            };
            setup = setup.file(name.to_str().unwrap(), &bytes[..length]);
        }
        let message = setup.refusal();
        assert_contains(&message, cut);
        assert_contains(&message, "cut short");
    }
}

#[test]
fn a_taken_port_is_named_before_any_model_is_loaded() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let message = Setup::model("absent.gguf")
        .args(&["--port", &port])
        .refusal();
    assert_contains(
        &message,
        &format!("port {port} on 127.0.0.1 is already in use"),
    );
}

#[test]
fn a_broken_template_fails_the_load() {
    let message = Setup::script(json!({ "chat_template": "{% for %}" })).refusal();
    assert_contains(&message, "the chat template of script is broken");

    let trapping = Setup::hello().plugin("faulty-template");
    let message = trapping
        .args(&["--plugin-config", "faulty-template.fault=\"trap\""])
        .refusal();
    assert_contains(&message, "`faulty-template`");
}

#[test]
fn settings_that_cannot_work_are_named() {
    assert_contains(
        &Setup::hello().args(&["script:script.json"]).refusal(),
        "two models are named `script`",
    );
    assert_contains(
        &Setup::hello().args(&["--plugin-memory", "1KiB"]).refusal(),
        "memory limit of 1024",
    );
    assert_contains(&Setup::hello().args(&["--kv-memory", "1"]).refusal(), "KV");
    assert_contains(
        &Setup::hello()
            .args(&["--device", "cuda:999"])
            .refusal()
            .to_lowercase(),
        "cuda",
    );
}

#[test]
fn flags_reach_the_model_and_the_engine() {
    let server = Setup::model(repository("tests/fixtures/tiny-llama"))
        .env("SCONCE_CPU_LEVEL", "portable")
        .args(&["--quantize=q8_0", "--threads=3", "--context-length=48"])
        .start();
    let loaded = &server.logs("model loaded")[0];
    assert_eq!(loaded["format"], "q8_0");
    assert_eq!(loaded["backend"], "cpu (portable, 3 threads)");
    assert_eq!(loaded["context_length"], 48);

    // A scripted model counts 1 KiB for each token.
    let flags = ["--no-prefix-cache", "--kv-memory=1MiB"];
    let server = Setup::hello().args(&flags).start();
    assert_eq!(
        server.get("/v1/models").json()["data"][0]["max_model_len"],
        1024
    );
    for _ in 0..2 {
        let usage = &server.chat(&ask(&"x".repeat(200), json!({}))).json()["usage"];
        assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], 0);
    }
}

#[test]
fn the_printed_request_works() {
    let server = Setup::hello().start();
    let stdout = server.stdout();
    let line = stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("curl "))
        .unwrap();
    let (url, _) = line.split_once(' ').unwrap();
    let path = url
        .strip_prefix(&format!("http://{}", server.address))
        .unwrap();
    let (_, body) = line.split_once(" -d ").unwrap();
    assert_eq!(
        server
            .send("POST", path, &[], body.trim_matches('\''))
            .content(),
        "Hello there, world"
    );
}

#[cfg(unix)]
#[test]
fn a_signal_lets_running_requests_finish() {
    for signal in ["INT", "TERM"] {
        let mut server = Setup::endless().start();
        let _idle = server.raw("");
        let mut running = server.begin(
            CHAT,
            &ask("forever", json!({ "stream": true, "max_tokens": 200 })),
        );
        running.read_until("\"la\"");
        server.signal(signal);
        let received = running.read_to_end();
        assert_eq!(received.matches("\"la\"").count(), 200);
        assert_contains(&received, "[DONE]");
        assert!(server.wait_for_exit().success());
        assert_eq!(server.logs("stopping with requests still running").len(), 0);
    }
}

#[cfg(unix)]
#[test]
fn a_second_signal_or_the_deadline_stops_the_server_anyway() {
    for (deadline, second_signal) in [("1h", true), ("100ms", false)] {
        let mut server = Setup::endless()
            .args(&["--shutdown-timeout", deadline])
            .start();
        let _running = server.begin(CHAT, &ask("forever", json!({})));
        server.wait_for_load(1, 0);
        server.signal("TERM");
        if second_signal {
            wait_for("the first signal", || {
                server.logs("stopping; a second signal stops at once").pop()
            });
            assert!(TcpStream::connect(&server.address).is_err());
            server.signal("INT");
        }
        assert!(server.wait_for_exit().success());
    }
}
