//! Embedding and ranking, as a plugin sees them and as a tenant pays for them.

use serde_json::{Value, json};

use crate::harness::{Server, Setup, ask, assert_contains, merged, repository, wait_for};

const EMBED: &str = "/show/embeddings";
const RANK: &str = "/show/ranks";

fn scripted(script: Value) -> Setup {
    let usual = json!({ "tasks": ["embed", "rank"], "embedding_length": 4, "context_length": 10 });
    Setup::script(merged(usual, script)).plugin("faulty-api")
}

#[track_caller]
fn answer(server: &Server, path: &str, body: Value) -> Value {
    let reply = server.post(path, &body);
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()
}

#[test]
fn inputs_come_back_in_order_and_are_cut_only_on_request() {
    let server = scripted(json!({})).start();
    let embed = |body| answer(&server, EMBED, body);
    assert_eq!(
        embed(json!({ "inputs": ["aa", [0, 1, 2, 3]], "truncate": null, "other": 1 })),
        json!([[[0.0, 1.0, 0.0, 0.0], 2], [[0.5, 0.5, 0.5, 0.5], 4]])
    );
    assert_eq!(embed(json!({ "inputs": [] })), json!([]));
    let long = json!({ "inputs": ["a", "ddddddddddab"] });
    let cut = embed(merged(long.clone(), json!({ "truncate": true })));
    assert_eq!(cut[1], json!([[1.0, 0.0, 0.0, 0.0], 10]));
    let narrow = embed(json!({ "inputs": [[0, 1, 2, 3]], "dimensions": 1.0 }));
    assert_eq!(narrow, json!([[[1.0], 4]]));
    let pairs =
        json!({ "query": "a b", "documents": ["b a", "c", "b c c c c c a"], "truncate": true });
    assert_eq!(
        answer(&server, RANK, pairs),
        json!([[1.0, 6], [-1.0, 4], [0.0, 10]])
    );

    let message = server
        .post(EMBED, &long)
        .error("faulty", 400, "context_length_exceeded");
    assert_contains(
        &message,
        "input 1 has 12 tokens, and the model reads at most 10",
    );
    for (body, cause) in [
        (json!({ "inputs": ["a", []] }), "input 1 is empty"),
        (json!({ "inputs": [[9999]] }), "9999 is out of range"),
        (
            json!({ "inputs": ["a"], "dimensions": 5 }),
            "from 1 to this model's 4",
        ),
        (
            json!({ "inputs": ["a"], "truncate": "yes" }),
            "true or false",
        ),
        (json!({ "inputs": vec!["a"; 4097] }), "at most 4096"),
    ] {
        assert_contains(
            &server
                .post(EMBED, &body)
                .error("faulty", 400, "invalid_request"),
            cause,
        );
    }
}

#[test]
fn tokens_are_counted_and_held_to_the_tenants_limits() {
    let server = scripted(json!({})).start();
    let key = server.tenant("a", json!({ "tokens_per_minute": 20 }));
    let embed = |count| {
        server.send_as(
            &key,
            "POST",
            EMBED,
            &json!({ "inputs": vec!["abcdefgh"; count] }),
        )
    };
    assert_contains(
        &embed(4).error("faulty", 429, "rate_limit_exceeded"),
        "ask for fewer",
    );
    assert_eq!(server.stat("prompt_tokens"), 0);
    assert_eq!(embed(3).status, 200);
    assert_contains(
        &embed(1).error("faulty", 429, "rate_limit_exceeded"),
        "try again",
    );
    let series = r#"sconce_tenant_tokens_total{tenant="a",model="script",kind="prompt"}"#;
    assert_eq!(
        (server.metric(series), server.stat("prompt_tokens")),
        (24.0, 24)
    );
}

#[test]
fn a_client_that_leaves_stops_its_work_and_pays_for_what_was_done() {
    let flags = ["--max-running", "1", "--max-queued", "0"];
    let server = scripted(json!({ "step_ms": 100 })).args(&flags).start();
    let client = server.begin(EMBED, &json!({ "inputs": vec!["ab"; 4000] }));
    wait_for("a first batch", || {
        (server.stat("prompt_tokens") > 0).then_some(())
    });
    server
        .post(EMBED, &json!({ "inputs": ["a"] }))
        .error("faulty", 503, "overloaded");
    drop(client);
    server.wait_for_load(0, 0);
    let counted = server.metric(r#"sconce_tokens_total{model="script",kind="prompt"}"#);
    assert_eq!(counted, server.stat("prompt_tokens") as f64);
}

#[test]
fn a_wedged_batch_fails_the_readiness_probe() {
    let server = scripted(json!({ "step_ms": 600_000 }))
        .args(&["--stall-timeout", "10ms"])
        .start();
    let _client = server.begin(EMBED, &json!({ "inputs": ["a"] }));
    wait_for("/ready to fail", || {
        (server.get("/ready").status == 503).then_some(())
    });
}

#[test]
fn real_encoders_serve_alone_and_are_loaded_live_and_refuse_other_tasks() {
    // These flags are meant for a model that generates.
    let flags = [
        "--threads",
        "1",
        "--context-length",
        "4096",
        "--kv-memory",
        "1PiB",
    ];
    let setup = Setup::model(repository("tests/fixtures/tiny-bert"));
    let server = setup.args(&flags).plugin("faulty-api").start();
    assert_contains(&server.stdout(), "/v1/embeddings");
    let described = answer(&server, "/show/models", json!({}));
    let described: Value = serde_json::from_str(described[0].as_str().unwrap()).unwrap();
    let facts = ["tasks", "embedding_length", "context_length"].map(|key| &described[key]);
    assert_eq!(json!(facts), json!([["embed"], 32, 32]));

    let source = json!({ "source": repository("tests/fixtures/tiny-reranker") });
    assert_eq!(server.admin("POST", "/admin/models", &source).status, 201);
    for (name, path, list) in [
        ("tiny-bert", EMBED, "inputs"),
        ("tiny-reranker", RANK, "documents"),
    ] {
        let file = repository(&format!("tests/fixtures/{name}/reference.json"));
        let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let texts: Vec<_> = cases[..5].iter().map(|case| &case["text"]).collect();
        let body =
            json!({ "model": name, "query": cases[0]["query"], list: texts, "truncate": true });
        for (index, case) in cases[..5].iter().enumerate() {
            let found = &answer(&server, path, body.clone())[index];
            let first = found[0].get(0).unwrap_or(&found[0]).as_f64().unwrap();
            assert!(
                (first - case["output"][0].as_f64().unwrap()).abs() < 2e-4,
                "{found}"
            );
            assert_eq!(found[1], case["ids"].as_array().unwrap().len());
        }
    }

    let refusal = |path, body| {
        server
            .post(path, &body)
            .error("faulty", 400, "invalid_request")
    };
    assert_contains(
        &refusal(RANK, json!({})),
        "tiny-bert cannot rank, and can only embed",
    );
    assert_contains(
        &refusal(EMBED, json!({ "model": "tiny-reranker" })),
        "cannot embed",
    );
    assert_contains(&refusal("/show/prompt", json!({})), "cannot generate");
    let chat = server.chat(&ask("hi", json!({ "model": "tiny-bert" })));
    assert_contains(
        &chat.openai_error(400, "invalid_request"),
        "cannot generate",
    );
    assert_eq!(
        server
            .admin("DELETE", "/admin/models/tiny-reranker", &Value::Null)
            .status,
        204
    );
    let gone = server.post(RANK, &json!({ "model": "tiny-reranker" }));
    gone.error("faulty", 404, "model_not_found");
}
