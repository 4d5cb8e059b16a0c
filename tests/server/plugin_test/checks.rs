//! Each check fails on a plugin that has its fault, with no case to start from.

use serde_json::{Value, json};

use super::Bench;
use crate::harness::{assert_contains, plugin, with_manifest};

fn flawed(kind: &str, flaw: &str) -> Bench {
    let mut manifest = json!({
        "name": "flawed", "version": "1", "kind": kind, "capabilities": ["key-value"],
        "description": "Takes a `size`",
        "config": { "flaw": flaw, kind: { "fault": "none" } },
    });
    match (kind, flaw) {
        ("api", _) => manifest["routes"] = json!(["POST /flawed"]),
        ("formatter", "replacing") => {
            manifest["config"] = json!({ kind: { "fault": "redact" }, "word": "there" });
        }
        _ => {}
    }
    Bench::new(with_manifest(&plugin(&format!("faulty-{kind}")), &manifest))
}

/// Returns the evidence.
#[track_caller]
fn finds(check: &str, kind: &str, flaw: &str, message: &str) -> Value {
    let run = flawed(kind, flaw).run(&["--json", "--filter", check]);
    let [result] = &run.results()[..] else {
        panic!("{}", run.stdout);
    };
    assert_eq!(run.code, Some(1), "{kind} {flaw}: {result}");
    assert_eq!(result["outcome"], "failed");
    assert_contains(result["message"].as_str().unwrap(), message);
    result["failure"].clone()
}

#[test]
fn the_same_plugins_pass_without_their_flaws() {
    for (kind, checks) in [
        ("api", 5),
        ("template", 3),
        ("sampler", 4),
        ("formatter", 4),
    ] {
        let run = flawed(kind, "none").run(&[]);
        run.assert_passed();
        let summary = format!("{checks} passed, 0 failed, 0 skipped; no cases ran");
        assert_contains(&run.stdout, &summary);
    }
}

#[test]
fn leaving_finds_work_that_goes_on_and_state_that_is_left() {
    finds("leaving", "api", "lingering", "after its client left");
    for kind in ["api", "formatter"] {
        let evidence = finds("leaving", kind, "locking", "refused since a client left");
        assert_eq!(evidence["status"], 409);
    }
}

#[test]
fn malformed_finds_panics_and_server_errors() {
    for (kind, place) in [
        ("api", "/size"),
        ("sampler", "/options/size"),
        ("formatter", "/options/size"),
    ] {
        let evidence = finds("malformed", kind, "trusting", &format!("true as {place}"));
        let log = evidence["log"].to_string();
        assert_contains(&log, "flaws.rs:");
        assert_contains(&log, "a whole number");
    }
    finds("malformed", "api", "blaming-itself", "an empty body");
    let evidence = finds("malformed", "template", "needing-a-message", "/messages");
    assert_contains(&evidence["log"].to_string(), "index out of bounds");
}

#[test]
fn markers_finds_a_clients_text_in_markup() {
    let evidence = finds("markers", "template", "trusting-roles", "/messages/0/role");
    assert_eq!(evidence["found"], json!(["<|forged|>", "<|end|>"]));
}

#[test]
fn cutting_finds_what_depends_on_tokens() {
    let evidence = finds("cutting", "formatter", "replacing", "a character at a time");
    assert_contains(&evidence["expected"].to_string(), "*****");
    assert_contains(&evidence["found"].to_string(), "there");
    finds("cutting", "api", "trimming", "`answer` differs");
    finds("cutting", "sampler", "half-character", "a byte at a time");
}

#[test]
fn streams_finds_text_that_only_the_stream_loses() {
    let evidence = finds("streams", "api", "dropping", "does not add up");
    assert_contains(evidence["expected"].as_str().unwrap(), "naïve");
    assert_contains(evidence["found"].as_str().unwrap(), "nave");
}

#[test]
fn limits_finds_cost_that_grows_too_fast() {
    for kind in ["api", "template", "sampler", "formatter"] {
        finds("limits", kind, "rescanning", "grows faster than the job");
    }
}

#[test]
fn limits_finds_guards_that_fire() {
    let evidence = finds("limits", "formatter", "hoarding", "a reply of 8000 tokens");
    assert_contains(&evidence["found"].to_string(), "memory");
    finds("limits", "api", "copying", "8388608 bytes in /question");
    finds(
        "limits",
        "sampler",
        "chatty",
        "logs more than a request may",
    );
}

#[test]
fn a_check_with_nothing_to_try_is_no_pass() {
    // With no setting, this template serves no model.
    let run = Bench::new(plugin("faulty-template")).run(&["--filter", "markers"]);
    assert_eq!(run.code, Some(1));
    assert_contains(&run.stdout, "skip  check markers: no known chat");
}

#[test]
fn a_case_can_keep_a_check_from_using_it() {
    let bench = flawed("formatter", "replacing");
    let case = json!({ "name": "a", "chat": {}, "expect": { "text": "Hello *****, world" } });
    bench.write(
        "a.json",
        json!({ "skip": ["cutting"], "cases": [case] }).to_string(),
    );
    let run = bench.run(&["--cases", "a.json"]);
    run.assert_passed();
    assert_contains(
        &run.stdout,
        "skip  check cutting: every case has it in `skip`",
    );
}
