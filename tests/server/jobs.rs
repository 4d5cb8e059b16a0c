//! Durable jobs.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{Server, Setup, ask, assert_contains, plugin, wait_for, with_manifest};

fn asking_for_jobs(package: &str) -> Vec<u8> {
    let manifest = json!({
        "name": "later", "version": "1", "kind": "api",
        "routes": ["POST /reach/{what}"], "optional_capabilities": ["jobs"],
    });
    with_manifest(&plugin(package), &manifest)
}

fn setup(flags: &[&str]) -> Setup {
    let setup = Setup::endless().plugin_file("later.wasm", asking_for_jobs("faulty-api"));
    setup.args(&["--grant", "later=jobs"]).args(flags)
}

#[track_caller]
fn submit(server: &Server, key: &str, job: Value) {
    let reply = server.send_as(key, "POST", "/reach/submit", &job);
    assert_eq!(reply.status, 200, "{}", reply.body);
}

fn look(server: &Server, key: &str, id: &str) -> Value {
    let id = json!({ "id": id });
    server.send_as(key, "POST", "/reach/job", &id).json()
}

#[track_caller]
fn reaches(server: &Server, key: &str, id: &str, state: Value) -> Value {
    wait_for(&format!("{id} to be {state}"), || {
        Some(look(server, key, id)).filter(|job| job["state"] == state)
    })
}

fn done() -> Value {
    json!({ "done": "Hello there, world" })
}

#[test]
fn a_thousand_jobs_have_one_result_each_however_often_the_server_is_killed() {
    let script = json!({ "step_ms": 1, "replies": [{ "echo": true }] });
    let flags = ["--mount", "prompt-queue=/q", "--job-attempts", "9"];
    let mut server = Setup::script(script).args(&flags).start();
    let keys = ["a", "b"].map(|name| server.tenant(name, json!({})));
    let mut acknowledged = BTreeMap::new();
    let mut interrupted = 0;
    let mut kill = |server: &mut Server| {
        interrupted += u32::from(server.stat("running") > 0);
        server.restart();
    };
    for number in 0..1000 {
        let (key, prompt) = (&keys[number % 2], format!("job {number}."));
        let reply = server.send_as(key, "POST", "/q/prompt/", &json!({ "prompt": prompt }));
        let id = reply.json()["id"].as_str().expect(&reply.body).to_owned();
        assert!(acknowledged.insert(id, number).is_none());
        if number % 200 == 150 {
            kill(&mut server);
        }
    }
    let collect = |server: &Server, key: &str, id: &str| {
        let reply = server.send_as(key, "POST", "/q/prompt-result/", &json!({ "id": id }));
        Some(reply.json()).filter(|result| result["status"] != "pending")
    };
    let mut in_order = Vec::from_iter(&acknowledged);
    in_order.sort_by_key(|(_, number)| **number);
    for (id, &number) in in_order {
        let (own, other) = (&keys[number % 2], &keys[1 - number % 2]);
        assert_eq!(collect(&server, other, id), None);
        let result = wait_for("a result", || collect(&server, own, id));
        let said = &result["output"][0]["generated_text"][1]["content"];
        assert_contains(said.as_str().expect("text"), &format!("job {number}."));
        if number % 400 == 10 {
            kill(&mut server);
        }
    }
    server.restart();
    for (id, number) in acknowledged {
        assert_eq!(collect(&server, &keys[number % 2], &id), None);
    }
    assert!(
        interrupted >= 3,
        "only {interrupted} kills met running jobs"
    );
}

#[test]
fn a_job_that_is_running_at_each_crash_is_given_up_but_a_clean_stop_costs_it_nothing() {
    let mut server = setup(&["--job-attempts", "2"]).start();
    submit(&server, "", json!({ "id": "a", "prompt": "forever" }));
    reaches(&server, "", "a", json!("running"));
    server.signal("TERM");
    assert!(server.wait_for_exit().success());
    for attempt in [1, 2] {
        server.restart();
        assert_eq!(
            reaches(&server, "", "a", json!("running"))["attempts"],
            attempt
        );
    }
    server.restart();
    assert_eq!(
        look(&server, "", "a")["state"],
        json!({ "failed": "job_crashed" })
    );
}

#[test]
fn a_trap_is_tried_again_and_an_error_is_not() {
    let server = setup(&["--job-attempts", "3"]).start();
    for (fault, code, attempts) in [("trap", "plugin_failed", 3), ("refuse", "refused", 1)] {
        submit(&server, "", json!({ "id": fault, "fault": fault }));
        let job = reaches(&server, "", fault, json!({ "failed": code }));
        assert_eq!(job["attempts"], attempts);
    }
}

#[test]
fn a_job_that_is_put_back_expires_in_the_end_and_is_then_forgotten() {
    let server = setup(&["--job-attempts", "1"]).start();
    let job = json!({ "id": "a", "fault": "not-now", "wait_ms": 1500, "keep_ms": 2000 });
    submit(&server, "", job);
    let job = reaches(&server, "", "a", json!({ "failed": "job_expired" }));
    assert_eq!(job["attempts"], 0);
    reaches(&server, "", "a", Value::Null);
    let forever = json!({ "id": "b", "keep_ms": u64::MAX });
    server
        .post("/reach/submit", &forever)
        .error("faulty", 400, "invalid_request");
}

#[test]
fn a_full_queue_refuses_its_own_tenant_and_holds_up_no_other() {
    let server = setup(&["--job-queue", "3", "--max-jobs", "2"]).start();
    let [crowd, single] = ["crowd", "single"].map(|name| server.tenant(name, json!({})));
    let endless = |id: u32| json!({ "id": id.to_string(), "prompt": "forever" });
    (0..3).for_each(|id| submit(&server, &crowd, endless(id)));
    let refused = server.send_as(&crowd, "POST", "/reach/submit", &endless(3));
    assert_contains(
        &refused.error("faulty", 429, "job_queue_full"),
        "3 unfinished",
    );
    assert_eq!(refused.header("retry-after"), "30");
    reaches(&server, &crowd, "1", json!("running"));

    submit(&server, &single, json!({ "id": "0", "prompt": "Hi" }));
    reaches(&server, &single, "0", done());
    let counts = server.send_as(&crowd, "POST", "/reach/count-jobs", &json!({}));
    assert_eq!(counts.json(), json!([1, 2, 0, 0]));
}

#[test]
fn jobs_count_against_their_tenant_and_wait_while_it_has_no_tokens() {
    let server = setup(&[]).start();
    let key = server.tenant("a", json!({ "monthly_tokens": 50 }));
    submit(
        &server,
        &key,
        json!({ "id": "long", "prompt": "forever", "max_tokens": 100 }),
    );
    let line = wait_for("the job to be put back", || server.logs("job").pop());
    assert_eq!(line["status"], 429);
    assert_eq!(server.chat_as(&key, &ask("Hi", json!({}))).status, 429);
    // The tenant can still ask after it.
    reaches(&server, &key, "long", json!("queued"));
    server.admin(
        "PATCH",
        "/admin/tenants/a",
        &json!({ "monthly_tokens": null }),
    );
    let job = reaches(&server, &key, "long", json!({ "done": "la".repeat(100) }));
    assert_eq!(job["attempts"], 1);
}

#[test]
fn jobs_leave_half_of_a_minute_s_tokens_to_requests() {
    let server = setup(&[]).start();
    let key = server.tenant("a", json!({ "tokens_per_minute": 600 }));
    for id in 0..30 {
        submit(
            &server,
            &key,
            json!({ "id": id.to_string(), "prompt": "x".repeat(100) }),
        );
    }
    reaches(&server, &key, "2", done());
    assert_eq!(server.chat_as(&key, &ask("Hi", json!({}))).status, 200);
    assert_eq!(look(&server, &key, "29")["state"], "queued");
}

#[test]
fn last_attempts_run_one_at_a_time() {
    let mut server = setup(&["--job-attempts", "2"]).start();
    for (id, max_tokens) in [("a", 100_000), ("b", 100_000), ("c", 1)] {
        submit(
            &server,
            "",
            json!({ "id": id, "prompt": "forever", "max_tokens": max_tokens }),
        );
    }
    reaches(&server, "", "c", json!({ "done": "la" }));
    server.restart();
    submit(&server, "", json!({ "id": "d", "prompt": "Hi" }));
    reaches(&server, "", "d", done());
    server.restart();
    reaches(&server, "", "a", json!({ "failed": "job_crashed" }));
    assert_eq!(reaches(&server, "", "b", json!("running"))["attempts"], 2);
}

#[test]
fn a_request_gets_a_place_that_jobs_hold() {
    let server = setup(&["--max-running", "2"]).start();
    for id in ["a", "b", "c"] {
        submit(&server, "", json!({ "id": id, "prompt": "forever" }));
    }
    server.wait_for_load(2, 1);
    assert_eq!(
        server.chat(&ask("Hi", json!({}))).content(),
        "Hello there, world"
    );
    server.wait_for_load(2, 1);
}

#[test]
fn jobs_wait_while_their_plugin_cannot_run_them() {
    let mut server = setup(&["--mount", "prompt-queue=/q"]).start();
    submit(&server, "", json!({ "id": "a", "prompt": "forever" }));
    assert!(server.cli(&["plugin", "revoke", "later", "jobs"]).ok);
    let refused = server.post("/reach/submit", &json!({ "id": "b" }));
    refused.error("faulty", 403, "capability_denied");
    server.restart();
    // By the end of a later job, the runner has passed this one over.
    server.post("/q/prompt", &json!({ "prompt": "Hi" }));
    wait_for("another plugin's job", || server.logs("job").pop());
    server.wait_for_load(0, 0);
    assert!(server.cli(&["plugin", "grant", "later", "jobs"]).ok);
    reaches(&server, "", "a", json!("running"));
}

#[test]
fn a_plugin_that_asks_for_jobs_must_export_a_worker() {
    let setup = Setup::hello().plugin_file("a.wasm", asking_for_jobs("example-ask-api"));
    assert_contains(&setup.refusal(), "must export `worker`");
}
