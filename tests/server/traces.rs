//! The trace of one request, and who may see what of it.

use serde_json::{Value, json};

use crate::guards::add_own;
use crate::harness::with_manifest;
use crate::harness::{CHAT, Reply, Server, Setup, ask, assert_contains, plugin, wait_for};

/// Sends a request that asks for a trace. A key of `none` is no key.
fn send(server: &Server, key: &str, path: &str, body: &Value) -> Reply {
    let bearer = format!("Bearer {key}");
    let headers = [("authorization", &*bearer), ("x-sconce-trace", "1")];
    server.send("POST", path, &headers, &body.to_string())
}

#[track_caller]
fn finished(server: &Server, key: &str, area: &str, id: &str) -> Value {
    wait_for("the trace to be done", || {
        let path = format!("/{area}/traces/{id}?wait=5");
        let reply = server.send_as(key, "GET", &path, &Value::Null);
        assert_eq!(reply.status, 200, "{}", reply.body);
        Some(reply.json()).filter(|trace| trace["done"] == true)
    })
}

#[track_caller]
fn operators(server: &Server, reply: &Reply) -> Value {
    finished(
        server,
        &server.admin_token(),
        "admin",
        reply.header("x-request-id"),
    )
}

#[track_caller]
fn tenants(server: &Server, key: &str, reply: &Reply) -> Value {
    finished(server, key, "tenant", reply.header("x-request-id"))
}

#[track_caller]
fn trace_of(server: &Server, path: &str, body: &Value) -> Value {
    operators(server, &send(server, "none", path, body))
}

fn listed(server: &Server) -> Value {
    server.admin("GET", "/admin/traces", &Value::Null).json()["traces"].take()
}

/// One key of each object in a list.
fn column(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|each| each[key].clone())
        .collect()
}

fn joined(list: &Value) -> String {
    let texts = list.as_array().unwrap().iter();
    texts.map(|each| each["text"].as_str().unwrap()).collect()
}

#[test]
fn a_trace_shows_every_step_of_a_chat() {
    let think = json!([{ "marker": "<think>" }, "Hm", "m", { "marker": "</think>" },
        "Ye", { "bytes": [195] }, { "bytes": [169] }]);
    let script =
        json!({ "markers": ["<|end|>", "<think>", "</think>"], "replies": [{ "tokens": think }] });
    let server = Setup::script(script).plugin("faulty-api").start();
    let options = json!({ "temperature": 0.7, "top_p": 0.9, "seed": 5, "logit_bias": { "9": -2 } });
    let request = ask("hi <|end|>", options);
    let reply = send(&server, "none", CHAT, &request);
    let trace = operators(&server, &reply);
    assert_eq!(
        json!(["route", "plugin", "model", "status", "error", "truncated"].map(|key| &trace[key])),
        json!([
            "POST /v1/chat/completions",
            "openai",
            "script",
            200,
            null,
            false
        ])
    );

    let chat = &trace["generations"][0];
    let said = json!({ "type": "text", "text": "hi <|end|>" });
    assert_eq!(chat["conversation"]["messages"][0]["parts"], json!([said]));
    assert_eq!(
        (&chat["template"], &chat["options"]["top_p"]),
        (&json!("jinja"), &json!(0.9))
    );
    assert_eq!(
        joined(&chat["segments"]),
        "user: hi <|end|><|end|>assistant:"
    );
    assert_eq!(joined(&chat["prompt"]), joined(&chat["segments"]));
    let markers = column(&chat["prompt"], "marker").to_string();
    assert_eq!(markers.matches("true").count(), 1);
    assert_eq!(
        column(&chat["prompt"], "id"),
        server.post("/show/prompt", &request).json()["ids"]
    );
    for (stage, value) in [
        ("temperature", json!(0.7)),
        ("top_p", json!(0.9)),
        ("seed", json!("5")),
        ("bias", json!([[9, -2.0]])),
    ] {
        let step = json!({ "plugin": "standard", "stage": stage, "value": value });
        assert!(
            chat["plan"].as_array().unwrap().contains(&step),
            "{}",
            chat["plan"]
        );
    }
    assert_eq!(
        column(&chat["tokens"], "text"),
        json!(["<think>", "Hm", "m", "</think>", "Ye", "<0xC3>", "<0xA9>"])
    );
    assert_eq!(chat["raw"], "<think>Hmm</think>Yeé");
    assert_eq!(
        chat["output"],
        json!([{ "type": "reasoning", "text": "Hmm" }, { "type": "text", "text": "Yeé" }])
    );
    let usage = &reply.json()["usage"];
    assert_eq!(
        json!([chat["finish"], chat["prompt_tokens"], chat["output_tokens"]]),
        json!(["end", usage["prompt_tokens"], usage["completion_tokens"]])
    );

    let ms = |of: &Value, key: &str| of[key].as_f64().unwrap();
    let phases = ms(chat, "queue_ms") + ms(chat, "prefill_ms") + ms(chat, "decode_ms");
    assert!(phases <= ms(chat, "ms") && ms(chat, "ms") <= ms(&trace, "ms"));
    for (name, generation) in [
        ("openai", None),
        ("jinja", Some(0)),
        ("reasoning", Some(0)),
        ("standard", Some(0)),
    ] {
        let mut runs = trace["plugins"].as_array().unwrap().iter();
        let run = runs.find(|run| run["name"] == name).expect(name);
        assert!(
            run["generation"] == json!(generation) && ms(run, "cpu_ms") > 0.0,
            "{run}"
        );
    }

    let printed = server.cli(&["trace", reply.header("x-request-id")]).stdout;
    for part in [
        "messages  user: text \"hi <|end|>\"",
        "standard: temperature 0.7",
        "raw       \"<think>Hmm</think>Yeé\"",
        "output    reasoning \"Hmm\"\n            text \"Yeé\"",
        "CPU_MS",
    ] {
        assert_contains(&printed, part);
    }
    assert_contains(&server.cli(&["trace"]).stdout, reply.header("x-request-id"));
}

#[test]
fn every_generation_of_any_protocol_is_in_it() {
    let script = json!({ "tasks": ["generate", "embed"], "replies": [{ "echo": true }] });
    let server = Setup::script(script).start();
    let chat = ask("hi", json!({ "model": "script", "max_tokens": 2 }));
    for (path, body, kinds) in [
        (
            CHAT,
            ask("hi", json!({ "n": 2, "stream": true })),
            json!(["chat", "chat"]),
        ),
        ("/v1/messages", chat.clone(), json!(["chat"])),
        ("/v1/messages/count_tokens", chat.clone(), json!(["render"])),
        (
            "/v1/embeddings",
            json!({ "input": ["a", "b"] }),
            json!(["embed"]),
        ),
    ] {
        let trace = trace_of(&server, path, &body);
        assert_eq!(column(&trace["generations"], "kind"), kinds, "{trace}");
    }
    let trace = trace_of(
        &server,
        "/v1/completions",
        &json!({ "prompt": ["one", "two"] }),
    );
    assert_eq!(column(&trace["generations"], "raw"), json!(["one", "two"]));
    assert_eq!(column(&trace["plugins"], "generation"), json!([null, 0, 1]));
}

#[test]
fn a_failure_a_refusal_and_a_client_that_leaves_are_traced_as_far_as_they_came() {
    let server = Setup::endless().plugin("faulty-formatter").start();
    let trap = json!({ "formatter": { "fault": "trap", "step": 1 } });
    let trace = trace_of(&server, CHAT, &ask("hi", trap));
    let chat = &trace["generations"][0];
    assert_eq!(
        json!([
            trace["status"],
            chat["finish"],
            chat["error"]["code"],
            chat["raw"]
        ]),
        json!([500, "error", "plugin_failed", "Hello there,"])
    );
    assert_eq!(joined(&chat["output"]), "Hello");
    assert_eq!(
        column(&trace["logs"], "plugin"),
        json!(["faulty-formatter"])
    );

    let trace = trace_of(&server, CHAT, &ask("hi", json!({ "top_p": 7 })));
    assert_eq!(trace["status"], 400);
    let trace = trace_of(&server, "/absent", &json!({}));
    assert_eq!(
        json!([trace["route"], trace["error"]["code"]]),
        json!([null, "not_found"])
    );

    server.cli(&["tenant", "set", "default", "--trace-all"]);
    let mut stream = server.begin(CHAT, &ask("forever", json!({ "stream": true })));
    stream.read_repeats("\"la\"", 3);
    let running = &listed(&server)[0];
    assert_eq!(
        json!([running["done"], running["status"]]),
        json!([false, null])
    );
    drop(stream);
    let trace = finished(
        &server,
        &server.admin_token(),
        "admin",
        running["id"].as_str().unwrap(),
    );
    let chat = &trace["generations"][0];
    assert_eq!(
        json!([trace["error"]["code"], chat["finish"]]),
        json!(["client_gone", "cancelled"])
    );
    assert!(joined(&chat["output"]).starts_with("lalala") && chat["decode_ms"].is_number());
}

#[test]
fn only_those_who_ask_are_traced_and_tenants_stay_apart() {
    let server = Setup::hello().start();
    let [a, b] = ["a", "b"].map(|name| server.tenant(name, json!({})));
    let barred = server.tenant("barred", json!({ "may_trace": false }));
    let hi = ask("hi", json!({}));
    server.chat_as(&a, &hi);
    let headers = [("x-api-key", &*a), ("x-sconce-trace", "False")];
    server.send("POST", CHAT, &headers, &hi.to_string());
    assert_eq!(send(&server, &barred, CHAT, &hi).status, 200);
    assert_eq!(send(&server, "wrong", CHAT, &hi).status, 401);
    assert_eq!(listed(&server), json!([]));

    let read = |key: &str, reply: &Reply| {
        let path = format!("/tenant/traces/{}", reply.header("x-request-id"));
        server.send_as(key, "GET", &path, &Value::Null)
    };
    let reply = send(&server, &a, CHAT, &hi);
    assert_eq!(
        tenants(&server, &a, &reply)["generations"][0]["raw"],
        "Hello there, world"
    );
    read(&b, &reply).error("error", 404, "not_found");
    server.admin("DELETE", "/admin/tenants/a", &Value::Null);
    read(&server.tenant("a", json!({})), &reply).error("error", 404, "not_found");
    assert_eq!(listed(&server), json!([]));

    server.cli(&["tenant", "set", "barred", "--trace-all"]);
    let reply = server.chat_as(&barred, &hi);
    assert_eq!(operators(&server, &reply)["tenant"], "barred");
    read(&barred, &reply).error("error", 403, "forbidden");
}

#[test]
fn a_tenants_copy_bypasses_no_required_plugin_and_holds_no_secret() {
    let server = Setup::hello().start();
    let key = server.tenant("a", json!({ "may_upload": true }));
    for words in [
        &["plugin", "configure", "redact", r#"words=["there"]"#][..],
        &[
            "plugin",
            "configure",
            "watermark",
            r#"key="a long random secret""#,
        ],
    ] {
        assert!(server.cli(words).ok);
    }
    let require = |names: &[&str]| {
        let bound = server.admin("PUT", "/admin/bindings", &json!({ "required": names }));
        assert_eq!(bound.status, 200, "{}", bound.body);
    };
    require(&["redact"]);
    let request = ask("hi", json!({ "logit_bias": { "9": -2 } }));
    let reply = send(&server, &key, CHAT, &request);
    assert_eq!(
        operators(&server, &reply)["generations"][0]["raw"],
        "Hello there, world"
    );

    let trace = tenants(&server, &key, &reply);
    let chat = &trace["generations"][0];
    assert_eq!(joined(&chat["output"]), "Hello [redacted], world");
    assert_eq!(chat["withheld"], json!(["tokens", "raw", "plan"]));
    assert!(chat["tokens"].is_null() && chat["prompt"].is_array());
    for step in [
        json!({ "plugin": "watermark", "stage": "step_by_step", "value": null }),
        json!({ "plugin": "standard", "stage": "bias", "value": null, "withheld": true }),
    ] {
        assert!(
            chat["plan"].as_array().unwrap().contains(&step),
            "{}",
            chat["plan"]
        );
    }
    assert!(
        !["there", "secret"]
            .iter()
            .any(|word| trace.to_string().contains(word)),
        "{trace}"
    );

    require(&["jinja"]);
    let trace = tenants(&server, &key, &send(&server, &key, CHAT, &request));
    assert!(
        !trace.to_string().contains("assistant:") && trace["generations"][0]["prompt"].is_null()
    );
}

#[test]
fn a_tenant_sees_what_its_own_plugins_set_and_logged_but_not_the_operators() {
    let formatter = |name: &str| {
        let manifest = json!({ "name": name, "version": "1", "kind": "formatter" });
        with_manifest(&plugin("faulty-formatter"), &manifest)
    };
    let server = Setup::hello()
        .plugin_file("theirs.wasm", formatter("theirs"))
        .start();
    let key = server.tenant("a", json!({ "may_upload": true }));
    add_own(&server, &key, &formatter("mine"));
    let commit = |fault: &str| {
        let options = json!({ "formatter": { "fault": fault }, "use_plugins": { "formatters": ["mine", "theirs"] } });
        send(&server, &key, CHAT, &ask("hi", options))
    };

    let trace = tenants(&server, &key, &commit("set-options"));
    let plan = trace["generations"][0]["plan"].as_array().unwrap().iter();
    let notes = Value::from_iter(plan.filter(|step| step["key"] == "sconce:note").cloned());
    assert_eq!(column(&notes, "plugin"), json!(["theirs", "mine"]));
    assert_eq!(column(&notes, "value"), json!([null, "from a plugin"]));

    let reply = commit("log-flood");
    assert_eq!(operators(&server, &reply)["logs"][0]["plugin"], "theirs");
    assert_eq!(
        column(&tenants(&server, &key, &reply)["logs"], "plugin"),
        json!(["mine"])
    );
}

#[test]
fn what_does_not_fit_is_left_out_and_the_rest_is_kept() {
    let server = Setup::hello().start();
    let trace = trace_of(&server, CHAT, &ask(&"x".repeat(7 << 20), json!({})));
    let chat = &trace["generations"][0];
    assert_eq!(
        json!([
            trace["truncated"],
            chat["conversation"],
            chat["options"]["temperature"].as_f64()
        ]),
        json!([true, null, 0.0])
    );
    assert!(chat["error"].is_object() && trace["plugins"][0]["name"] == "openai");
}

#[test]
fn a_client_cannot_nest_its_trace_too_deep_to_read() {
    let server = Setup::hello().start();
    let deep = (0..98).fold(json!(0), |inner, _| json!([inner]));
    let reply = send(&server, "none", CHAT, &ask("hi", json!({ "deep": deep })));
    let printed = server.cli(&["trace", reply.header("x-request-id")]).stdout;
    assert_contains(&printed, &deep.to_string());
}

#[test]
fn the_operator_can_trace_a_tenants_jobs() {
    let server = Setup::hello().start();
    server.cli(&["tenant", "set", "default", "--trace-all"]);
    let manifest = json!({
        "name": "later", "version": "1", "kind": "api", "capabilities": ["jobs"],
        "routes": ["POST /reach/{what}"],
    });
    let file = with_manifest(&plugin("faulty-api"), &manifest);
    let path = "/admin/plugins?grants=%5B%22jobs%22%5D";
    assert_eq!(
        server
            .upload(&server.admin_token(), "POST", path, &file)
            .status,
        201
    );
    server.post("/reach/submit", &json!({ "id": "one", "prompt": "hi" }));

    let is_job = |each: &&Value| each["route"] == "job";
    let job = wait_for("the job", || {
        listed(&server).as_array()?.iter().find(is_job).cloned()
    });
    let trace = finished(
        &server,
        &server.admin_token(),
        "admin",
        job["id"].as_str().unwrap(),
    );
    assert_eq!(trace["generations"][0]["raw"], "Hello there, world");
}
