//! The watched `--plugins` folder.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;

use super::{hi, ok, refused, stamp, stamp_with, variant};
use crate::harness::{Server, assert_contains, wait_for};

impl Server {
    #[track_caller]
    fn wait_to_say(&self, text: &str) {
        wait_for(text, || (self.says() == text).then_some(()));
    }

    /// Waits until the listing has a refused file for this cause.
    #[track_caller]
    fn wait_for_problem(&self, cause: &str) {
        let problems = || self.show("plugins")["problems"].to_string();
        wait_for(cause, || problems().contains(cause).then_some(()));
    }

    #[track_caller]
    fn wait_for_no_problem(&self) {
        let is_clear = || self.show("plugins")["problems"] == json!([]);
        wait_for("no problems", || is_clear().then_some(()));
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }
}

#[test]
fn files_are_added_replaced_renamed_and_deleted() {
    let server = hi().plugin_file("notes.txt", "").start();
    server.write("plugins/s.wasm", stamp("a"));
    server.wait_to_say("Hi[a]");
    server.write("plugins/.s.wasm", stamp("b"));
    server.rename("plugins/.s.wasm", "plugins/s.wasm");
    server.wait_to_say("Hi[b]");

    ok(server.roll_back("stamp", json!({})));
    server.rename("plugins/s.wasm", "plugins/renamed.wasm");
    wait_for("the new name", || {
        let message = refused(server.delete("plugins/stamp"), 409);
        message.contains("renamed.wasm").then_some(())
    });
    assert_eq!(server.says(), "Hi[a]");

    fs::remove_file(server.path("plugins/renamed.wasm")).unwrap();
    server.wait_to_say("Hi");
    wait_for("its audit entry", || server.audited("folder remove").pop());
    assert_eq!(server.audited("folder add").len(), 2);
}

#[test]
fn a_half_written_or_bad_file_leaves_the_old_version_serving_even_across_a_restart() {
    let mut server = hi().plugin_file("s.wasm", stamp("a")).start();
    let new = stamp("b");
    let (first_half, second_half) = new.split_at(new.len() / 2);
    let mut file = File::create(server.path("plugins/s.wasm")).unwrap();
    file.write_all(first_half).unwrap();
    server.wait_for_problem("cut short");
    assert_eq!(server.says(), "Hi[a]");
    assert_eq!(server.logs("plugin file refused")[0]["file"], "s.wasm");
    assert_contains(&server.run("plugin list"), "s.wasm was refused");

    server.restart();
    assert_eq!(server.says(), "Hi[a]");
    file.write_all(second_half).unwrap();
    server.wait_to_say("Hi[b]");
    server.wait_for_no_problem();

    let trapping = stamp_with("stamp", "trap", json!({ "at_begin": "trap" }));
    server.write("plugins/s.wasm", trapping);
    server.wait_for_problem("in a trial run");
    server.write("plugins/twin.wasm", stamp("c"));
    server.wait_for_problem("are both the plugin `stamp`");
    assert_eq!(server.says(), "Hi[b]");
    fs::remove_file(server.path("plugins/s.wasm")).unwrap();
    server.wait_to_say("Hi[c]");
}

#[test]
fn a_refused_file_serves_once_its_grant_is_given() {
    let server = hi().plugin_file("notes.txt", "").start();
    let keys = json!({ "capabilities": ["key-value"], "config": { "stamp": "[kv]" } });
    let needy = variant("faulty-stamp", "stamp", "formatter", keys);
    server.write("plugins/s.wasm", needy);
    server.wait_for_problem("key-value");
    server.run("plugin grant stamp key-value");
    server.wait_to_say("Hi[kv]");
}

#[test]
fn the_later_of_an_upload_and_a_file_serves() {
    let mut server = hi().plugin_file("s.wasm", stamp("a")).start();
    ok(server.add("", &stamp("b")));
    server.restart();
    assert_eq!(server.says(), "Hi[b]");
    assert_eq!(ok(server.delete("plugins/stamp"))["source"], "folder");
    assert_eq!(server.says(), "Hi[a]");

    ok(server.add("", &stamp("b")));
    server.write("plugins/s.wasm", stamp("c"));
    server.wait_to_say("Hi[c]");
    fs::remove_file(server.path("plugins/s.wasm")).unwrap();
    server.wait_to_say("Hi[b]");
}

#[test]
fn the_folder_itself_may_be_replaced() {
    let setup = hi().plugin_file("s.wasm", stamp("a"));
    let server = setup.file("next/s.wasm", stamp("b")).start();
    server.rename("plugins", "last");
    server.wait_for_problem("cannot read the plugins folder");
    assert_eq!(server.says(), "Hi[a]");
    server.rename("next", "plugins");
    server.wait_to_say("Hi[b]");
    server.write("plugins/s.wasm", stamp("c"));
    server.wait_to_say("Hi[c]");
}

#[cfg(unix)]
#[test]
fn links_may_be_swapped_at_any_level() {
    let server = (hi().plugin_file("notes.txt", ""))
        .file("plugins/..1/s.wasm", stamp("a"))
        .file("plugins/..2/s.wasm", stamp("b"))
        .file("releases/1/s.wasm", stamp("a"))
        .file("releases/2/s.wasm", stamp("b"))
        .start();
    let link = |name: &str, target: &str| {
        std::os::unix::fs::symlink(target, server.path("new-link")).unwrap();
        server.rename("new-link", name);
    };
    // As Kubernetes mounts and updates a ConfigMap.
    link("plugins/..data", "..1");
    link("plugins/s.wasm", "..data/s.wasm");
    server.wait_to_say("Hi[a]");
    link("plugins/..data", "..2");
    server.wait_to_say("Hi[b]");
    server.write("plugins/..2/s.wasm", stamp("c"));
    server.wait_to_say("Hi[c]");

    server.rename("plugins", "last");
    link("plugins", "releases/1");
    server.wait_to_say("Hi[a]");
    link("plugins", "releases/2");
    server.wait_to_say("Hi[b]");

    link("plugins/loop.wasm", "loop.wasm");
    server.wait_for_problem("loop.wasm");
    assert_eq!(server.says(), "Hi[b]");
}
