//! Plugins that misbehave as they serve.

use serde_json::{Value, json};

use super::{Neighbours, guard_count};
use crate::api_faults::TIGHT_LIMITS;
use crate::harness::{ask, assert_contains};

/// Without the throttle, a loop reaches its limit sooner.
fn start(package: &str) -> Neighbours {
    Neighbours::start(&[TIGHT_LIMITS, &["--tenant-cpu=100"]].concat(), &[package])
}

#[test]
fn an_api_plugin_that_runs_away_is_stopped() {
    let pair = start("faulty-api");
    for (fault, guard) in [
        ("loop", "cpu"),
        ("tokenize", "cpu"),
        ("memory", "memory"),
        ("recursion", "stack"),
        ("handles", "handles"),
        ("big-call", "call_size"),
        ("no-response", "contract"),
        ("trap", "trap"),
    ] {
        let reply = pair.guarded(guard, || pair.post(&format!("/faulty/{fault}"), &json!({})));
        reply.error("faulty", 500, "plugin_failed");
    }
}

#[test]
fn hoards_and_floods_are_cut_off() {
    let pair = start("faulty-api");
    let post = |fault| pair.post(&format!("/faulty/{fault}"), &json!({ "prompt": "forever" }));

    let hoard = pair.guarded("generations", || post("generations"));
    assert_contains(&hoard.body, "at most 128 generations");
    pair.server.wait_for_load(1, 0);

    let flood = pair.guarded("response", || post("response-flood?late"));
    assert!(flood.body.ends_with("xaborted") && flood.body.len() <= 1 << 20);

    pair.guarded("log", || post("log-flood"));
    let lines = pair.server.logs("plugin log").len();
    assert!((1..512).contains(&lines), "{lines}");
}

#[test]
fn a_plugin_cannot_flood_the_log_with_another_plugins_faults() {
    let pair = Neighbours::start(&[], &["faulty-api", "faulty-sampler"]);
    let body = json!({ "prompt": "hi", "sampler": { "fault": "trap" } });
    assert_eq!(pair.post("/faulty/failure-flood", &body).body, "survived");
    assert_eq!(guard_count(&pair.server, "trap"), 100);
    assert_eq!(pair.server.logs("plugin failed").len(), 16);
}

#[test]
fn a_sampler_that_runs_away_is_stopped() {
    let pair = start("faulty-sampler");
    for (fault, step, guard, status) in [
        ("loop", None, "cpu", 500),
        ("loop", Some(2), "cpu", 500),
        ("memory", Some(2), "memory", 500),
        ("big-error", Some(2), "call_size", 500),
        ("many-stages", None, "contract", 400),
        ("bad-token", None, "contract", 400),
        ("bad-token", Some(2), "contract", 400),
    ] {
        let request = ask(
            "forever",
            json!({ "sampler": { "fault": fault, "step": step } }),
        );
        let reply = pair.guarded(guard, || pair.server.chat_as(&pair.key, &request));
        assert_eq!(reply.status, status, "{}", reply.body);
    }
}

#[test]
fn bad_tokens_and_floods_from_templates_and_formatters_are_stopped() {
    let pair = Neighbours::start(TIGHT_LIMITS, &["faulty-template", "faulty-formatter"]);
    for (fields, guard) in [
        (
            json!({ "chat_template_kwargs": { "fault": "bad-token" } }),
            "contract",
        ),
        (
            json!({ "formatter": { "fault": "bad-token", "step": 1 } }),
            "contract",
        ),
        (
            json!({ "formatter": { "fault": "flood", "step": 0 } }),
            "response",
        ),
    ] {
        let reply = pair.guarded(guard, || {
            pair.server.chat_as(&pair.key, &ask("forever", fields))
        });
        reply.openai_error(500, "plugin_failed");
    }
}

#[test]
fn a_tenants_page_cannot_act_for_the_servers_origin() {
    let pair = start("faulty-api");
    for name in [
        "Set-Cookie",
        "Access-Control-Allow-Origin",
        "Clear-Site-Data",
        "Content-Security-Policy",
        "Service-Worker-Allowed",
        "X-Accel-Redirect",
        "Content-Length",
        "a\r\nb",
    ] {
        let reply = pair.guarded("contract", || {
            pair.post("/faulty/head", &json!({ "name": name }))
        });
        reply.error("faulty", 500, "plugin_failed");
        assert_eq!(reply.header("content-security-policy"), "sandbox");
    }
    for name in ["content-type", "x-mine", "x-content-type-options"] {
        let page = pair.post(
            "/faulty/head",
            &json!({ "name": name, "value": "text/html" }),
        );
        assert_eq!(page.body, "survived");
        assert_eq!(page.header("content-security-policy"), "sandbox");
        assert_eq!(page.header("x-content-type-options"), "nosniff");
    }
    let models = (pair.server).send_as(&pair.key, "GET", "/v1/models", &Value::Null);
    // The operator's plugins may run scripts, though not in the server's origin either.
    assert_eq!(
        models.header("content-security-policy"),
        "sandbox allow-downloads allow-forms allow-popups allow-scripts"
    );
}

#[test]
fn a_tenants_plugin_is_under_its_mount_alone_and_never_sees_a_key() {
    let pair = start("faulty-api");
    let key = &pair.key;
    let seen = pair.post(
        &format!("/show/request?key={key}&a=1&API_KEY={key}"),
        &json!({}),
    );
    assert!(!seen.body.contains(key), "{}", seen.body);
    let seen = seen.json();
    assert_eq!(
        ["mount", "path", "query", "tenant"].map(|name| &seen[name]),
        ["/t/rogue", "/show/request", "a=1", "rogue"]
    );
    for (key, path) in [
        (key, "/show/request"),
        (key, "/t/rogueshow/request"),
        (key, "/t/calm/show/request"),
        (&pair.calm_key, "/t/rogue/show/request"),
    ] {
        assert_eq!(
            pair.server.send_as(key, "POST", path, &json!({})).status,
            404,
            "{path}"
        );
    }
}

#[test]
fn nothing_is_within_reach_by_default() {
    let pair = start("faulty-api");
    let own_admin = format!("http://{}/admin/keys", pair.server.address);
    let body = json!({ "key": "a", "folder": "data", "path": "admin-token", "url": own_admin });
    for what in ["get", "set", "keys", "read", "entries", "fetch"] {
        let reply = pair.guarded("capability", || pair.post(&format!("/reach/{what}"), &body));
        assert_contains(
            &reply.error("faulty", 403, "capability_denied"),
            "not granted",
        );
    }
    let socket = pair.guarded("capability", || pair.post("/reach/wasi-socket", &body));
    assert_eq!(socket.json(), false);
    assert_eq!(pair.post("/reach/wasi-files", &body).json(), 0);
}
