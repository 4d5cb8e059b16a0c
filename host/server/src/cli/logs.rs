//! `sconce plugin logs`.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Client;
use super::table::{printable, printable_json};

/// How long each request of `--follow` waits for a line.
const WAIT_SECONDS: u8 = 2;

/// The arguments of `sconce plugin logs`.
#[derive(clap::Args)]
pub struct LogsArgs {
    /// The plugin
    name: String,

    /// Go on printing new lines. With --json, each is one line of JSON
    #[arg(long, short)]
    follow: bool,
}

/// Runs the command. `tenant` owns the plugin, if it is not the operator's.
pub fn run(args: &LogsArgs, client: &Client, tenant: Option<&str>) -> Result<()> {
    let mut page = fetch(client, &args.name, tenant, 0, 0)?;
    if !args.follow {
        return client.show(&page, |page| match lines(page) {
            [] => format!("{} has logged nothing lately.", printable(&args.name)),
            lines => Vec::from_iter(lines.iter().map(line_text)).join("\n"),
        });
    }
    loop {
        for line in lines(&page) {
            let text = match client.prints_json() {
                true => printable_json(&line.to_string()),
                false => line_text(line),
            };
            match writeln!(std::io::stdout(), "{text}") {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                written => written.context("cannot write to stdout")?,
            }
        }
        let after = page["last"].as_u64().unwrap_or(0);
        page = fetch(client, &args.name, tenant, after, WAIT_SECONDS)?;
        if let Some(missed @ 1..) = page["missed"].as_u64() {
            let _ = writeln!(std::io::stderr(), "({missed} lines came too fast to show)");
        }
    }
}

/// The page of a plugin's log that comes after a line's number.
pub fn fetch(
    client: &Client,
    name: &str,
    tenant: Option<&str>,
    after: u64,
    wait_seconds: u8,
) -> Result<Value> {
    let call = client
        .get(&["plugins", name, "logs"])
        .query("tenant", tenant);
    let call = call.query("after", Some(after));
    call.query("wait", Some(wait_seconds)).send()
}

/// A line of a log, safe for a terminal.
pub fn line_text(line: &Value) -> String {
    let [at, id] =
        ["at", "request_id"].map(|key| printable(line[key].as_str().unwrap_or_default()));
    format!("{at} {id} {}", message_text(line))
}

/// Its level, source, text and place. Further lines are marked, so none can pass for an entry.
pub(super) fn message_text(line: &Value) -> String {
    let field = |key: &str| line[key].as_str().unwrap_or_default();
    let source = match field("source") {
        "log" => String::new(),
        source => format!("{source}: "),
    };
    let first = format!(
        "{:5} {source}{}",
        field("level").to_uppercase(),
        field("text")
    );
    let all = first.lines().chain(field("place").lines());
    Vec::from_iter(all.map(printable)).join("\n    | ")
}

fn lines(page: &Value) -> &[Value] {
    page["lines"].as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plugins_text_stays_text() {
        let line = json!({
            "at": "noon", "request_id": "req_1", "level": "error", "source": "stderr",
            "text": "\u{1b}[2Jone\rtwo\r\nnoon req_2 INFO forged", "place": "0: ask\u{202e}",
        });
        assert_eq!(
            line_text(&line),
            "noon req_1 ERROR stderr: \\u{1b}[2Jone\\rtwo\n    | noon req_2 INFO forged\n    | 0: ask\\u{202e}"
        );
    }
}
