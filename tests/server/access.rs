//! Who gets in: keys, the admin token, the defaults, and other origins.

use serde_json::{Value, json};

use crate::harness::{CHAT, Server, Setup, ask, assert_contains, wait_for};

fn hi() -> Value {
    ask("hi", json!({}))
}

fn revoke(server: &Server, key: &str) {
    let reply = server.admin("DELETE", &format!("/admin/keys/{key}"), &Value::Null);
    assert_eq!(reply.status, 200, "{}", reply.body);
}

/// Listens on every address, and is called on loopback.
fn exposed(flags: &[&str]) -> Server {
    let mut server = Setup::hello()
        .args(&["--host", "0.0.0.0"])
        .args(flags)
        .start();
    server.address = server.address.replace("0.0.0.0", "127.0.0.1");
    server
}

#[test]
fn loopback_is_open_until_the_first_key_and_never_again() {
    let mut server = Setup::hello().start();
    server.admin("POST", "/admin/tenants", &json!({ "name": "a" }));
    assert_eq!(server.chat(&hi()).status, 200);
    assert_eq!(server.chat_as("placeholder", &hi()).status, 200);

    let key = server.key("a");
    let refusal = server.chat(&hi());
    assert_contains(
        &refusal.openai_error(401, "invalid_api_key"),
        "sconce key add",
    );
    assert_eq!(refusal.header("www-authenticate"), "Bearer");
    assert_eq!(server.chat_as("placeholder", &hi()).status, 401);
    assert_eq!(server.chat_as(&key, &hi()).status, 200);

    revoke(&server, &key);
    assert_eq!(server.chat(&hi()).status, 401);
    assert_eq!(
        server
            .admin("DELETE", "/admin/tenants/a", &Value::Null)
            .status,
        204
    );
    server.restart();
    assert_eq!(server.chat(&hi()).status, 401);
}

#[test]
fn other_addresses_need_a_key_unless_the_operator_says_otherwise() {
    let closed = exposed(&[]);
    closed.chat(&hi()).openai_error(401, "invalid_api_key");
    assert_contains(&closed.stderr(), "sconce key add default");
    let key = closed.cli(&["key", "add", "default"]).stdout;
    assert_eq!(closed.chat_as(key.trim(), &hi()).status, 200);

    let open = exposed(&["--auth", "optional"]);
    assert_contains(&open.stderr(), "anyone who can reach");
    let key = open.tenant("a", json!({}));
    assert_eq!(open.get("/tenant").json()["name"], "default");
    assert_eq!(
        open.send_as(&key, "GET", "/tenant", &Value::Null).json()["name"],
        "a"
    );
    assert_eq!(open.get("/admin/tenants").status, 401);
    revoke(&open, &key);
    assert_eq!(open.chat_as(&key, &hi()).status, 401);
    assert_eq!(open.chat(&hi()).status, 200);

    let strict = Setup::hello().args(&["--auth", "required"]).start();
    assert_eq!(strict.chat(&hi()).status, 401);
}

#[test]
fn a_key_is_taken_from_either_header_and_from_nowhere_else() {
    let server = Setup::hello().start();
    let key = server.tenant("a", json!({}));
    let status = |headers: &[(&str, &str)]| server.send("GET", "/v1/models", headers, "").status;
    for header in ["x-api-key", "api-key", "x-goog-api-key"] {
        assert_eq!(status(&[(header, &key)]), 200, "{header}");
    }
    assert_eq!(
        status(&[("Authorization", &format!("bearer   {key}"))]),
        200
    );
    assert_eq!(
        status(&[("authorization", "Bearer unused"), ("x-api-key", &key)]),
        200
    );
    for wrong in [
        &key[..key.len() - 1],
        &format!("{key}0"),
        &key.to_uppercase(),
        "",
    ] {
        assert_eq!(status(&[("x-api-key", wrong)]), 401, "{wrong}");
    }
    assert_eq!(status(&[("authorization", &format!("Basic {key}"))]), 401);
    assert_eq!(server.get(&format!("/v1/models?api_key={key}")).status, 401);
}

#[test]
fn revoking_a_key_or_removing_its_tenant_ends_its_streams() {
    const REVOKED: &str = r#"data: {"error":{"message":"the API key has been revoked"#;
    let server = Setup::endless().start();
    let (first, second) = (
        server.tenant("a", json!({ "may_upload": true })),
        server.key("a"),
    );
    let forever = ask("forever", json!({ "stream": true }));
    let mut streams = [&first, &second].map(|key| server.begin_as(key, CHAT, &forever));
    let mut whole = server.begin_as(&first, CHAT, &ask("forever", json!({})));
    let still_sending = [CHAT, "/tenant/plugins"].map(|path| server.promise(&first, path, 100));
    for stream in &mut streams {
        stream.read_until(r#""content":"la"#);
    }
    server.wait_for_load(3, 0);

    revoke(&server, &first);
    assert_contains(&streams[0].read_to_end(), REVOKED);
    assert!(whole.read_to_end().starts_with("HTTP/1.1 401"));
    for mut request in still_sending {
        assert_contains(&request.read_to_end(), "has been revoked");
    }
    server.wait_for_load(1, 0);
    assert_eq!(server.chat_as(&first, &hi()).status, 401);
    assert_eq!(server.chat_as(&second, &hi()).status, 200);

    server.admin("DELETE", "/admin/tenants/a", &Value::Null);
    assert_contains(&streams[1].read_to_end(), REVOKED);
    server.wait_for_load(0, 0);
}

#[test]
fn a_revoked_keys_request_ends_even_if_its_plugin_never_listens() {
    let setup = Setup::endless().plugin("faulty-api");
    let server = setup.args(&["--plugin-cpu=1h"]).start();
    let (key, body) = (server.key("default"), json!({ "prompt": "forever" }));
    let mut request = server.begin_as(&key, "/faulty/loop-while-generating", &body);
    wait_for("some tokens", || {
        (server.stat("output_tokens") > 10).then_some(())
    });
    revoke(&server, &key);
    assert_contains(&request.read_to_end(), "has been revoked");
    server.wait_for_load(0, 0);
}

#[test]
fn every_route_is_closed_to_all_but_its_own_scope() {
    let server = Setup::hello().start();
    let (key, token) = (server.tenant("a", json!({})), server.admin_token());
    let document = server
        .admin("GET", "/admin/openapi.json", &Value::Null)
        .json();
    let mut routes = vec![
        ("POST".to_owned(), CHAT.to_owned()),
        ("GET".to_owned(), "/v1/models".to_owned()),
        ("GET".to_owned(), "/absent".to_owned()),
        ("GET".to_owned(), "/admin/absent".to_owned()),
        ("OPTIONS".to_owned(), "/admin".to_owned()),
    ];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        routes.extend(methods.map(|method| (method.to_uppercase(), path.replace(['{', '}'], ""))));
    }
    assert!(routes.len() > 30);

    for (method, path) in &routes {
        let with = |secret| server.send_as(secret, method, path, &Value::Null).status;
        let route = format!("{method} {path}");
        assert_eq!(server.send(method, path, &[], "").status, 401, "{route}");
        assert_eq!(with("sconce-admin-0"), 401, "{route}");
        if path.starts_with("/admin") {
            assert_eq!(with(&key), 403, "{route}");
            assert!(![401, 403].contains(&with(&token)), "{route}");
        } else {
            assert_ne!(with(&key), 401, "{route}");
            assert_eq!(with(&token), 401, "{route}");
        }
    }
    for open in ["/health", "/ready", "/metrics"] {
        assert_eq!(server.get(open).status, 200, "{open}");
    }
}

#[test]
fn odd_slashes_and_escapes_change_nothing() {
    let server = Setup::hello().start();
    let key = server.tenant("a", json!({}));
    for target in [
        "//admin/keys",
        "/admin//keys",
        "/admin/keys/",
        "/admin/./keys",
        "/./admin/keys",
        "/%61dmin/keys",
        "/admin%2fkeys",
        "/ADMIN/keys",
        "/admin;/keys",
        "/tenant/../admin/keys",
        "/tenant/%2e%2e/admin/keys",
        "/health/../admin/keys",
        "/v1/models/../../admin/keys",
        "http://localhost/admin/keys",
    ] {
        let get = |header: &str| {
            let head = format!("GET {target} HTTP/1.1\r\nconnection: close\r\n{header}\r\n");
            server.raw(&head).read_to_end()[..12].to_owned()
        };
        assert_eq!(get(""), "HTTP/1.1 401", "{target}");
        let with_key = get(&format!("x-api-key: {key}\r\n"));
        assert!(
            with_key.ends_with("403") || with_key.ends_with("404"),
            "{target}: {with_key}"
        );
    }
}

#[test]
fn an_open_server_still_keeps_admin_closed_and_pages_out() {
    let server = Setup::hello().start();
    let refusal = server.post("/admin/keys", &json!({ "tenant": "default" }));
    assert_contains(
        &refusal.error("error", 401, "invalid_admin_token"),
        "admin-token",
    );
    let bearer = format!("Bearer {}", server.admin_token());
    for foreign in [("host", "rebound.test"), ("origin", "https://page.test")] {
        let headers = [("authorization", &*bearer), foreign];
        for path in ["/admin/tenants", "/tenant/usage", "/metrics"] {
            server
                .send("GET", path, &headers, "")
                .error("error", 403, "forbidden");
        }
    }
}

#[test]
fn cors_lets_in_the_listed_origins_but_never_to_admin() {
    const PAGE: &str = "https://page.test";
    let server = Setup::hello()
        .args(&["--cors-origin", "https://Page.test/"])
        .start();
    let key = server.tenant("a", json!({}));
    let preflight = |origin, path| {
        let headers = [
            ("origin", origin),
            ("access-control-request-method", "POST"),
            (
                "access-control-request-headers",
                "authorization,x-stainless-os",
            ),
        ];
        server.send("OPTIONS", path, &headers, "")
    };
    for path in [CHAT, "/tenant/usage"] {
        let reply = preflight(PAGE, path);
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (200, PAGE)
        );
        assert_eq!(
            reply.header("access-control-allow-headers"),
            "authorization,x-stainless-os"
        );
    }
    for (origin, path) in [
        ("https://page.test.other.test", CHAT),
        (PAGE, "/admin/keys"),
        (PAGE, "/metrics"),
    ] {
        let reply = preflight(origin, path);
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (403, "")
        );
    }

    // A page can read a refusal too.
    for (key, status) in [(&*key, 200), ("wrong", 401)] {
        let reply = server.send(
            "POST",
            CHAT,
            &[("origin", PAGE), ("x-api-key", key)],
            &hi().to_string(),
        );
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (status, PAGE)
        );
        assert_contains(
            reply.header("access-control-expose-headers"),
            "x-request-id,retry-after",
        );
        assert_eq!(reply.header("access-control-allow-credentials"), "");
    }

    let any = Setup::hello().args(&["--cors-origin", "*"]).start();
    let headers = [("origin", PAGE), ("x-api-key", &*any.admin_token())];
    assert_eq!(any.send("GET", "/v1/models", &headers[..1], "").status, 200);
    assert_eq!(any.send("GET", "/admin/keys", &headers, "").status, 403);
    assert_eq!(any.send("OPTIONS", "/admin/keys", &[], "").status, 401);
}
