//! What came of a request: the response, and the server's own account of it.

use axum::http::HeaderMap;
use serde_json::{Map, Value, json};

use super::outside::Sent;

pub struct Answer {
    pub status: u16,
    pub headers: Value,
    pub text: String,
    /// As `/admin/traces/{id}` gives it. Null if no plugin had the route.
    pub trace: Value,
    pub sent: Sent,
}

impl Answer {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn request_id(&self) -> &str {
        self.headers["x-request-id"].as_str().unwrap_or_default()
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        self.text.parse().unwrap_or_default()
    }

    /// Server-sent events or lines of JSON. `None` for any other body.
    pub fn events(&self) -> Option<Vec<Value>> {
        let kind = self.headers["content-type"].as_str().unwrap_or_default();
        if kind.to_lowercase().starts_with("text/event-stream") {
            return Some(server_sent(&self.text));
        }
        let lines = self.text.lines().filter(|line| !line.trim().is_empty());
        let lines = lines.map(|line| Some(json!({ "data": structured(line)? })));
        let lines: Vec<_> = lines.collect::<Option<_>>()?;
        let says_so = ["ndjson", "jsonl"].iter().any(|name| kind.contains(name));
        (says_so || lines.len() > 1).then_some(lines)
    }

    /// The generations that reached a model.
    pub fn generations(&self) -> impl Iterator<Item = &Value> {
        let all = self.trace["generations"].as_array().into_iter().flatten();
        all.filter(|one| one["output_tokens"].as_u64() > Some(0))
    }

    /// The tokens drawn for it.
    pub fn tokens(&self) -> u64 {
        (self
            .generations()
            .filter_map(|one| one["output_tokens"].as_u64()))
        .sum()
    }

    /// The instances of a plugin.
    pub fn runs<'a>(&'a self, plugin: &'a str) -> impl Iterator<Item = &'a Value> {
        self.all_runs().filter(move |run| run["name"] == plugin)
    }

    /// Whether a plugin trapped, passed a limit or made a server error of its own.
    pub fn has_failed(&self, plugin: &str) -> bool {
        self.runs(plugin).any(|run| run["failed"] == true)
    }

    /// As [`Answer::has_failed`], or there was a server error that nothing else explains.
    pub fn blames(&self, plugin: &str) -> bool {
        let is_stopped = |run: &Value| run["guards"].as_array().is_some_and(|all| !all.is_empty());
        if self.sent.unanswered.is_some() {
            return (self.runs(plugin)).any(|run| run["failed"] == true && is_stopped(run));
        }
        let has_any_failed = self.all_runs().any(|run| run["failed"] == true);
        self.has_failed(plugin) || (self.status >= 500 && !has_any_failed)
    }

    fn all_runs(&self) -> impl Iterator<Item = &Value> {
        self.trace["plugins"].as_array().into_iter().flatten()
    }
}

/// Names are in lower case, and the values of one name are joined with commas.
pub fn header_object(headers: &HeaderMap) -> Value {
    let joined = |name: &axum::http::HeaderName| {
        let values = headers.get_all(name).iter();
        let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()));
        (name.to_string(), Vec::from_iter(values).join(", ").into())
    };
    Value::Object(headers.keys().map(joined).collect::<Map<_, _>>())
}

/// A token such as `12` is text, though it is JSON too.
fn structured(text: &str) -> Option<Value> {
    let value = text.parse::<Value>().ok()?;
    (value.is_object() || value.is_array()).then_some(value)
}

/// As a browser reads them, so one that is not ended by an empty line is lost.
fn server_sent(text: &str) -> Vec<Value> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut name, mut data) = (Vec::new(), None, Vec::new());
    for line in text.lines() {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = Some(value),
            "data" => data.push(value),
            _ if !line.is_empty() => {}
            _ if data.is_empty() => name = None,
            _ => {
                let data = std::mem::take(&mut data).join("\n");
                let data = structured(&data).unwrap_or(data.into());
                events.push(json!({ "event": name.take(), "data": data }));
            }
        }
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_read_as_a_browser_reads_them() {
        let text = ": ping\n\ndata:  a\r\ndata:b\r\n\r\nevent: lost\n\nid: 1\nevent: x\n\
                    data: {\"a\": 1}\n\ndata: 12\n\ndata\n\ndata: cut short\n";
        let expected = json!([
            { "event": null, "data": " a\nb" },
            { "event": "x", "data": { "a": 1 } },
            { "event": null, "data": "12" },
            { "event": null, "data": "" },
        ]);
        assert_eq!(json!(server_sent(text)), expected);
    }
}
