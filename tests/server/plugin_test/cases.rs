//! The format of cases, and what the command says of them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::Bench;
use crate::harness::{assert_contains, merged, mock, plugin, wait_for, with_manifest};

fn ask(expect: Value) -> Value {
    let request = json!({ "path": "/ask", "json": { "question": "Why?" } });
    json!({ "name": "asks", "request": request, "expect": expect })
}

#[test]
fn every_kind_of_expectation_can_fail() {
    let chat = |expect: Value| json!({ "name": "chats", "chat": {}, "expect": expect });
    let unasked = json!({ "request": { "path": "/ask", "json": {} } });
    let wrong = [
        (ask(json!({ "status": 201 })), "`status`"),
        (
            ask(json!({ "headers": { "Cache-Control": "x" } })),
            "`headers.cache-control`",
        ),
        (ask(json!({ "text": "Hello" })), "`text`"),
        (
            ask(json!({ "events": [{}, { "data": "there," }, {}, {}] })),
            "`events[1].data`",
        ),
        (
            ask(json!({ "json": { "$not": { "a": 1 } } })),
            "the body is not `json`",
        ),
        (ask(json!({ "log": { "$contains": "a" } })), "`log`"),
        (ask(json!({ "sent": [{}] })), "`sent`"),
        (
            merged(ask(json!({ "json": {} })), unasked),
            "it expects no error",
        ),
        (chat(json!({ "prompt": "user: Hello" })), "`prompt`"),
        (chat(json!({ "segments": [] })), "`segments`"),
        (
            chat(json!({ "tokens": ["Hello", " there,", "world"] })),
            "`tokens[2]`",
        ),
        (chat(json!({ "reasoning": "Hm" })), "`reasoning`"),
        (chat(json!({ "tool_calls": [{}] })), "`tool_calls`"),
        (
            chat(json!({ "deltas": [{ "marker": "Hello" }] })),
            "`deltas[0].marker`",
        ),
        (chat(json!({ "finish": "length" })), "`finish`"),
        (chat(json!({ "error": { "status": 400 } })), "`error`"),
    ];
    let (cases, messages): (Vec<_>, Vec<_>) = wrong.into_iter().unzip();
    let run = Bench::new(plugin("example-ask-api")).cases(&json!({ "cases": cases }), &["--json"]);
    assert_eq!((run.code, run.results().len()), (Some(1), messages.len()));
    for (result, message) in run.results().iter().zip(messages) {
        assert_eq!(result["outcome"], "failed");
        assert_contains(result["message"].as_str().unwrap(), message);
    }
}

#[test]
fn a_failure_shows_both_values_and_a_panics_place() {
    let manifest =
        json!({ "name": "a", "version": "1", "kind": "api", "routes": ["POST /flawed"] });
    let bench = Bench::new(with_manifest(&plugin("faulty-api"), &manifest));
    let case = |name: &str, size: Value| {
        let request = json!({ "path": "/flawed", "json": { "question": "Why?", "size": size } });
        json!({ "name": name, "request": request, "expect": { "json": { "answer": "Hi" } } })
    };
    let cases = [case("wrong", 1.into()), case("panics", "\u{1b}".into())];
    let run = bench.cases(&json!({ "cases": cases }), &["--set", r#"flaw="trusting""#]);
    assert_eq!(run.code, Some(1));
    for part in [
        "FAIL  own.json: wrong\n      `json.answer` does not match\n      request   POST /flawed {",
        "expected  \"Hi\"\n      found     \"Hello there, world\"\nFAIL  own.json: panics\n",
        "log       error: panicked at testing/faults/src/flaws.rs:",
        "a whole number",
        "0 passed, 2 failed",
    ] {
        assert_contains(&run.stdout, part);
    }
}

#[test]
fn steps_share_storage_and_cases_do_not() {
    let say = |text: &str| json!({ "path": "/chats/a", "json": { "say": text } });
    let steps = json!([
        { "request": say("Ada"), "expect": { "json": { "reply": "first" } }, "keep": { "said": "/reply" } },
        { "request": say("<${said}>"), "expect": { "json": { "reply": "second" } } },
    ]);
    let replies = json!([
        { "when": "Ada<|end|>assistant: first<|end|>user: <first>", "text": "second" },
        { "when": "first", "text": "left over" },
        { "text": "first" },
    ]);
    let case = json!({ "name": "remembers", "steps": steps });
    let file = json!({ "model": { "replies": replies }, "cases": [case, case] });
    (Bench::new(plugin("example-remember-api")).cases(&file, &[])).assert_passed();
}

#[test]
fn each_case_has_its_own_models_settings_and_grants() {
    let show = |what: &str, json: Value| {
        let request = json!({ "path": what, "json": { "key": "a" } });
        json!({ "name": what, "request": request, "expect": { "json": json } })
    };
    let config = |config: Value| show("/show/request", json!({ "config": config }));
    let model = |name: &str| json!({ "$contains": format!(r#""name":"{name}""#) });
    let denied = json!({ "expect": { "status": 403 } });
    let cases = [
        config(json!({ "kept": 3, "changed": 2 })),
        merged(
            config(json!({ "kept": 4, "changed": 1 })),
            json!({ "settings": { "kept": 4 } }),
        ),
        merged(
            show("/show/models", json!([model("small"), model("large")])),
            json!({ "models": [{ "name": "small" }, { "name": "large" }] }),
        ),
        show("/show/models", json!([model("script")])),
        merged(
            show("/reach/set", json!(true)),
            json!({ "grants": ["key-value"] }),
        ),
        merged(show("/reach/set", json!(true)), denied),
    ];
    let manifest = json!({
        "name": "a", "version": "1", "kind": "api", "routes": ["POST /{*any}"],
        "config": { "kept": 1, "changed": 1 }, "optional_capabilities": ["key-value"],
    });
    let bench = Bench::new(with_manifest(&plugin("faulty-api"), &manifest));
    let file = json!({ "settings": { "changed": 2 }, "cases": cases });
    bench.cases(&file, &["--set", "kept=3"]).assert_passed();
}

#[test]
fn a_granted_request_reaches_no_server() {
    let (port, connections) = mock::listen(|_| Ok(()));
    let origin = format!("http://127.0.0.1:{port}");
    let manifest = json!({
        "name": "a", "version": "1", "kind": "api", "routes": ["POST /reach/{what}"],
        "capabilities": [format!("http={origin}")],
    });
    let fetch = |url: String, expect: Value| {
        let request = json!({ "path": "/reach/fetch", "json": { "url": url } });
        json!({ "name": "fetches", "request": request, "expect": expect })
    };
    let file = json!({
        "http": [{ "url": origin, "when": "city", "json": { "degrees": 20 } }],
        "cases": [
            fetch(format!("{origin}/?city"), json!({ "json": { "degrees": 20 }, "sent": [{ "method": "GET" }] })),
            fetch(format!("https://127.0.0.1:{port}/"), json!({ "status": 403, "sent": [] })),
            fetch(format!("{origin}/other"), json!({ "status": 502 })),
        ],
    });
    let run = Bench::new(with_manifest(&plugin("faulty-api"), &manifest)).cases(&file, &[]);
    assert_contains(&run.stdout, "2 passed, 1 failed");
    assert_contains(&run.stdout, "/other, which `http` has no answer for");
    assert_eq!(connections.load(std::sync::atomic::Ordering::SeqCst), 0);
}

#[test]
fn a_slip_in_a_file_is_an_error() {
    let bench = Bench::new(plugin("example-ask-api"));
    let case = |keys: &str| format!(r#"{{"cases": [{{"name": "a", {keys}}}]}}"#);
    let expecting = |expect: &str| case(&format!(r#""chat": {{}}, "expect": {expect}"#));
    let beside = |keys: &str| case(&format!(r#"{keys}, "expect": {{"text": "a"}}"#));
    for (text, message) in [
        (r#"{"cases": []}"#.to_owned(), "`cases` is empty"),
        (r#"{"case": []}"#.to_owned(), "unknown field `case`"),
        ("{\n\"cases\": [,]}".to_owned(), "line 2"),
        (case(r#""chat": {}"#), "it needs an `expect`"),
        (
            case(r#""chat": {}, "expects": {}"#),
            "unknown field `expects`",
        ),
        (case(r#""steps": []"#), "`steps` is empty"),
        (expecting("{}"), "asserts nothing"),
        (expecting(r#"{"text": null}"#), "asserts nothing"),
        (expecting(r#"{"txet": "a"}"#), "the nearest is `text`"),
        (
            expecting(r#"{"status": 200}"#),
            "a chat's `expect` has no key",
        ),
        (expecting(r#"{"text": "a", "text": "b"}"#), "comes twice"),
        (
            expecting(r#"{"text": {"$not": {"$contain": "a"}}}"#),
            "no operator",
        ),
        (
            beside(r#""chat": {"option": {}}"#),
            "the nearest is `options`",
        ),
        (
            beside(r#""chat": {"messages": [{"role": "user", "text": ""}]}"#),
            "a message has no key",
        ),
        (
            beside(r#""request": {"path": "/", "body": {}}"#),
            "`request` has no key",
        ),
        (
            beside(r#""chat": {}, "model": {"reply": []}"#),
            "the nearest is `replies`",
        ),
        (beside(r#""chat": {}, "skip": ["cuts"]"#), "the checks are"),
        (beside(r#""steps": [{}]"#), "belongs in a step"),
    ] {
        bench.write("a.json", &text);
        let run = bench.run(&["--cases", "a.json"]);
        assert_eq!((run.code, &*run.stdout), (Some(1), ""), "{text}");
        assert_contains(&run.stderr, "error: a.json: ");
        assert_contains(&run.stderr, message);
    }
}

#[test]
fn nothing_to_run_is_no_pass() {
    let bench = Bench::new(plugin("example-plain-template"));
    let run = bench.run(&["--filter", "nothing"]);
    assert_eq!(run.code, Some(1));
    assert_contains(&run.stderr, "no case or check has \"nothing\"");
    let run = bench.run(&["--cases", ".", "--filter", "markers"]);
    assert_eq!(run.code, Some(1));
    assert_contains(&run.stdout, "has no .json file of cases");
    assert_contains(&bench.run(&["--cases", "missing"]).stderr, "missing: ");
}

#[test]
fn files_from_windows_read_the_same() {
    let case = json!({ "name": "é", "chat": {}, "expect": { "text": "é\n🕯" } });
    let file =
        json!({ "model": { "replies": [{ "text": "é\n🕯" }] }, "skip": null, "cases": [case] });
    let text = format!("\u{feff}{file:#}\n").replace('\n', "\r\n");
    let bench = Bench::new(plugin("example-plain-template"));
    bench.write("a.json", &text);
    bench.write(
        "B.JSON",
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    let run = bench.run(&["--cases", ".", "--filter", "É"]);
    run.assert_passed();
    assert_contains(&run.stdout, "ok    B.JSON: é\nok    a.json: é\n");
}

#[test]
fn its_server_ends_with_it_even_if_it_is_killed() {
    let bench = Bench::new(plugin("example-ask-api"));
    let slow = merged(
        ask(json!({ "status": 200 })),
        json!({ "model": { "step_ms": 600_000 } }),
    );
    let file = json!({ "cases": [ask(json!({ "status": 200 })), slow] });
    bench.write("a.json", file.to_string());
    let mut command = bench.command(&["--cases", "a.json"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.as_mut().unwrap())
        .lines()
        .next();
    assert_eq!(first.unwrap().unwrap(), "ok    a.json: asks");

    let folder = bench.0.path().join("tmp").read_dir().unwrap().next();
    let url = std::fs::read_to_string(folder.unwrap().unwrap().path().join("server-url")).unwrap();
    let address = url.trim().trim_start_matches("http://");
    let listens = || std::net::TcpStream::connect(address).is_ok();
    assert!(listens());
    child.kill().unwrap();
    child.wait().unwrap();
    wait_for("the server to end", || {
        (bench.is_tidy() && !listens()).then_some(())
    });
}
