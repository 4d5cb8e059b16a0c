//! Key-value storage.

use serde_json::{Value, json};

use super::{asking_for, reach, setup};
use crate::guards::add_own;
use crate::harness::{Setup, assert_contains, wait_for};

#[test]
fn values_are_set_swapped_listed_and_kept_through_a_kill() {
    let mut server = setup("key-value", &["key-value"]).start();
    for (what, body, expected) in [
        ("get", json!({ "key": "a%1" }), json!(null)),
        ("swap", json!({ "key": "a%1", "value": "one" }), json!(true)),
        (
            "swap",
            json!({ "key": "a%1", "value": "two" }),
            json!(false),
        ),
        (
            "swap",
            json!({ "key": "a%1", "expected": "x" }),
            json!(false),
        ),
        (
            "swap",
            json!({ "key": "a%1", "expected": "one", "value": "é" }),
            json!(true),
        ),
        (
            "set",
            json!({ "key": "a%2", "ttl_ms": u64::MAX }),
            json!(true),
        ),
        ("set", json!({ "key": "a%3" }), json!(true)),
        ("set", json!({ "key": "ab" }), json!(true)),
        ("keys", json!({ "prefix": "a%" }), json!(["a%1", "a%2"])),
        (
            "keys",
            json!({ "prefix": "a%", "after": "a%2" }),
            json!(["a%3"]),
        ),
        ("delete", json!({ "key": "a%2" }), json!(true)),
        ("swap", json!({ "key": "a%3", "expected": "" }), json!(true)),
        ("keys", json!({}), json!(["a%1", "ab"])),
    ] {
        assert_eq!(
            reach(&server, what, body.clone()).json(),
            expected,
            "{what} {body}"
        );
    }
    server.restart();
    assert_eq!(reach(&server, "get", json!({ "key": "a%1" })).json(), "é");

    assert_eq!(
        reach(&server, "set", json!({ "key": "ab", "ttl_ms": 50 })).status,
        200
    );
    wait_for("the key to expire", || {
        reach(&server, "get", json!({ "key": "ab" }))
            .json()
            .as_null()
    });
}

#[test]
fn no_update_is_lost_among_many_requests() {
    let server = setup("key-value", &["key-value"]).start();
    let count = || reach(&server, "count", json!({ "key": "n" })).json();
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(count);
        }
    });
    assert_eq!(count(), 17);
}

#[test]
fn sizes_are_limited() {
    let setup = setup("key-value", &["key-value"]);
    let server = setup.args(&["--plugin-storage=1KiB"]).start();
    let set = |key: &str, bytes| {
        reach(
            &server,
            "set",
            json!({ "key": key, "value": "x".repeat(bytes) }),
        )
    };
    assert_eq!(set("a", 600).status, 200);
    for (refused, cause) in [
        (set("b", 600), "storage is full"),
        (set("b", (1 << 20) + 1), "1048576 bytes"),
        (set(&"k".repeat(513), 0), "512 bytes"),
        (set("a\0", 0), "no NUL"),
    ] {
        assert_contains(&refused.error("faulty", 400, "capability_limit"), cause);
    }
    assert_eq!(set("a", 900).status, 200);
}

#[test]
fn no_tenant_and_no_namesake_sees_anothers_data() {
    let server = setup("key-value", &["key-value"]).start();
    let [a, b] = ["a", "b"].map(|name| {
        let key = server.tenant(name, json!({ "may_upload": true }));
        let path = format!("/admin/plugins/reach?tenant={name}");
        let granted = server.admin("PATCH", &path, &json!({ "grant": ["key-value"] }));
        assert_eq!(granted.status, 200, "{}", granted.body);
        add_own(&server, &key, &asking_for("key-value"));
        key
    });
    for (key, mount) in [(&a, ""), (&b, ""), (&a, "/t/a"), (&b, "/t/b")] {
        let call = |what| {
            let path = format!("{mount}/reach/{what}");
            server
                .send_as(key, "POST", &path, &json!({ "key": "k" }))
                .json()
        };
        assert_eq!([call("keys"), call("get")], [json!([]), Value::Null]);
        assert_eq!([call("count"), call("count")], [1, 2]);
    }
}

#[test]
fn the_example_remembers_a_chat() {
    let setup = Setup::replies(json!([{ "when": "Ada", "text": "Hi Ada" }, { "text": "Who?" }]));
    let setup = setup.plugin("example-remember-api");
    let server = setup.args(&["--grant", "remember=key-value"]).start();
    let say = |path, text| server.post(path, &json!({ "say": text })).json()["reply"].take();
    assert_eq!(say("/chats/1", "I am Ada"), "Hi Ada");
    assert_eq!(say("/chats/1", "Greet me"), "Hi Ada");
    assert_eq!(say("/chats/2", "Greet me"), "Who?");
    assert_eq!(server.send("DELETE", "/chats/1", &[], "").status, 200);
    assert_eq!(say("/chats/1", "Greet me"), "Who?");
}
