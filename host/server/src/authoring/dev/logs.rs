//! Shows a plugin's log lines as they come.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{Destination, emit, say};
use crate::cli::Client;
use crate::cli::logs::{fetch, line_text};

const WAIT_SECONDS: u8 = 2;

/// A server has no log of a plugin that it has not seen yet, and may itself be restarting.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Prints the lines that are logged from now on, for as long as the process runs.
pub fn follow(destination: &Destination, name: &str) {
    let (destination, name) = (destination.clone(), name.to_owned());
    let tenant = destination.tenant.clone();
    let page = move |client: &Result<Client>, after: u64, wait: u8| -> Option<Value> {
        fetch(client.as_ref().ok()?, &name, tenant.as_deref(), after, wait).ok()
    };
    let mut client = destination.connection.connect();
    let old = page(&client, 0, 0).and_then(|page| page["last"].as_u64());
    let mut after = old.unwrap_or(0);
    thread::spawn(move || {
        loop {
            let Some(page) = page(&client, after, WAIT_SECONDS) else {
                thread::sleep(RETRY_PAUSE);
                client = destination.connection.connect();
                continue;
            };
            if let Some(missed @ 1..) = page["missed"].as_u64() {
                say(format!("({missed} lines came too fast to show)"));
            }
            for line in page["lines"].as_array().into_iter().flatten() {
                emit(destination.prints_json, "log", line, &line_text(line));
            }
            after = page["last"].as_u64().unwrap_or(after);
        }
    });
}
