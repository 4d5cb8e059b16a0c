//! Starts servers, builds plugins for them, and talks to them.

mod admin;
mod client;
mod folder;
pub mod mock;
#[path = "../../../host/server/build/plugins.rs"]
mod plugins;
mod server;
#[path = "../../../host/server/build/toolchain.rs"]
mod toolchain;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use client::{Raw, Reply};
pub use folder::{plugin, with_manifest};
pub use server::{Server, Setup};

/// How long a test waits for what should come at once. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The route of the built-in API plugin.
pub const CHAT: &str = "/v1/chat/completions";

/// Writes `role: content<|end|>` for each message, and then `assistant:`.
pub const TEMPLATE: &str =
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}assistant:";

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).unwrap().join(path)
}

/// A greedy chat request of one message, with `fields` laid over it.
pub fn ask(content: &str, fields: Value) -> Value {
    let messages = json!([{ "role": "user", "content": content }]);
    merged(json!({ "messages": messages, "temperature": 0 }), fields)
}

/// One object laid over another.
pub fn merged(mut base: Value, fields: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    base
}

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, look)
}

#[track_caller]
fn wait_within<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Shows the whole text when it lacks the part.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in: {text}");
}
