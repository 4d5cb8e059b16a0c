//! Swapping a plugin under load.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::{ok, stamp};
use crate::harness::{Server, Setup, ask, wait_for};

const CLIENTS: usize = 32;
const SWAPS: usize = 200;
const TOKENS: usize = 12;

/// Stops the clients, also when the swaps fail.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Streams two choices, each through an instance of its own, and returns their one stamp.
fn stream(server: &Server) -> String {
    let fields = json!({ "stream": true, "n": 2, "max_tokens": TOKENS });
    let reply = server.chat(&ask("hi", fields));
    assert!(reply.body.ends_with("data: [DONE]\n\n"), "{}", reply.body);
    let text = reply.deltas("content").concat();
    assert_eq!(text.matches("la").count(), 2 * TOKENS, "{text}");
    let mut stamps = BTreeSet::from_iter(text.split("la").filter(|piece| !piece.is_empty()));
    assert_eq!(stamps.len(), 1, "one request had two versions: {text}");
    stamps.pop_first().unwrap().to_owned()
}

#[test]
fn two_hundred_swaps_under_32_streams_fail_none_and_mix_none() {
    // Slow enough that the streams leave a small machine time for the swaps.
    let script = json!({ "step_ms": 40, "replies": [{ "tokens": ["la"], "repeat": true }] });
    let server = Setup::script(script).args(&["--no-prompt-lookup"]).start();
    let files = ["a", "b", "c"].map(stamp);
    files.iter().for_each(|file| drop(ok(server.add("", file))));
    let (swaps, stop) = (AtomicUsize::new(0), AtomicBool::new(false));

    let client = || {
        let mut served = Vec::new();
        while !stop.load(SeqCst) {
            let before = swaps.load(SeqCst);
            served.push((stream(&server), swaps.load(SeqCst) > before));
        }
        served
    };
    let served: Vec<_> = std::thread::scope(|scope| {
        let stopper = StopOnDrop(&stop);
        let clients = Vec::from_iter((0..CLIENTS).map(|_| scope.spawn(client)));
        wait_for("the clients", || {
            (server.stat("running") >= 32).then_some(())
        });
        let mut serving = 2;
        for swap in 0..SWAPS {
            // Uploads go forward through the files, and each fourth swap is a rollback.
            let before = serving;
            let plugin = if swap % 4 == 3 {
                serving = (before + 2) % 3;
                ok(server.roll_back("stamp", json!({})))
            } else {
                serving = (before + 1) % 3;
                ok(server.add("", &files[serving]))
            };
            assert_eq!(plugin["version"], ["a", "b", "c"][serving]);
            swaps.fetch_add(1, SeqCst);
        }
        drop(stopper);
        let done = clients.into_iter();
        done.flat_map(|client| client.join().unwrap()).collect()
    });

    let stamps = BTreeSet::from_iter(served.iter().map(|(stamp, _)| stamp.as_str()));
    assert_eq!(stamps, BTreeSet::from(["[a]", "[b]", "[c]"]));
    let across_a_swap = served.iter().filter(|(_, across)| *across).count();
    assert!(across_a_swap >= CLIENTS, "{across_a_swap}");
}
