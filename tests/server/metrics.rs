//! `/metrics`.

use serde_json::{Value, json};

use crate::harness::{CHAT, Setup, ask, assert_contains, plugin, wait_for};

#[test]
fn work_and_refusals_are_counted_by_model_plugin_and_tenant() {
    let server = Setup::endless().args(&["--max-running", "1"]).start();
    let limited = server.tenant("a", json!({ "requests_per_minute": 1 }));
    let other = server.tenant("b", json!({}));
    for key in [&*limited, &limited, &other, "wrong"] {
        let reply = server.chat_as(key, &ask("hi", json!({})));
        server.logged_request("id", reply.header("x-request-id"));
    }
    let _held = [0, 1].map(|_| server.begin_as(&other, CHAT, &ask("forever", json!({}))));
    server.wait_for_load(1, 1);

    let chat = r#"plugin="openai",route="POST /v1/chat/completions""#;
    for (series, value) in [
        (
            &*format!(r#"requests_total{{{chat},model="script",status="200"}}"#),
            2,
        ),
        (
            &format!(r#"requests_total{{{chat},model="",status="401"}}"#),
            1,
        ),
        (
            &format!(r#"tenant_requests_total{{tenant="a",{chat},model="",status="429"}}"#),
            1,
        ),
        (r#"refusals_total{reason="invalid_api_key"}"#, 1),
        (
            r#"tenant_refusals_total{tenant="a",reason="requests_per_minute"}"#,
            1,
        ),
        (
            r#"tenant_tokens_total{tenant="a",model="script",kind="prompt"}"#,
            19,
        ),
        (
            r#"tenant_tokens_total{tenant="a",model="script",kind="output"}"#,
            4,
        ),
        (
            r#"request_duration_seconds_count{plugin="openai",model="script"}"#,
            2,
        ),
        (r#"time_to_first_token_seconds_count{model="script"}"#, 2),
        (r#"time_per_output_token_seconds_count{model="script"}"#, 2),
        (
            r#"tenant_queue_duration_seconds_count{tenant="b",model="script"}"#,
            1,
        ),
        (
            r#"tenant_plugin_runs_total{tenant="a",plugin="jinja",outcome="ok"}"#,
            1,
        ),
        (r#"tenant_requests_running{tenant="b"}"#, 2),
        (r#"sequences_queued{model="script"}"#, 1),
        (r#"sequences_running{model="script"}"#, 1),
    ] {
        assert_eq!(
            server.metric(&format!("sconce_{series}")),
            f64::from(value),
            "{series}"
        );
    }
    assert!(server.metric(r#"sconce_kv_pages_used{model="script"}"#) > 0.0);
}

#[test]
fn the_pickers_gauges_cover_every_model_and_tokens_count_as_they_stream() {
    let idle = json!({ "name": "idle" }).to_string();
    let setup = Setup::endless().file("idle.json", idle);
    let server = setup
        .args(&["script:idle.json", "--max-running", "2"])
        .start();
    let _held = [0; 3].map(|_| server.begin(CHAT, &ask("forever", json!({ "stream": true }))));
    server.wait_for_load(2, 1);

    let page = server.get("/metrics").body;
    let gauges = Vec::from_iter(page.lines().filter(|line| line.starts_with("vllm:")));
    let pages = server.stat("pages_total");
    let [waiting, running, usage, cache] = gauges[..] else {
        panic!("{gauges:?}");
    };
    assert_eq!(waiting, "vllm:num_requests_waiting 1");
    assert_eq!(running, "vllm:num_requests_running 2");
    assert_eq!(
        cache,
        format!(r#"vllm:cache_config_info{{block_size="32",num_gpu_blocks="{pages}"}} 1"#)
    );
    let usage: f64 = usage["vllm:kv_cache_usage_perc ".len()..].parse().unwrap();
    let held = (usage * pages as f64).round() as u64;
    assert!((1..=server.stat("pages_used")).contains(&held), "{usage}");

    let tokens = || server.metric(r#"sconce_tokens_total{model="script",kind="output"}"#);
    let before = tokens();
    wait_for("more tokens", || (tokens() > before).then_some(()));
    assert!(server.logs("request").is_empty());
}

#[test]
fn only_the_admin_token_shows_what_names_a_tenant() {
    let server = Setup::hello().start();
    let key = server.tenant("acme", json!({ "may_upload": true }));
    let added = server.upload(&key, "POST", "/tenant/plugins", &plugin("example-ask-api"));
    assert!(added.status < 300, "{}", added.body);
    assert_eq!(
        server
            .send_as(&key, "POST", "/t/acme/ask", &json!({ "question": "hi" }))
            .status,
        200
    );
    let own_runs =
        r#"sconce_tenant_plugin_runs_total{tenant="acme",plugin="own/ask",outcome="ok"}"#;
    wait_for("the run to be counted", || {
        (server.metric(own_runs) >= 1.0).then_some(())
    });

    for page in [
        server.get("/metrics"),
        server.send_as(&key, "GET", "/metrics", &Value::Null),
    ] {
        assert_contains(&page.body, r#"sconce_plugin_runs_total{plugin="(own)""#);
        for private in ["acme", "ask", "tenant="] {
            assert!(!page.body.contains(private), "{private}: {}", page.body);
        }
    }
    assert_eq!(
        server
            .send_as("stale", "GET", "/metrics", &Value::Null)
            .status,
        401
    );

    server.admin("DELETE", "/admin/tenants/acme", &Value::Null);
    assert!(
        !server
            .admin("GET", "/metrics", &Value::Null)
            .body
            .contains("acme")
    );
    assert_eq!(
        server.metric(r#"sconce_tokens_total{model="script",kind="output"}"#),
        4.0
    );
}

#[test]
fn a_client_cannot_make_series_and_a_name_stays_in_its_quotes() {
    let server = Setup::script(json!({ "name": r#"a"b\c"# })).start();
    let series_after = |round: u32| {
        for number in round * 10..(round + 1) * 10 {
            server.get(&format!("/absent/{number}"));
            server.get(&format!("/v1/models/{number}"));
            let reply = server.chat(&ask("hi", json!({ "model": number.to_string() })));
            server.logged_request("id", reply.header("x-request-id"));
        }
        server
            .admin("GET", "/metrics", &Value::Null)
            .body
            .lines()
            .count()
    };
    assert_eq!(series_after(0), series_after(1));
    assert!(server.metric(r#"sconce_kv_pages{model="a\"b\\c"}"#) > 0.0);
}
