//! Plugins that misbehave before they serve: in the compiler, or as they start.

use serde_json::json;
use tempfile::TempDir;

use super::Neighbours;
use super::crafted::{
    EMPTY_LOOP, GROW_TABLE, LOOP, RECURSE, sampler_that_starts_with, slow_way_back,
};
use crate::harness::{Setup, ask, assert_contains, plugin, with_manifest};

#[track_caller]
fn assert_refused(pair: &Neighbours, file: &[u8], guard: &str, cause: &str) {
    let upload = || (pair.server).upload(&pair.key, "POST", "/tenant/plugins", file);
    let refused = pair.guarded(guard, upload);
    assert!((400..500).contains(&refused.status), "{}", refused.body);
    assert_contains(&refused.body, cause);
    assert_eq!(
        pair.server.chat_as(&pair.key, &ask("hi", json!({}))).status,
        200
    );
}

fn slow_to_compile() -> Vec<u8> {
    sampler_that_starts_with(&EMPTY_LOOP.repeat(200), 20_000)
}

#[test]
fn a_plugin_that_runs_away_as_it_starts_is_refused() {
    let pair = Neighbours::start(&["--plugin-cpu=1s", "--tenant-cpu=100"], &[]);
    for (start, guard, cause) in [
        (LOOP, "cpu", "CPU limit of 1s"),
        (&slow_way_back()[..], "cpu", "CPU limit of 1s"),
        (GROW_TABLE, "memory", "65536 elements"),
        (RECURSE, "stack", "call stack exhausted"),
    ] {
        assert_refused(&pair, &sampler_that_starts_with(start, 1), guard, cause);
    }
    for kind in ["template", "sampler", "formatter"] {
        let config = json!({ "fault": "trap", kind: { "fault": "trap" } });
        let manifest = json!({ "name": "a", "version": "1", "kind": kind, "config": config });
        let file = with_manifest(&plugin(&format!("faulty-{kind}")), &manifest);
        assert_refused(&pair, &file, "trap", "unreachable");
    }
}

#[test]
fn a_slow_compile_is_stopped() {
    let pair = Neighbours::start(&["--compile-time=1s"], &[]);
    assert_refused(&pair, &slow_to_compile(), "compile", "time limit");
}

#[cfg(target_os = "linux")]
#[test]
fn a_greedy_compile_is_stopped() {
    let pair = Neighbours::start(&["--compile-memory=64MiB"], &[]);
    let file = sampler_that_starts_with(&[], 500_000);
    assert_refused(&pair, &file, "compile", "memory limit of 67108864 bytes");
}

#[cfg(target_os = "linux")]
#[test]
fn tenants_compile_one_at_a_time_at_the_lowest_priority_with_no_secrets() {
    use std::fs;

    let setup = Setup::hello().env("A_SECRET", "hush");
    let server = setup.args(&["--compile-time=1s"]).start();
    let file = slow_to_compile();
    // The priority and the environment of each child that has begun its work.
    let children = || -> Vec<(String, String)> {
        let describe = |process: fs::DirEntry| {
            let stat = fs::read_to_string(process.path().join("stat")).ok()?;
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            let (parent, nice, threads) = (fields[1], fields[16], fields[17]);
            (parent == server.pid().to_string() && threads != "1").then_some(())?;
            let environment = fs::read_to_string(process.path().join("environ")).ok()?;
            Some((nice.to_owned(), environment))
        };
        let processes = fs::read_dir("/proc").unwrap().flatten();
        processes.filter_map(describe).collect()
    };
    let mut most_at_once = 0;
    std::thread::scope(|scope| {
        let uploads = ["a", "b"].map(|name| {
            let (server, file) = (&server, &file);
            let key = server.tenant(name, json!({ "may_upload": true }));
            scope.spawn(move || server.upload(&key, "POST", "/tenant/plugins", file))
        });
        while !uploads.iter().all(|upload| upload.is_finished()) {
            let children = children();
            most_at_once = most_at_once.max(children.len());
            for (nice, environment) in children {
                assert_eq!((nice.as_str(), environment.contains("hush")), ("19", false));
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    assert_eq!(most_at_once, 1);
}

#[test]
fn a_cached_start_runs_no_compiler() {
    let cache = TempDir::new().unwrap();
    let compiles = || {
        let setup = Setup::hello()
            .only_built_ins(&["standard"])
            .env("SCONCE_CACHE_DIR", cache.path());
        let server = setup.env("SCONCE_LOG", "sconce_sandbox=debug").start();
        server.logs("compiling").len()
    };
    assert!(compiles() > 0);
    assert_eq!(compiles(), 0);
}
