//! What a tenant may use, how tenants share a model, and what is counted for them.

use serde_json::{Value, json};

use crate::harness::{CHAT, Reply, Server, Setup, ask, assert_contains, wait_for};

/// What "hi" costs on [`Setup::hello`].
const PROMPT_TOKENS: u64 = 19;
const OUTPUT_TOKENS: u64 = 4;

fn hi() -> Value {
    ask("hi", json!({}))
}

fn set(server: &Server, tenant: &str, settings: Value) {
    let reply = server.admin("PATCH", &format!("/admin/tenants/{tenant}"), &settings);
    assert_eq!(reply.status, 200, "{}", reply.body);
}

fn own(server: &Server, key: &str, path: &str) -> Value {
    server.send_as(key, "GET", path, &Value::Null).json()
}

/// Expects a 429 in the API plugin's words, and returns its `Retry-After`.
#[track_caller]
fn limited(reply: &Reply, code: &str, cause: &str) -> u64 {
    assert_contains(&reply.openai_error(429, code), cause);
    reply.header("retry-after").parse().unwrap()
}

#[test]
fn requests_past_the_rate_are_refused_before_their_body_is_read() {
    let server = Setup::hello().start();
    let key = server.tenant("a", json!({ "requests_per_minute": 1 }));
    let other = server.tenant("b", json!({ "requests_per_minute": 1 }));
    assert_eq!(server.chat_as(&key, &hi()).status, 200);
    let wait = limited(
        &server.chat_as(&key, &hi()),
        "rate_limit_exceeded",
        "1 requests a minute",
    );
    assert!((1..=60).contains(&wait), "{wait}");
    let unsent = server
        .promise(&key, CHAT, 1000)
        .read_until("rate_limit_error");
    assert!(unsent.starts_with("HTTP/1.1 429"), "{unsent}");

    assert_eq!(server.chat_as(&server.key("a"), &hi()).status, 429);
    assert_eq!(server.chat_as(&other, &hi()).status, 200);
    assert_eq!(own(&server, &key, "/tenant")["requests_per_minute"], 1);
    set(&server, "a", json!({ "requests_per_minute": null }));
    assert_eq!(server.chat_as(&key, &hi()).status, 200);
}

#[test]
fn tokens_past_the_rate_are_paid_for_by_waiting() {
    let server = Setup::hello().start();
    let key = server.tenant("a", json!({ "tokens_per_minute": 2 }));
    assert_eq!(server.chat_as(&key, &hi()).content(), "Hello there, world");
    let wait = limited(
        &server.chat_as(&key, &hi()),
        "rate_limit_exceeded",
        "2 tokens a minute",
    );
    let owed = (PROMPT_TOKENS + OUTPUT_TOKENS - 1) * 30;
    assert!((owed - 60..=owed).contains(&wait), "{wait}");
}

#[test]
fn choices_that_could_never_fit_the_rate_are_not_told_to_wait() {
    let server = Setup::endless().start();
    // The first is refused for its prompts, and the second for its replies.
    for (name, limit, prompt) in [("a", 2, "hi"), ("b", 100, "forever")] {
        let key = server.tenant(name, json!({ "tokens_per_minute": limit }));
        let reply = server.chat_as(&key, &ask(prompt, json!({ "n": 2 })));
        assert_contains(
            &reply.openai_error(429, "rate_limit_exceeded"),
            "ask for fewer",
        );
        assert_eq!(reply.header("retry-after"), "");
    }
}

#[test]
fn a_place_is_freed_however_its_request_ends() {
    let server = Setup::endless().start();
    let key = server.tenant("a", json!({ "concurrent_requests": 1 }));
    for stream in [true, false].repeat(10) {
        assert_eq!(
            server
                .chat_as(&key, &ask("hi", json!({ "stream": stream })))
                .status,
            200
        );
        assert_eq!(server.chat_as(&key, &json!({})).status, 400);
    }
    let running =
        |count: u64| (own(&server, &key, "/tenant")["running_requests"] == count).then_some(());
    for stream in [Some(true), Some(false), None] {
        let request = match stream {
            Some(stream) => {
                server.begin_as(&key, CHAT, &ask("forever", json!({ "stream": stream })))
            }
            None => server.promise(&key, CHAT, 100),
        };
        wait_for("the request to take its place", || running(1));
        let wait = limited(
            &server.chat_as(&key, &hi()),
            "rate_limit_exceeded",
            "1 requests at once",
        );
        assert_eq!(wait, 1);
        drop(request);
        wait_for("the place to be freed", || running(0));
    }
}

#[test]
fn a_monthly_budget_ends_a_running_reply_and_outlasts_a_restart() {
    let mut server = Setup::endless().start();
    let key = server.tenant("a", json!({ "monthly_tokens": 60 }));
    let events = server
        .chat_as(&key, &ask("forever", json!({ "stream": true })))
        .events();
    assert_eq!(
        events.last().unwrap()["error"]["code"],
        "insufficient_quota"
    );
    let used = own(&server, &key, "/tenant")["tokens_this_month"]
        .as_u64()
        .unwrap();
    assert!(used > 60, "{used}");

    server.signal("TERM");
    server.wait_for_exit();
    server.restart();
    let wait = limited(
        &server.chat_as(&key, &hi()),
        "insufficient_quota",
        "budget of 60 tokens",
    );
    assert!((1..=31 * 24 * 3600).contains(&wait), "{wait}");
    assert_eq!(own(&server, &key, "/tenant")["tokens_this_month"], used);
    assert_eq!(own(&server, &key, "/v1/models")["data"][0]["id"], "script");

    set(
        &server,
        "a",
        json!({ "monthly_tokens": used + PROMPT_TOKENS + OUTPUT_TOKENS }),
    );
    assert_eq!(server.chat_as(&key, &hi()).content(), "Hello there, world");
    assert_eq!(server.chat_as(&key, &hi()).status, 429);
}

#[test]
fn a_tenant_sees_and_uses_only_its_models_and_plugins() {
    let second =
        json!({ "chat_template": "{{ messages[0].content }}", "replies": [{ "text": "Second" }] });
    let setup = Setup::hello().file("second.json", second.to_string());
    let server = setup
        .args(&["script:second.json", "--alias", "small=second"])
        .plugin("example-ask-api")
        .start();
    let settings = json!({ "models": ["small"], "plugins": ["openai", "jinja", "standard"] });
    let key = server.tenant("a", settings);
    assert_eq!(own(&server, &key, "/tenant")["models"], json!(["second"]));
    assert!(
        !own(&server, &key, "/v1/models")
            .to_string()
            .contains(r#""id":"script""#)
    );
    assert_eq!(server.chat_as(&key, &hi()).content(), "Second");
    let barred = ask("hi", json!({ "model": "script" }));
    server
        .chat_as(&key, &barred)
        .openai_error(404, "model_not_found");
    let question = json!({ "question": "hi" });
    assert_eq!(server.send_as(&key, "POST", "/ask", &question).status, 403);

    set(&server, "a", json!({ "models": null, "plugins": null }));
    assert_eq!(server.chat_as(&key, &barred).status, 200);
    assert_eq!(server.send_as(&key, "POST", "/ask", &question).status, 200);
}

#[test]
fn a_tenants_sequences_stay_within_its_kv_limit() {
    let server = Setup::hello().start();
    // A token of the scripted model counts as 1 KiB.
    let (small, large) = (
        server.tenant("a", json!({ "kv_bytes": 128 << 10 })),
        server.tenant("b", json!({})),
    );
    let long = ask(&"x".repeat(200), json!({}));
    assert_contains(
        &server
            .chat_as(&small, &long)
            .openai_error(400, "context_length_exceeded"),
        "128",
    );
    assert_eq!(server.chat_as(&small, &hi()).status, 200);
    assert_eq!(server.chat_as(&large, &long).status, 200);
}

#[test]
fn five_hundred_queued_requests_do_not_starve_a_single_one() {
    let server = Setup::endless()
        .args(&["--max-running", "4", "--max-queued", "500"])
        .start();
    let (busy, quiet) = (
        server.tenant("busy", json!({})),
        server.tenant("quiet", json!({})),
    );
    // None of these ever ends, so waiting for a turn would be waiting for ever.
    let forever = ask("forever", json!({}));
    let crowd: Vec<_> = (0..504)
        .map(|_| server.begin_as(&busy, CHAT, &forever))
        .collect();
    server.wait_for_load(4, 500);
    let one_more = server.chat_as(&busy, &forever);
    one_more.openai_error(503, "overloaded");
    assert_eq!(one_more.header("retry-after"), "1");

    assert_eq!(
        server.chat_as(&quiet, &hi()).content(),
        "Hello there, world"
    );
    server.wait_for_load(4, 500);
    drop(crowd);
    server.wait_for_load(0, 0);
}

#[test]
fn busy_tenants_share_a_model_by_weight() {
    let server = Setup::endless().args(&["--max-running", "4"]).start();
    let keys = [
        server.tenant("light", json!({})),
        server.tenant("heavy", json!({ "weight": 3 })),
    ];
    let forever = ask("forever", json!({}));
    let crowd = keys.iter().flat_map(|key| [key; 4]);
    let _crowd: Vec<_> = crowd
        .map(|key| server.begin_as(key, CHAT, &forever))
        .collect();
    server.wait_for_load(4, 4);
    // Both in one request, so that no time passes between them. `default` and `heavy` sort first.
    let used = || {
        let list = server.admin("GET", "/admin/tenants", &Value::Null).json();
        [2, 1].map(|index| {
            list["tenants"][index]["tokens_this_month"]
                .as_f64()
                .unwrap()
        })
    };
    let after = |start: f64| {
        wait_for("more tokens", || {
            Some(used()).filter(|now| now[0] > start + 100.0)
        })
    };
    let first = after(used()[0]);
    let last = after(first[0]);
    let ratio = (last[1] - first[1]) / (last[0] - first[0]);
    assert!((2.0..4.5).contains(&ratio), "{ratio}");
}

#[test]
fn the_prefix_cache_is_a_tenants_own_and_is_not_inherited() {
    let server = Setup::hello().start();
    let prompt = ask(&"a long and private prompt ".repeat(20), json!({}));
    let cached = |key: &str| {
        let usage = &server.chat_as(key, &prompt).json()["usage"];
        usage["prompt_tokens_details"]["cached_tokens"]
            .as_u64()
            .unwrap()
    };
    let (a, b) = (server.tenant("a", json!({})), server.tenant("b", json!({})));
    assert_eq!(cached(&a), 0);
    assert!(cached(&server.key("a")) > 400);
    assert_eq!(cached(&b), 0);

    server.admin("DELETE", "/admin/tenants/a", &Value::Null);
    let successor = server.tenant("a", json!({}));
    assert_eq!(own(&server, &successor, "/tenant")["tokens_this_month"], 0);
    assert_eq!(
        own(&server, &successor, "/tenant/usage")["usage"],
        json!([])
    );
    assert_eq!(cached(&successor), 0);
    assert_eq!(server.chat_as(&a, &prompt).status, 401);
    // The operator can still bill both.
    let both = server
        .admin("GET", "/admin/usage?tenant=a", &Value::Null)
        .json();
    assert_eq!(
        (
            both["usage"].as_array().unwrap().len(),
            &both["total"]["generations"]
        ),
        (2, &json!(3))
    );
}

#[test]
fn usage_is_counted_by_tenant_model_and_day() {
    let server = Setup::endless().start();
    let (a, b) = (server.tenant("a", json!({})), server.tenant("b", json!({})));
    let reply = server.chat_as(&a, &ask("hi", json!({ "n": 3 })));
    assert_eq!(
        server.logged_request("id", reply.header("x-request-id"))["tenant"],
        "a"
    );
    let report = own(&server, &a, "/tenant/usage");
    let row = &report["usage"][0];
    assert_eq!(
        (&row["tenant"], &row["model"]),
        (&json!("a"), &json!("script"))
    );
    assert_eq!(
        ["generations", "prompt_tokens", "output_tokens"]
            .map(|key| report["total"][key].as_u64().unwrap()),
        [3, 3 * PROMPT_TOKENS, 3 * OUTPUT_TOKENS]
    );

    // A client that leaves pays for what was done.
    server
        .begin_as(&b, CHAT, &ask("forever", json!({ "stream": true })))
        .read_until(r#""content":"la"#);
    server.wait_for_load(0, 0);
    let left = own(&server, &b, "/tenant/usage?tenant=a");
    assert_eq!(
        (&left["usage"][0]["tenant"], &left["total"]["generations"]),
        (&json!("b"), &json!(1))
    );
    assert!(left["total"]["output_tokens"].as_u64().unwrap() > 0);

    let all = |query: &str| server.admin("GET", &format!("/admin/usage{query}"), &Value::Null);
    assert_eq!(all("").json()["total"]["generations"], 4);
    assert_eq!(all("?to=2020-02-29").json()["usage"], json!([]));
    assert_contains(
        &all("?from=yesterday").error("error", 400, "invalid_request"),
        "`from`",
    );
    assert_contains(
        &all("?from=2020-01-01").error("error", 400, "invalid_request"),
        "366 days",
    );
    all("?tenant=c").error("error", 404, "not_found");
}
