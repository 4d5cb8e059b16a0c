//! `sconce trace`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::logs::message_text;
use super::table::{printable, text};
use super::{Connection, Table};

const LIST_COLUMNS: [&str; 7] = ["at", "id", "tenant", "route", "model", "status", "ms"];
const RUN_COLUMNS: [&str; 8] = [
    "name",
    "kind",
    "generation",
    "start_ms",
    "ms",
    "cpu_ms",
    "failed",
    "guards",
];

/// A plugin may outlive its response by a moment.
const WAIT_SECONDS: u8 = 2;

/// The arguments of `sconce trace`.
#[derive(clap::Args)]
pub struct TraceArgs {
    /// The x-request-id of a request that was sent with `x-sconce-trace: 1`. Left out, the newest
    /// traces are listed
    id: Option<String>,

    /// List only this tenant's traces
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    tenant: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

/// Runs the command.
pub fn run(args: TraceArgs) -> Result<()> {
    let client = args.connection.connect()?;
    let Some(id) = args.id else {
        ensure!(
            !client.is_tenant(),
            "give a request's x-request-id; only the operator can list traces"
        );
        let list = client
            .get(&["traces"])
            .query("tenant", args.tenant)
            .send()?;
        return client.show(&list, |list| Table::of(&list["traces"], &LIST_COLUMNS));
    };
    let call = client.get(&["traces", id.trim()]);
    client.show(&call.query("wait", Some(WAIT_SECONDS)).send()?, report)
}

fn report(trace: &Value) -> String {
    let keys = ["id", "at", "tenant", "route", "plugin", "status", "ms"];
    let mut head = Value::from_iter(keys.map(|key| (key, trace[key].clone())));
    if !trace["error"].is_null() {
        head["error"] = error(&trace["error"]).into();
    }
    if trace["done"] == false {
        head["running"] = "the request has not ended, so more will come".into();
    }
    if trace["truncated"] == true {
        head["truncated"] = "some of it did not fit".into();
    }
    let mut report = Table::fields(&head).to_string();
    for (index, each) in items(&trace["generations"]).enumerate() {
        let (kind, model) = (text(&each["kind"]), text(&each["model"]));
        report += &format!(
            "\nGeneration {index}: {kind}, {model}\n{}",
            generation(each)
        );
    }
    report += &format!("\n{}", Table::of(&trace["plugins"], &RUN_COLUMNS));
    for line in items(&trace["logs"]) {
        let (at, plugin) = (&line["at_ms"], text(&line["plugin"]));
        report += &format!("\n{at} ms {plugin} {}", message_text(line));
    }
    report
}

/// Each part has a label, with its lines beside it.
fn generation(generation: &Value) -> String {
    let each =
        |key: &str, line: fn(&Value) -> String| Vec::from_iter(items(&generation[key]).map(line));
    let one = |value: &Value, line: fn(&Value) -> String| {
        Vec::from_iter(Some(value).filter(|value| !value.is_null()).map(line))
    };
    let conversation = &generation["conversation"];
    let variables = Some(&conversation["variables"]).filter(|value| **value != json!({}));
    let parts = [
        (
            "messages",
            items(&conversation["messages"]).map(message).collect(),
        ),
        ("tools", items(&conversation["tools"]).map(quoted).collect()),
        ("variables", one(variables.unwrap_or(&Value::Null), quoted)),
        ("options", one(&generation["options"], quoted)),
        ("template", one(&generation["template"], text)),
        ("segments", each("segments", piece)),
        ("prompt", one(&generation["prompt"], tokens)),
        ("plan", each("plan", step)),
        ("tokens", one(&generation["tokens"], tokens)),
        ("raw", one(&generation["raw"], quoted)),
        ("output", each("output", piece)),
        ("finish", one(&generation["finish"], text)),
        ("error", one(&generation["error"], error)),
        (
            "counts",
            vec![figures(
                generation,
                ["prompt", "cached", "output"],
                "tokens",
            )],
        ),
        (
            "times",
            vec![figures(generation, ["queue", "prefill", "decode"], "ms")],
        ),
        ("withheld", each("withheld", text)),
    ];
    let mut report = String::new();
    for (mut label, lines) in parts {
        for line in lines.iter().filter(|line| !line.is_empty()) {
            report += &format!("  {:10}{line}\n", std::mem::take(&mut label));
        }
    }
    report
}

/// Such as `queue 0.1 ms, prefill 2 ms`.
fn figures(generation: &Value, names: [&str; 3], unit: &str) -> String {
    let figure = |name: &&str| {
        let number = generation[format!("{name}_{unit}")].as_f64()?;
        Some(format!("{name} {number} {unit}"))
    };
    Vec::from_iter(names.iter().filter_map(figure)).join(", ")
}

fn message(message: &Value) -> String {
    let mut words = vec![text(&message["role"]) + ":"];
    words.extend(items(&message["parts"]).map(piece));
    if message["extra"] != json!({}) {
        words.push(quoted(&message["extra"]));
    }
    words.join(" ")
}

/// Its type, and then its values.
fn piece(piece: &Value) -> String {
    let fields = piece.as_object().into_iter().flatten();
    let word = |(key, value): (&String, &Value)| match key.as_str() {
        "type" => text(value),
        _ => quoted(value),
    };
    Vec::from_iter(fields.map(word)).join(" ")
}

/// A marker has no quotes, which sets it apart from text that spells one.
fn tokens(tokens: &Value) -> String {
    let token = |token: &Value| match token["marker"] == true {
        true => format!("{}:{}", token["id"], text(&token["text"])),
        false => format!("{}:{}", token["id"], quoted(&token["text"])),
    };
    Vec::from_iter(items(tokens).map(token)).join(" ")
}

fn step(step: &Value) -> String {
    let mut words = vec![text(&step["plugin"]) + ":", text(&step["stage"])];
    words.extend(step.get("key").map(quoted));
    match &step["value"] {
        _ if step["withheld"] == true => words.push("(withheld)".to_owned()),
        Value::Null => {}
        value => words.push(quoted(value)),
    }
    words.join(" ")
}

fn error(error: &Value) -> String {
    let (code, message) = (text(&error["code"]), text(&error["message"]));
    format!("{} {code}: {message}", error["status"])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// As JSON, so that white space shows.
fn quoted(value: &Value) -> String {
    printable(&value.to_string())
}
