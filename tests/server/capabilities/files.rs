//! Read-only files.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tempfile::TempDir;

use super::{reach, setup};
use crate::guards::guard_count;
use crate::harness::wait_for;

#[test]
fn a_plugin_reads_below_its_folder_and_nowhere_else() {
    let top = TempDir::new().unwrap();
    let (docs, secret) = (top.path().join("docs"), top.path().join("secret"));
    let large = "x".repeat(5 << 20);
    fs::create_dir_all(docs.join("sub")).unwrap();
    fs::write(docs.join("sub/a.txt"), "text").unwrap();
    fs::write(docs.join("sub/large"), &large).unwrap();
    fs::write(&secret, "hush").unwrap();
    symlink("sub/a.txt", docs.join("inside")).unwrap();
    symlink("..", docs.join("up")).unwrap();
    symlink(&secret, docs.join("absolute")).unwrap();
    let made = std::process::Command::new("mkfifo")
        .arg(docs.join("pipe"))
        .status();
    assert!(made.unwrap().success());

    let server = setup("files=docs", &[&format!("files=docs:{}", docs.display())]).start();
    let call = |what, path: &str| reach(&server, what, json!({ "folder": "docs", "path": path }));
    for path in ["sub/a.txt", "inside", "sub/../sub/./a.txt"] {
        assert_eq!(call("read", path).json(), json!(["text", 4]));
    }
    assert!(call("read", "sub/large").json() == json!([large, 5 << 20]));
    assert_eq!(
        call("entries", "").json(),
        json!(["absolute", "inside", "pipe", "sub/", "up"])
    );
    for (what, path) in [
        ("read", "absent"),
        ("read", "sub"),
        ("read", "pipe"),
        ("read", "a\0"),
        ("entries", "pipe"),
    ] {
        call(what, path).error("faulty", 404, "file_not_found");
    }

    let escapes = [
        ("read", "../secret"),
        ("read", "../absent"),
        ("read", "sub/../../secret"),
        ("read", "up/secret"),
        ("read", "absolute"),
        ("read", secret.to_str().unwrap()),
        ("entries", ".."),
        ("entries", "up"),
    ];
    for (what, path) in escapes {
        call(what, path).error("faulty", 403, "capability_denied");
    }
    wait_for("each escape to be counted", || {
        (guard_count(&server, "capability") == escapes.len() as u64).then_some(())
    });
}
