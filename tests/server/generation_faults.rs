//! A template, sampler or formatter that misbehaves costs one request, in the client's protocol.

use serde_json::{Value, json};

use crate::api_faults::{FAULTS, TIGHT_LIMITS};
use crate::harness::{CHAT, Server, Setup, ask, assert_contains, merged};

fn start(kind: &str) -> Server {
    Setup::endless()
        .plugin(&format!("faulty-{kind}"))
        .args(TIGHT_LIMITS)
        .start()
}

/// Runs `fields` beside another client's generation, which must outlive all that fails.
fn each_fault_fails_alone(kind: &str, fields: impl Fn(&str) -> Value) {
    let server = start(kind);
    let _bystander = server.begin(CHAT, &ask("forever", json!({})));
    server.wait_for_load(1, 0);
    for (fault, cause) in FAULTS.into_iter().chain([("bad-status", "status 200")]) {
        let request = merged(ask("forever", fields(fault)), json!({ "stream": true }));
        let reply = server.chat(&request);
        let message = if request[kind]["step"].is_null() {
            reply.openai_error(500, "plugin_failed")
        } else {
            assert_eq!(reply.deltas("content"), ["la", "la"], "{fault}");
            let error = reply.events().pop().unwrap()["error"].take();
            assert_eq!(error["code"], "plugin_failed");
            error["message"].as_str().unwrap().to_owned()
        };
        assert_contains(&message, &format!("`faulty-{kind}`"));
        assert_contains(&message, cause);
        server.wait_for_load(1, 0);
    }
    let refused = server.chat(&ask("forever", fields("refuse")));
    assert_eq!(refused.openai_error(422, "refused"), "the plugin says no");
    assert_eq!(
        server.chat(&ask("hi", json!({}))).content(),
        "Hello there, world"
    );
}

fn template_fault(fault: &str) -> Value {
    json!({ "chat_template_kwargs": { "fault": fault } })
}

#[test]
fn a_template_fails_alone() {
    each_fault_fails_alone("template", template_fault);
}

#[test]
fn a_sampler_fails_alone_as_it_begins() {
    each_fault_fails_alone("sampler", |fault| json!({ "sampler": { "fault": fault } }));
}

#[test]
fn a_sampler_fails_alone_mid_stream() {
    each_fault_fails_alone(
        "sampler",
        |fault| json!({ "sampler": { "fault": fault, "step": 2 } }),
    );
}

#[test]
fn a_formatter_fails_alone_as_it_begins() {
    each_fault_fails_alone(
        "formatter",
        |fault| json!({ "formatter": { "fault": fault } }),
    );
}

#[test]
fn a_formatter_fails_alone_mid_stream() {
    each_fault_fails_alone(
        "formatter",
        |fault| json!({ "formatter": { "fault": fault, "step": 2 } }),
    );
}

#[test]
fn a_templates_tokens_and_files_are_checked() {
    let server = start("template");
    for (fault, cause) in [
        ("bad-token", "4294967295"),
        ("bad-media", "no file numbered 7"),
    ] {
        let reply = server.chat(&ask("hi", template_fault(fault)));
        assert_contains(&reply.openai_error(500, "plugin_failed"), cause);
    }
}

#[test]
fn a_sampler_is_held_to_the_contract() {
    let server = start("sampler");
    for (fault, step, status, code, cause) in [
        ("bad-token", None, 400, "invalid_request", "4294967295"),
        ("bad-token", Some(1), 400, "invalid_request", "4294967295"),
        (
            "late-option",
            Some(1),
            400,
            "invalid_request",
            "only in `begin`",
        ),
        ("no-policy", None, 500, "plugin_failed", "no policy"),
    ] {
        let reply = server.chat(&ask(
            "hi",
            json!({ "sampler": { "fault": fault, "step": step } }),
        ));
        assert_contains(&reply.openai_error(status, code), cause);
    }
}

#[test]
fn a_sampler_cannot_have_the_host_sort_millions_of_tokens() {
    let server = Setup::hello().plugin("faulty-sampler").start();
    let fault = json!({ "sampler": { "fault": "long-list", "step": 0 } });
    let reply = server.chat(&ask("hi", fault));
    assert_contains(
        &reply.openai_error(400, "invalid_request"),
        "at most 1048576",
    );
}

#[test]
fn a_formatters_output_is_checked() {
    let server = start("formatter");
    for (fault, cause) in [
        ("bad-token", "4294967295"),
        ("flood", "1048576 bytes of output"),
    ] {
        let reply = server.chat(&ask(
            "forever",
            json!({ "formatter": { "fault": fault, "step": 0 } }),
        ));
        assert_contains(&reply.openai_error(500, "plugin_failed"), cause);
    }
    server.wait_for_load(0, 0);
}

#[test]
fn a_plugin_may_stop_the_turn() {
    let server = Setup::endless()
        .plugin("faulty-sampler")
        .plugin("faulty-formatter")
        .start();
    for (kind, step, tokens) in [
        ("sampler", None, 0),
        ("sampler", Some(2), 2),
        ("formatter", Some(2), 3),
    ] {
        let reply = server.chat(&ask(
            "forever",
            json!({ kind: { "fault": "stop", "step": step } }),
        ));
        assert_eq!(reply.content(), "la".repeat(tokens));
        assert_eq!(reply.choice()["finish_reason"], "content_filter");
        assert_eq!(reply.json()["usage"]["completion_tokens"], tokens);
        server.wait_for_load(0, 0);
    }
}

#[test]
fn stop_strings_match_what_the_formatters_wrote() {
    let server = start("formatter");
    let shout = |stop| {
        ask(
            "hi",
            json!({ "formatter": { "fault": "shout" }, "stop": stop }),
        )
    };
    assert_eq!(server.chat(&shout("there")).content(), "HELLO THERE, WORLD");
    assert_eq!(server.chat(&shout("THERE")).content(), "HELLO ");
}

#[test]
fn plugins_can_set_reserved_options_and_clients_cannot() {
    let fields = json!({ "formatter": { "fault": "set-options" }, "sconce:forged": 1, "mine": 2 });
    let reply = start("formatter").chat(&ask("hi", fields));
    assert_eq!(reply.json()["usage"]["completion_tokens"], 1);
    let options: Value = serde_json::from_str(&reply.content()).unwrap();
    assert_eq!(options["sconce:note"], "from a plugin");
    assert_eq!(
        (options.get("sconce:forged"), &options["mine"]),
        (None, &json!(2))
    );
}
