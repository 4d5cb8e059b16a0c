//! The data folder, through crashes and a full disk.

use std::fs;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Server, Setup, ask, assert_contains, plugin, wait_for};

fn generations(server: &Server) -> u64 {
    let report = server.admin("GET", "/admin/usage", &Value::Null).json();
    report["total"]["generations"].as_u64().unwrap()
}

/// What the server said that it had done.
#[derive(Default)]
struct Acknowledged {
    tenants: Vec<String>,
    keys: Vec<String>,
    revoked: Vec<String>,
    plugin_setting: u64,
}

/// Makes changes of every kind until the server is gone.
fn keep_changing(server: &Server, round: u64, done: &Mutex<Acknowledged>) -> Option<()> {
    let token = server.admin_token();
    let call = |method, path: &str, body: &[u8]| {
        let reply = server
            .try_send(method, path, &[("x-api-key", &token)], body)
            .ok()?;
        assert!(reply.status < 300, "{}", reply.body);
        Some(reply.json())
    };
    let file = plugin("example-ask-api");
    for step in round * 1_000_000.. {
        let name = format!("t{step}");
        let body = json!({ "name": name, "tenant": name }).to_string();
        call(
            "POST",
            "/admin/tenants",
            json!({ "name": name }).to_string().as_bytes(),
        )?;
        done.lock().unwrap().tenants.push(name);
        let mut keys = [0, 1]
            .map(|_| call("POST", "/admin/keys", body.as_bytes()))
            .into_iter();
        let mut secret = || Some(keys.next()??["key"].as_str()?.to_owned());
        let kept = secret()?;
        done.lock().unwrap().keys.push(kept);
        let revoked = secret()?;
        call("DELETE", &format!("/admin/keys/{revoked}"), b"")?;
        done.lock().unwrap().revoked.push(revoked);
        call(
            "POST",
            &format!("/admin/plugins?settings=%7B%22step%22:{step}%7D"),
            &file,
        )?;
        done.lock().unwrap().plugin_setting = step;
    }
    None
}

#[test]
fn a_kill_at_any_moment_loses_nothing_that_was_acknowledged() {
    let mut server = Setup::hello().start();
    let done = Mutex::new(Acknowledged::default());
    for round in 1..=8 {
        thread::scope(|scope| {
            scope.spawn(|| keep_changing(&server, round, &done));
            let has_begun = || done.lock().unwrap().plugin_setting >= round * 1_000_000;
            wait_for("a first round of changes", || has_begun().then_some(()));
            thread::sleep(Duration::from_millis(round * 7));
            server.signal("KILL");
        });
        server.restart();

        let done = done.lock().unwrap();
        let get = |key: &str, path: &str| server.send_as(key, "GET", path, &Value::Null);
        let token = server.admin_token();
        let tenants = get(&token, "/admin/tenants").body;
        done.tenants
            .iter()
            .for_each(|name| assert_contains(&tenants, &format!("{name:?}")));
        assert!(
            done.keys
                .iter()
                .all(|key| get(key, "/tenant").status == 200)
        );
        assert!(
            done.revoked
                .iter()
                .all(|key| get(key, "/tenant").status == 401)
        );
        let ask = get(&token, "/admin/plugins/ask");
        let step = ask.json()["settings"]["step"].as_u64().expect(&ask.body);
        assert!(step >= done.plugin_setting, "{step}");
        let question = json!({ "question": "hi" });
        assert_eq!(
            server
                .send_as(&done.keys[0], "POST", "/ask", &question)
                .status,
            200
        );
    }
}

#[test]
fn usage_is_written_by_itself_and_at_shutdown() {
    let mut server = Setup::hello().start();
    let log = || {
        fs::metadata(server.path("data/store.db-wal"))
            .unwrap()
            .len()
    };
    let before = log();
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
    wait_for("usage to be written", || (log() > before).then_some(()));
    // A reader waits for a write that is under way.
    assert_eq!(generations(&server), 1);
    server.restart();
    assert_eq!(generations(&server), 1);

    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
    server.signal("TERM");
    assert!(server.wait_for_exit().success());
    server.restart();
    assert_eq!(generations(&server), 2);
}

/// No file of the server's may be written past this size.
#[cfg(target_os = "linux")]
fn limit_file_size(server: &Server, bytes: Option<u64>) {
    use rustix::process::{Pid, Resource, getrlimit, prlimit};
    let mut limit = getrlimit(Resource::Fsize);
    limit.current = bytes.or(limit.current);
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_changes_fail_clearly_inference_goes_on_and_usage_catches_up() {
    let mut server = Setup::hello().start();
    let (key, leaked) = (server.tenant("a", json!({})), server.key("a"));
    let hi = ask("hi", json!({}));
    let file = plugin("example-ask-api");
    server.upload(&server.admin_token(), "POST", "/admin/plugins", &file);
    let log = fs::metadata(server.path("data/store.db-wal")).unwrap();
    limit_file_size(&server, Some(log.len()));

    for (method, path, body) in [
        ("POST", "/admin/tenants", json!({ "name": "b" })),
        ("POST", "/admin/keys", json!({ "tenant": "a" })),
        ("PATCH", "/admin/tenants/a", json!({ "monthly_tokens": 0 })),
        ("DELETE", "/admin/tenants/a", Value::Null),
        ("DELETE", "/admin/plugins/ask", Value::Null),
        ("DELETE", &format!("/admin/keys/{leaked}"), Value::Null),
    ] {
        let reply = server.admin(method, path, &body);
        assert_contains(
            &reply.error("error", 507, "storage_full"),
            "free some space",
        );
    }
    let template = plugin("example-plain-template");
    let upload = server.upload(&server.admin_token(), "POST", "/admin/plugins", &template);
    upload.error("error", 507, "storage_full");
    assert_eq!(
        server.admin("GET", "/admin/tenants/b", &Value::Null).status,
        404
    );
    assert_eq!(server.chat_as(&leaked, &hi).status, 401);
    let behind = |is: f64| (server.metric("sconce_usage_behind") == is).then_some(());
    assert_eq!(server.chat_as(&key, &hi).status, 200);
    wait_for("a write of usage to fail", || behind(1.0));
    let question = json!({ "question": "hi" });
    assert_eq!(server.send_as(&key, "POST", "/ask", &question).status, 200);
    assert_eq!(
        (generations(&server), server.get("/ready").status),
        (2, 200)
    );

    limit_file_size(&server, None);
    wait_for("usage to catch up", || behind(0.0));
    let later = server.tenant("b", json!({}));
    server.restart();
    assert_eq!(generations(&server), 2);
    assert_eq!(server.chat_as(&later, &hi).status, 200);
    let audit = server.admin("GET", "/admin/audit", &Value::Null).body;
    assert_eq!(audit.matches("storage_full").count(), 7);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_server_starts_on_a_full_disk() {
    // Unlike a full disk, the limit also holds for plugins' memory images, so these are small.
    // On Arm, no image is smaller than SQLite's file.
    let mut server = Setup::hello()
        .only_built_ins(&[])
        .plugin("example-ask-api")
        .plugin("example-plain-template")
        .start();
    let key = server.tenant("a", json!({}));
    server.signal("TERM");
    server.wait_for_exit();
    // In blocks of 512 bytes. SQLite's `-shm` file needs 64.
    server.restart_under("ulimit -S -f 63");
    assert_contains(&server.stderr(), "the disk is full");

    let question = json!({ "question": "hi" });
    assert_eq!(server.post("/ask", &question).status, 401);
    assert_contains(
        &server.send_as(&key, "POST", "/ask", &question).body,
        "Hello",
    );
    let large = json!({ "settings": { "x": "x".repeat(100_000) } });
    let change = |server: &Server| server.admin("PATCH", "/admin/plugins/ask", &large);
    change(&server).error("error", 507, "storage_full");

    limit_file_size(&server, None);
    assert_eq!(change(&server).status, 200);
    server.restart();
    let ask = server.admin("GET", "/admin/plugins/ask", &Value::Null);
    assert_eq!(ask.json()["settings"], large["settings"]);
}

#[cfg(target_os = "linux")]
#[test]
fn usage_that_cannot_be_stored_at_shutdown_is_logged() {
    let mut server = Setup::hello().start();
    let log = fs::metadata(server.path("data/store.db-wal")).unwrap();
    limit_file_size(&server, Some(log.len()));
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
    server.signal("TERM");
    assert!(server.wait_for_exit().success());
    assert_eq!(server.logs("usage was not stored")[0]["output_tokens"], 4);
}

#[test]
fn a_second_server_is_told_who_has_the_folder() {
    let first = Setup::hello().start();
    let second = || Setup::hello().env("SCONCE_DATA_DIR", first.path("data"));
    let message = second().refusal();
    assert_contains(
        &message,
        &format!("another server, at http://{}", first.address),
    );
    assert_contains(&message, "--data-dir");
    let port = first.address.rsplit(':').next().unwrap();
    assert_contains(
        &second().args(&["--port", port]).refusal(),
        "is already in use",
    );
    assert!(first.cli(&["tenant", "list"]).ok);
}

#[test]
fn a_folder_that_cannot_serve_is_named() {
    assert_contains(
        &Setup::hello().file("data", "a file").refusal(),
        "cannot use the data folder",
    );
    let damaged = Setup::hello().file("data/store.db", "not a database\n".repeat(99));
    assert_contains(&damaged.refusal(), "store.db: the store is damaged");
    let weak = Setup::hello().env("SCONCE_ADMIN_TOKEN", "short");
    assert_contains(&weak.refusal(), "at least 16 characters");

    let edited = Setup::hello()
        .file("data/admin-token", "\u{feff}written-in-an-editor\r\n")
        .start();
    assert_eq!(
        edited
            .send_as("written-in-an-editor", "GET", "/admin/keys", &Value::Null)
            .status,
        200
    );
    assert!(edited.cli(&["key", "list"]).ok);
}

#[cfg(unix)]
#[test]
fn the_data_folder_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let server = Setup::hello().start();
    server.tenant("a", json!({}));
    let files = fs::read_dir(server.path("data")).unwrap();
    let paths: Vec<_> = files
        .map(|file| file.unwrap().path())
        .chain([server.path("data")])
        .collect();
    assert!(paths.len() > 4);
    for path in paths {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}
