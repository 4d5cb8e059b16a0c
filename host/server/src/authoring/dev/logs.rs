//! Shows a plugin's log lines as they come.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{Destination, emit};
use crate::cli::{Client, printable};

const WAIT_SECONDS: u8 = 5;

/// A server has no log of a plugin that it has not seen yet, and may itself be restarting.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Prints the lines that are logged from now on, for as long as the process runs.
pub fn follow(destination: &Destination, name: &str) {
    let (destination, name) = (destination.clone(), name.to_owned());
    let mut client = destination.connection.connect();
    let fetch = {
        let tenant = destination.tenant.clone();
        move |client: &Client, after: u64, wait: u8| -> Result<Value> {
            let call = client.get(&["plugins", &name, "logs"]);
            let call = call.query("after", Some(after)).query("wait", Some(wait));
            call.query("tenant", tenant.as_ref()).send()
        }
    };
    let old = client
        .as_ref()
        .ok()
        .and_then(|client| fetch(client, 0, 0).ok());
    let mut after = old.and_then(|page| page["last"].as_u64()).unwrap_or(0);
    thread::spawn(move || {
        loop {
            let page = client
                .as_ref()
                .ok()
                .map(|client| fetch(client, after, WAIT_SECONDS));
            let Some(Ok(page)) = page else {
                thread::sleep(RETRY_PAUSE);
                client = destination.connection.connect();
                continue;
            };
            if let Some(missed @ 1..) = page["missed"].as_u64() {
                super::say(format!("({missed} lines of its log were missed)"));
            }
            for line in page["lines"].as_array().into_iter().flatten() {
                emit(destination.prints_json, "log", line, &text(line));
            }
            after = page["last"].as_u64().unwrap_or(after);
        }
    });
}

/// A panic or a traceback keeps its lines, indented so that none can pass for one of ours.
fn text(line: &Value) -> String {
    let [level, request, text, place] =
        ["level", "request_id", "text", "place"].map(|key| line[key].as_str().unwrap_or_default());
    let places = place.lines().map(|function| format!("in {function}"));
    let lines = text.lines().map(str::to_owned).chain(places);
    let lines = Vec::from_iter(lines.map(|line| printable(&line)));
    let head = printable(&format!("{level:5} {request}"));
    format!("{head}  {}", lines.join("\n      "))
}
