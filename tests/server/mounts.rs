//! Plugins under a prefix or on a port of their own, each with its own terms.

use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::harness::{CHAT, Reply, Server, Setup, ask, assert_contains, plugin, wait_for};

const PAGE: (&str, &str) = ("origin", "https://app.test");

fn edit(server: &Server, name: &str, edit: Value) -> Reply {
    server.admin("PATCH", &format!("/admin/plugins/{name}"), &edit)
}

/// The address of a plugin's first port.
fn address(server: &Server, name: &str) -> String {
    let shown = server.admin("GET", &format!("/admin/plugins/{name}"), &Value::Null);
    let mounts = shown.json()["mounts"].take();
    let mut mounts = mounts.as_array().unwrap().iter();
    let found = mounts.find_map(|mount| mount["address"].as_str());
    found.expect(&shown.body).to_owned()
}

/// Talks to another port of the server.
fn on<T>(server: &mut Server, address: &str, talk: impl FnOnce(&Server) -> T) -> T {
    let main = std::mem::replace(&mut server.address, address.to_owned());
    let outcome = talk(server);
    server.address = main;
    outcome
}

#[test]
fn a_mounted_plugin_leaves_the_root_and_sees_its_paths_below_the_mount() {
    let flags = ["--mount", "openai=/old/", "--mount", "openai=:0/a"];
    let mut server = Setup::hello().args(&flags).start();
    let (hi, port) = (ask("Hi", json!({})), address(&server, "openai"));
    assert_contains(&server.stdout(), &format!("mounted at http://{port}/a"));
    assert_eq!(server.chat(&hi).status, 404);
    assert_eq!(server.post(&format!("/old{CHAT}"), &hi).status, 200);
    for path in ["/older", "/a", "//old", "/%6fld"] {
        assert_eq!(server.post(&format!("{path}{CHAT}"), &hi).status, 404);
    }
    on(&mut server, &port, |port| {
        assert_eq!(port.post(&format!("/a{CHAT}"), &hi).status, 200);
        // The host has no routes there, and the plugin words the refusal.
        for path in ["/health", "/metrics", "/admin/plugins", "/tenant/usage"] {
            let reply = port.admin("GET", path, &Value::Null);
            reply.openai_error(404, "not_found");
        }
    });
}

#[test]
fn a_live_mount_opens_its_port_outlasts_a_restart_and_closes_it_again() {
    let mut server = Setup::hello().start();
    let state = |server: &Server| {
        let shown = server.admin("GET", "/admin/plugins/simple-chat", &Value::Null);
        shown.json()["state"].take()
    };
    assert_eq!(state(&server), "unmounted");
    let mounted = server.cli(&["plugin", "mount", "simple-chat", ":0"]);
    assert_contains(
        &mounted.stdout,
        "is serving; it is mounted at :0 (127.0.0.1:",
    );
    server.restart();

    let port = address(&server, "simple-chat");
    let health = on(&mut server, &port, |port| port.get("/health").json());
    assert_eq!(health, json!({ "status": "ok", "model": "script" }));
    let label = json!({ "settings": { "label": "new" } });
    assert_eq!(edit(&server, "simple-chat", label).status, 200);
    let health = on(&mut server, &port, |port| port.get("/health").json());
    assert_eq!(health["model"], "new");

    assert!(server.cli(&["plugin", "unmount", "simple-chat", ":0"]).ok);
    wait_for("the port to close", || TcpStream::connect(&port).err());
    assert_eq!(state(&server), "unmounted");
}

#[test]
fn a_mount_that_cannot_work_is_refused_and_changes_nothing() {
    let server = Setup::hello().start();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!(":{}", taken.local_addr().unwrap().port());
    for (name, mount, status, cause) in [
        ("chatglm", json!({ "at": taken }), 422, "the port is in use"),
        ("chatglm", json!({ "at": "8001" }), 400, ":PORT"),
        (
            "chatglm",
            json!({ "at": "/admin" }),
            422,
            "the server's own",
        ),
        ("chatglm", json!({ "at": "/t/a" }), 422, "the server's own"),
        ("simple-chat", json!({ "at": "/" }), 422, "the server's own"),
        ("standard", json!({ "at": "/a" }), 422, "only an API plugin"),
        (
            "chatglm",
            json!({ "at": "/a", "tenant": "x" }),
            404,
            "no tenant",
        ),
        (
            "chatglm",
            json!({ "at": "/a", "idle_seconds": 0 }),
            400,
            "from 1",
        ),
        (
            "chatglm",
            json!({ "at": "/a", "cors_origins": ["a"] }),
            400,
            "scheme",
        ),
    ] {
        let refused = edit(&server, name, json!({ "mount": [mount] }));
        assert_eq!(refused.status, status, "{}", refused.body);
        assert_contains(&refused.body, cause);
    }
    let both = json!({ "mount": [{ "at": "/a" }] });
    assert_eq!(edit(&server, "chatglm", both.clone()).status, 200);
    assert_contains(&edit(&server, "prompt-queue", both).body, "conflicts with");
    assert_eq!(server.get("/a").json(), json!({ "Hello": "World!" }));

    let flag = format!("chatglm={taken}");
    let refusal = Setup::hello().args(&["--mount", &flag]).refusal();
    assert_contains(&refusal, "the port is in use");
    let refusal = Setup::hello().args(&["--mount", "chatgml=/a"]).refusal();
    assert_contains(&refusal, "no plugin named `chatgml`");
}

#[test]
fn a_plugin_can_be_added_and_mounted_in_one_step() {
    let server = Setup::hello().start();
    std::fs::write(server.path("ask.wasm"), plugin("example-ask-api")).unwrap();
    let added = server.cli(&["plugin", "add", "ask.wasm", "--mount", "/mine"]);
    assert!(added.ok, "{}", added.stderr);
    let question = json!({ "question": "Why?" });
    assert_eq!(server.post("/mine/ask", &question).status, 200);
    assert_eq!(server.post("/ask", &question).status, 404);
}

#[test]
fn a_tied_mount_serves_its_tenant_with_no_key_and_opens_nothing_else() {
    let server = Setup::hello().start();
    let [old, other] = ["old", "other"].map(|name| server.tenant(name, json!({})));
    // The prefix is also that of the `openai` plugin's routes.
    let tied = json!({ "mount": [{ "at": "/v1/old", "tenant": "old" }, { "at": "/v1", "tenant": "old" }] });
    assert_eq!(edit(&server, "gpt4all", tied).status, 200);
    let (path, body) = (
        "/v1/old/completions/",
        json!({ "model": "m", "prompt": "a" }),
    );
    assert_eq!(server.post(path, &body).status, 200);
    assert_eq!(server.logged_request("plugin", "gpt4all")["tenant"], "old");
    for (key, status) in [("sk-anything", 200), (&old, 200), (&other, 403)] {
        assert_eq!(server.send_as(key, "POST", path, &body).status, status);
    }
    let wrong = format!("{old}x");
    assert_eq!(server.send_as(&wrong, "POST", path, &body).status, 401);
    assert_eq!(server.chat(&ask("Hi", json!({}))).status, 401);
    assert_eq!(server.get("/v1/models").status, 401);

    assert!(server.cli(&["tenant", "remove", "old"]).ok);
    assert_contains(&server.post(path, &body).body, "tenant does not exist");
}

#[test]
fn each_mount_has_its_own_cors() {
    let config = r#"
        cors_origin = ["https://app.test"]
        [plugin.prompt-queue]
        mounts = [{ at = "/same" }, { at = "/shut", cors_origins = [] }]
        [[plugin.chatglm.mounts]]
        at = "/open"
    "#;
    let setup = Setup::hello().file("sconce.toml", config);
    let server = setup.args(&["--config", "sconce.toml"]).start();
    let elsewhere = ("origin", "https://b.test");
    for (path, origin, status, credentials) in [
        ("/same", PAGE, 200, ""),
        ("/same", elsewhere, 403, ""),
        ("/shut", PAGE, 403, ""),
        ("/open", elsewhere, 200, "true"),
        ("/v1/models", elsewhere, 403, ""),
    ] {
        let preflight = [origin, ("access-control-request-method", "GET")];
        for (method, headers) in [("GET", &preflight[..1]), ("OPTIONS", &preflight)] {
            let reply = server.send(method, path, headers, "");
            let allowed = if status == 200 { origin.1 } else { "" };
            let [found, with] = ["origin", "credentials"]
                .map(|name| reply.header(&format!("access-control-allow-{name}")));
            assert_eq!((reply.status, found, with), (status, allowed, credentials));
        }
    }
}

#[test]
fn a_connection_idles_for_as_long_as_its_last_mount_says() {
    let flags = ["--read-timeout", "300ms", "--mount", "simple-chat=/long"];
    let server = Setup::hello().args(&flags).start();
    let get = |path: &str| format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let mut long = server.raw(&get("/long/health"));
    long.read_until("script");
    // Each of these is closed only when the server's own time has passed.
    for _ in 0..2 {
        server.raw(&get("/health")).read_to_end();
    }
    long.write(&get("/ready"));
    assert_contains(&long.read_to_end(), r#""ready":true"#);
}
