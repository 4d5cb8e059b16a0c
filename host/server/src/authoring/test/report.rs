//! The results, for a terminal and as JSON.

use std::io::Write;

use sconce_sandbox::Manifest;
use serde::Serialize;
use serde_json::{Value, json};

use super::answer::Answer;
use super::request::Request;
use crate::cli::printable;

/// How much of a request or a value, and of the log, is shown.
const SHOWN_CHARS: usize = 1000;
const SHOWN_LINES: usize = 20;

/// Why a case or a check failed.
pub struct Failure {
    pub message: String,
    evidence: Box<Evidence>,
}

#[derive(Default, Serialize)]
struct Evidence {
    request: Option<String>,
    expected: Option<Value>,
    status: Option<u16>,
    found: Option<Value>,
    /// As `/admin/plugins/{name}/logs` has them.
    log: Vec<Value>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            evidence: Box::default(),
        }
    }

    pub fn of(mut self, request: &Request) -> Self {
        self.evidence.request = Some(request.to_string());
        self
    }

    pub fn expected(mut self, value: impl Into<Value>) -> Self {
        self.evidence.expected = Some(value.into());
        self
    }

    pub fn found(mut self, value: impl Into<Value>) -> Self {
        self.evidence.found = Some(value.into());
        self
    }

    /// What was found is this status and body.
    pub fn answered(mut self, answer: &Answer) -> Self {
        self.evidence.status = Some(answer.status);
        // A long reply before an error would crowd it out.
        let (text, error) = (
            shortened(&answer.text),
            answer.json().get_mut("error").map(Value::take),
        );
        if let Some(error) = error.filter(|error| !error.is_null() && text != answer.text) {
            return self.found(json!({ "error": error }));
        }
        self.found(text.parse().unwrap_or_else(|_| Value::from(text)))
    }

    pub fn with_log(mut self, mut lines: Vec<Value>) -> Self {
        self.evidence.log = lines.split_off(lines.len().saturating_sub(SHOWN_LINES));
        self
    }

    /// A model that did not load has its cause in the log of a trial run.
    pub fn or_log(self, lines: impl FnOnce() -> Vec<Value>) -> Self {
        match self.evidence.request {
            Some(_) => self,
            None => self.with_log(lines()),
        }
    }

    fn text(&self) -> String {
        let Evidence {
            request,
            expected,
            status,
            found,
            log,
        } = &*self.evidence;
        let (expected, found) = shown(expected.as_ref(), found.as_ref());
        let status = status.map_or(String::new(), |status| format!("{status} "));
        let found = found.map(|found| status + &found);
        let mut text = format!("\n      {}", printable(&self.message));
        let mut add = |label: &str, line: &str| text += &format!("\n      {label:9} {line}");
        for (label, value) in [
            ("request", request),
            ("expected", &expected),
            ("found", &found),
        ] {
            value.iter().for_each(|value| add(label, &printable(value)));
        }
        for entry in log {
            let field = |key: &str| entry[key].as_str().unwrap_or_default();
            let whole = format!("{}: {}\n{}", field("level"), field("text"), field("place"));
            for (index, line) in whole.trim_end().lines().enumerate() {
                let label = if index == 0 { "log" } else { "" };
                add(label, &printable(&shortened(line)));
            }
        }
        text
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}

/// How a check ended, if it did not fail.
pub enum Verdict {
    /// With what was tried.
    Passed(String),
    /// With why there was nothing to try.
    Skipped(String),
}

pub struct Report {
    plugin: Value,
    results: Vec<Value>,
    /// Whether each result is printed as it comes.
    is_live: bool,
}

impl Report {
    pub fn new(manifest: &Manifest, is_live: bool) -> Self {
        Self {
            plugin: json!({ "name": manifest.name, "version": manifest.version, "kind": manifest.kind }),
            results: Vec::new(),
            is_live,
        }
    }

    pub fn case(&mut self, name: &str, file: Option<&str>, outcome: Result<(), Failure>) {
        let title = file.map_or(name.to_owned(), |file| format!("{file}: {name}"));
        let result = json!({ "type": "case", "name": name, "file": file });
        self.add(result, &title, outcome.map(|()| None));
    }

    pub fn check(&mut self, name: &str, outcome: Result<Verdict, Failure>) {
        let result = json!({ "type": "check", "name": name, "file": null });
        self.add(result, &format!("check {name}"), outcome.map(Some));
    }

    fn add(&mut self, mut result: Value, title: &str, outcome: Result<Option<Verdict>, Failure>) {
        let (outcome, label, message, more) = match outcome {
            Ok(None) => ("passed", "ok", None, String::new()),
            Ok(Some(Verdict::Passed(note))) => ("passed", "ok", Some(note.clone()), note_of(&note)),
            Ok(Some(Verdict::Skipped(why))) => {
                ("skipped", "skip", Some(why.clone()), note_of(&why))
            }
            Err(failure) => {
                result["failure"] = json!(failure.evidence);
                (
                    "failed",
                    "FAIL",
                    Some(failure.message.clone()),
                    failure.text(),
                )
            }
        };
        (result["outcome"], result["message"]) = (outcome.into(), message.into());
        self.results.push(result);
        if self.is_live {
            // A reader that has left still gets the exit status.
            let _ = writeln!(std::io::stdout(), "{label:5} {}{more}", printable(title));
        }
    }

    fn count(&self, outcome: &str) -> usize {
        let results = self.results.iter();
        results.filter(|one| one["outcome"] == outcome).count()
    }

    /// If all was skipped, nothing is known.
    pub fn has_passed(&self) -> bool {
        self.count("failed") == 0 && self.count("passed") > 0
    }

    pub fn summary(&self) -> String {
        let counts =
            ["passed", "failed", "skipped"].map(|one| format!("{} {one}", self.count(one)));
        let has_cases = self.results.iter().any(|one| one["type"] == "case");
        let note = if has_cases { "" } else { "; no cases ran" };
        format!("\n{}{note}", counts.join(", "))
    }

    pub fn to_json(&self) -> Value {
        json!({
            "plugin": self.plugin,
            "passed": self.count("passed"),
            "failed": self.count("failed"),
            "skipped": self.count("skipped"),
            "results": self.results,
        })
    }
}

fn note_of(note: &str) -> String {
    format!(": {}", printable(note))
}

/// Two long values are shown from just before where they differ.
fn shown(expected: Option<&Value>, found: Option<&Value>) -> (Option<String>, Option<String>) {
    let [expected, found] = [expected, found].map(|value| value.map(Value::to_string));
    let [left, right] = [&expected, &found].map(|text| text.as_deref().unwrap_or_default().chars());
    let alike = left.zip(right).take_while(|(left, right)| left == right);
    let show = |text: String| match alike.clone().count() {
        count if count < SHOWN_CHARS / 2 => shortened(&text),
        count => format!(
            "…{}",
            shortened(&String::from_iter(text.chars().skip(count - 40)))
        ),
    };
    (expected.clone().map(show), found.clone().map(show))
}

/// Leaves out the end of a long text.
pub fn shortened(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}… ({} bytes)", &text[..end], text.len()),
        None => text.to_owned(),
    }
}
