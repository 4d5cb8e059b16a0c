//! The admin API's frame: its errors, its document and its audit log.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Server, Setup, assert_contains};

fn audit(server: &Server, query: &str) -> Vec<Value> {
    let page = server.admin("GET", &format!("/admin/audit{query}"), &Value::Null);
    page.json()["entries"].as_array().expect(&page.body).clone()
}

#[test]
fn a_mistake_is_named_with_its_fix_and_changes_nothing() {
    let server = Setup::hello().start();
    server.tenant("a", json!({}));
    let before = server.admin("GET", "/admin/tenants", &Value::Null).body;
    for (route, body, status, expected) in [
        ("POST /admin/tenants", "", 400, "needs a `name`"),
        ("POST /admin/tenants", "{", 400, "line 1 column 1"),
        ("POST /admin/tenants", "[]", 400, "expected a map"),
        ("POST /admin/tenants", r#"{"name":"../A"}"#, 400, "a-z, 0-9"),
        (
            "POST /admin/tenants",
            r#"{"name":"a"}"#,
            409,
            "sconce tenant set",
        ),
        (
            "POST /admin/tenants",
            r#"{"name":"b","wieght":2}"#,
            400,
            "`weight`",
        ),
        (
            "PATCH /admin/tenants/a",
            r#"{"weight":2,"kv_bytes":0}"#,
            400,
            "`kv_bytes`",
        ),
        (
            "PATCH /admin/tenants/a",
            r#"{"name":"b"}"#,
            400,
            "cannot be renamed",
        ),
        ("PATCH /admin/tenants/b", "{}", 404, "sconce tenant list"),
        (
            "DELETE /admin/tenants/default",
            "",
            409,
            "cannot be removed",
        ),
        ("GET /admin/tenants/%ff", "", 400, "path"),
        (
            "POST /admin/keys",
            r#"{"tenant":1}"#,
            400,
            "tenant: invalid type",
        ),
        (
            "POST /admin/keys",
            r#"{"tenant":"a","label":"\n"}"#,
            400,
            "one line",
        ),
        ("DELETE /admin/keys/key_0", "", 404, "sconce key list"),
        ("GET /admin/audit?limit=many", "", 400, "limit"),
        ("GET /admin/audit?before=noon", "", 400, "`before`"),
        ("PUT /admin/keys", "", 405, "Allow"),
        ("GET /admin/absent", "", 404, "openapi.json"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        let reply = server.upload(&server.admin_token(), method, path, body.as_bytes());
        assert_eq!(reply.status, status, "{route} {body}: {}", reply.body);
        assert_contains(reply.json()["error"]["message"].as_str().unwrap(), expected);
        assert_eq!(reply.header("allow").contains("POST"), status == 405);
    }
    assert_eq!(
        server.admin("GET", "/admin/tenants", &Value::Null).body,
        before
    );
}

#[test]
fn json_is_taken_as_people_write_it_and_a_reply_can_be_sent_back() {
    let server = Setup::hello().start();
    let written =
        "\u{feff}{\r\n\"name\": \"a\", \"weight\": null, \"monthly_tokens\": 1e6\r\n}\r\n";
    let added = server.upload(
        &server.admin_token(),
        "POST",
        "/admin/tenants",
        written.as_bytes(),
    );
    let mut tenant = added.json();
    assert_eq!(
        (&tenant["weight"], &tenant["monthly_tokens"]),
        (&json!(1), &json!(1_000_000))
    );
    tenant["weight"] = json!(5);
    assert_eq!(
        server.admin("PATCH", "/admin/tenants/a", &tenant).json(),
        tenant
    );
    let key = server.admin(
        "POST",
        "/admin/keys",
        &json!({ "tenant": "a", "label": null, "more": 1 }),
    );
    assert_eq!((key.status, key.header("cache-control")), (201, "no-store"));
}

#[test]
fn the_document_describes_every_operation_in_full() {
    let server = Setup::hello().start();
    let reply = server.admin("GET", "/admin/openapi.json", &Value::Null);
    let document = reply.json();
    for reference in reply.body.split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
    let mut ids = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for operation in operations.as_object().unwrap().values() {
            assert!(
                ids.insert(operation["operationId"].as_str().unwrap()),
                "{operation}"
            );
            assert!(
                operation["summary"].is_string() && operation["responses"]["default"].is_object()
            );
            let scheme = if path.starts_with("/admin/") {
                "admin_token"
            } else {
                "api_key"
            };
            assert_eq!(operation["security"], json!([{ scheme: [] }]), "{path}");
        }
    }
    assert!(ids.contains("add_tenant") && ids.contains("get_own_usage"));
}

#[test]
fn changes_and_refusals_are_audited_and_kept() {
    let mut server = Setup::hello().start();
    let key = server.tenant("a", json!({ "weight": 2 }));
    server.admin("GET", "/admin/tenants", &Value::Null);
    server.admin("DELETE", "/admin/tenants/b", &Value::Null);
    server.send_as(&key, "DELETE", "/admin/tenants/a", &Value::Null);
    let last = server.get("/admin/keys");
    server.restart();

    let mut entries = audit(&server, "");
    entries.retain(|entry| entry["actor"] != "system");
    let summary = |entry: &Value| {
        json!([
            entry["actor"],
            entry["action"],
            entry["status"],
            entry["error"]
        ])
    };
    assert_eq!(
        entries.iter().map(summary).collect::<Value>(),
        json!([
            ["unknown", "GET /admin/keys", 401, "invalid_admin_token"],
            ["tenant:a", "DELETE /admin/tenants/a", 403, "forbidden"],
            ["admin", "DELETE /admin/tenants/b", 404, "not_found"],
            ["admin", "POST /admin/keys", 201, null],
            ["admin", "POST /admin/tenants", 201, null],
        ])
    );
    assert_eq!(entries[0]["request_id"], last.header("x-request-id"));
    assert_eq!(entries[0]["address"], "127.0.0.1");
    assert_eq!(
        entries[4]["detail"],
        json!({ "tenant": "a", "settings": { "weight": 2 } })
    );
    let before = entries[1]["at"].as_str().unwrap();
    assert_eq!(
        audit(&server, &format!("?limit=2&before={before}")),
        entries[2..4]
    );
    assert_eq!(audit(&server, "?actor=tenant:a"), entries[1..2]);
}

#[test]
fn a_flood_of_refusals_is_not_all_written_and_hides_no_change() {
    let server = Setup::hello().start();
    for _ in 0..200 {
        assert_eq!(server.get("/admin/keys").status, 401);
    }
    server.tenant("a", json!({}));
    let refusals = audit(&server, "?actor=unknown&limit=1000").len();
    assert!((60..200).contains(&refusals), "{refusals}");
    assert_eq!(audit(&server, "?actor=admin").len(), 2);
    assert_eq!(
        server.metric(r#"sconce_refusals_total{reason="invalid_admin_token"}"#),
        200.0
    );
}

#[test]
fn no_secret_is_stored_logged_or_shown_again() {
    let server = Setup::hello().env("SCONCE_LOG", "trace").start();
    let (key, token) = (server.tenant("a", json!({})), server.admin_token());
    for secret in [&key, &token] {
        server.send_as(
            secret,
            "GET",
            &format!("/{secret}?key={secret}"),
            &Value::Null,
        );
        server.admin("POST", "/admin/tenants", &json!({ "name": secret }));
        server.admin("POST", "/admin/keys", &json!({ "tenant": secret }));
        server.admin(
            "POST",
            "/admin/keys",
            &json!({ "tenant": "a", "label": secret }),
        );
        server.admin("DELETE", &format!("/admin/keys/{secret}"), &Value::Null);
    }
    let mut seen = server.stdout() + &server.stderr();
    for path in ["/admin/keys", "/admin/audit", "/admin/tenants", "/metrics"] {
        seen += &server.admin("GET", path, &Value::Null).body;
    }
    for file in ["data/store.db", "data/store.db-wal"] {
        seen += &String::from_utf8_lossy(&std::fs::read(server.path(file)).unwrap());
    }
    assert_contains(&seen, "DELETE /admin/keys/[secret]");
    for secret in [&key, &token] {
        assert!(!seen.contains(&secret[secret.len() - 32..]), "{secret}");
    }
}
