//! Runs a case.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::answer::Answer;
use super::case::{Case, Step};
use super::matching::compare;
use super::report::Failure;
use super::request::{Body, Request};
use super::stage::Stage;

const RETRY_TIME: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// What earlier steps kept, by the `${name}` that stands for it.
type Kept = Vec<(String, Value)>;

pub fn run(stage: &mut Stage, case: &Case) -> Result<(), Failure> {
    let begun = stage.log_mark()?;
    let mut outcome = || {
        stage.begin(&case.setup)?;
        let mut kept = Kept::new();
        for (step, number) in case.steps.iter().zip(1..) {
            run_step(stage, step, &mut kept).map_err(|mut failure| {
                if case.steps.len() > 1 {
                    failure.message = format!("in step {number}, {}", failure.message);
                }
                failure
            })?;
        }
        Ok(())
    };
    outcome().map_err(|failure: Failure| failure.with_log(stage.log(begun, None)))
}

fn run_step(stage: &Stage, step: &Step, kept: &mut Kept) -> Result<(), Failure> {
    let (request, expect) = (filled(&step.request, kept), fill(&step.expect, kept));
    let (began, mark) = (Instant::now(), stage.log_mark()?);
    let mut sent = Vec::new();
    let (answer, found) = loop {
        let mut answer = stage.send(&request)?;
        sent.append(&mut answer.sent.requests);
        let mut found = seen(&request, &answer);
        found["sent"] = sent.clone().into();
        if expect.get("log").is_some() {
            let lines = stage.log(mark, None);
            let lines = lines.iter().filter_map(|line| line["text"].as_str());
            found["log"] = Vec::from_iter(lines).join("\n").into();
        }
        let has_failed = answer.has_failed(stage.name()) && !step.may_fail;
        match judge(&expect, &found, &answer, has_failed) {
            Ok(()) => break (answer, found),
            Err(_) if step.retry && !has_failed && began.elapsed() < RETRY_TIME => {
                std::thread::sleep(RETRY_PAUSE);
            }
            Err(failure) => return Err(failure.of(&request)),
        }
    };
    for (name, pointer) in &step.keep {
        let source = match (request.is_chat(), answer.events()) {
            (true, _) => &found,
            (false, Some(_)) => &found["events"],
            (false, None) => &found["json"],
        };
        let value = source.pointer(pointer).ok_or_else(|| {
            Failure::new(format!("the answer has no {pointer} to keep")).found(source.clone())
        })?;
        kept.insert(0, (format!("${{{name}}}"), value.clone()));
    }
    Ok(())
}

/// An object with the keys of `expect`.
fn seen(request: &Request, answer: &Answer) -> Value {
    match answer.json() {
        chat if request.is_chat() && chat.is_object() => chat,
        json => json!({
            "status": answer.status,
            "headers": answer.headers,
            "json": json,
            "text": answer.text,
            "events": answer.events(),
        }),
    }
}

fn judge(expect: &Value, found: &Value, answer: &Answer, has_failed: bool) -> Result<(), Failure> {
    if let Some(request) = &answer.sent.unanswered {
        let message = format!("the plugin sent {request}, which `http` has no answer for");
        return Err(Failure::new(message));
    }
    if has_failed {
        return Err(Failure::new("the plugin failed").answered(answer));
    }
    if !answer.is_ok() && expect["status"].is_null() && expect["error"].is_null() {
        return Err(Failure::new("it expects no error, and there was one").answered(answer));
    }
    // A wrong status explains all else.
    if expect["status"].is_number() && compare(&expect["status"], &found["status"]).is_some() {
        let failure = Failure::new("`status` does not match").answered(answer);
        return Err(failure.expected(expect["status"].clone()));
    }
    // Or else `$not` would be content with a body of the wrong form.
    let is_missing = |key: &&str| !expect[key].is_null() && found[key].is_null();
    if let Some(key) = ["json", "events"].into_iter().find(is_missing) {
        return Err(Failure::new(format!("the body is not `{key}`")).answered(answer));
    }
    match compare(expect, found) {
        None => Ok(()),
        Some(mismatch) => {
            let message = format!("`{}` does not match", mismatch.at.trim_start_matches('.'));
            let failure = Failure::new(message).expected(mismatch.expected.clone());
            Err(failure.found(mismatch.found.clone()))
        }
    }
}

fn filled(request: &Request, kept: &Kept) -> Request {
    let mut request = request.clone();
    for text in request.headers.values_mut().chain([&mut request.path]) {
        *text = fill_text(text, kept);
    }
    request.body = match request.body {
        Body::Json(json) => Body::Json(fill(&json, kept)),
        Body::Bytes(text) => Body::Bytes(fill_text(&String::from_utf8_lossy(&text), kept).into()),
    };
    request
}

/// A string that is one `${name}` alone becomes the kept value, of whatever type.
fn fill(value: &Value, kept: &Kept) -> Value {
    match value {
        Value::String(text) => match kept.iter().find(|(name, _)| name == text) {
            Some((_, value)) => value.clone(),
            None => fill_text(text, kept).into(),
        },
        Value::Array(items) => items.iter().map(|item| fill(item, kept)).collect(),
        Value::Object(entries) => (entries.iter())
            .map(|(key, value)| (key.clone(), fill(value, kept)))
            .collect(),
        other => other.clone(),
    }
}

fn fill_text(text: &str, kept: &Kept) -> String {
    let fill = |text: String, (name, value): &(String, Value)| match value {
        Value::String(value) => text.replace(name, value),
        value => text.replace(name, &value.to_string()),
    };
    kept.iter().fold(text.to_owned(), fill)
}
