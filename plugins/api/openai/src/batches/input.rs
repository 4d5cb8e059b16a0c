//! A batch's file, line by line: checking it when the batch is made, and running it later.

use std::borrow::Cow;
use std::collections::HashSet;

use sconce_sdk::{Error, Fields, Result, Value, json};

use crate::ENDPOINTS;

/// OpenAI's own limit.
const MAX_LINES: usize = 50_000;

/// As JSON. It is part of its job's id, which is all that is left of a job that never ran.
const MAX_CUSTOM_ID_BYTES: usize = 400;

/// Begins the input of a job that only reports a bad line. No JSON begins so.
const BAD_LINE: &[u8] = b"!";

/// The code of a bad line's error.
pub const INVALID_LINE: &str = "invalid_line";

/// A line that is not blank.
#[derive(Debug, PartialEq)]
pub struct Line {
    /// Counted from 1, as an editor does.
    pub number: usize,
    /// Null if it has none that is sound.
    pub custom_id: Value,
    pub request: Result<Vec<u8>>,
}

impl Line {
    /// What [`run`] takes.
    pub fn into_input(self) -> Vec<u8> {
        let report = |error: Error| [BAD_LINE, error.message.as_bytes()].concat();
        self.request.unwrap_or_else(report)
    }
}

pub fn read(file: &[u8], endpoint: &str) -> Result<Vec<Line>> {
    // Any other file is left as bytes, so that a broken character costs only its own line.
    let file = match json::from_utf16(file) {
        Some(text) => Cow::Owned(text.into_bytes()),
        None => Cow::Borrowed(file),
    };
    let end = if file.contains(&b'\n') { b'\n' } else { b'\r' };
    let (mut lines, mut seen) = (Vec::new(), HashSet::new());
    for (text, number) in file.split(|&byte| byte == end).zip(1..) {
        let text = text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(text)
            .trim_ascii();
        if text.is_empty() {
            continue;
        }
        if lines.len() == MAX_LINES {
            let complaint = format!("names a file of over {MAX_LINES} requests; split it");
            return Err(Error::invalid_param("input_file_id", &complaint));
        }
        let mut custom_id = Value::Null;
        let checked = check(text, endpoint, &mut seen, &mut custom_id);
        let placed = |mut error: Error| {
            error.message = format!("line {number}: {}", error.message);
            error
        };
        lines.push(Line {
            number,
            custom_id,
            request: checked.map(|()| text.to_vec()).map_err(placed),
        });
    }
    if lines.is_empty() {
        return Err(Error::invalid_param(
            "input_file_id",
            "names a file with no requests",
        ));
    }
    Ok(lines)
}

fn check(text: &[u8], endpoint: &str, seen: &mut HashSet<String>, id: &mut Value) -> Result<()> {
    let line = json::from_client(text, "it")?;
    let line = Fields::new(&line);
    let custom_id = line.require("custom_id", Fields::string)?;
    if json!(custom_id).to_string().len() > MAX_CUSTOM_ID_BYTES {
        return Err(line.error("custom_id", &format!("is over {MAX_CUSTOM_ID_BYTES} bytes")));
    }
    *id = custom_id.into();
    if !seen.insert(custom_id.to_owned()) {
        return Err(line.error("custom_id", "is that of an earlier line"));
    }
    if !line
        .require("method", Fields::string)?
        .eq_ignore_ascii_case("POST")
    {
        return Err(line.error("method", "must be \"POST\""));
    }
    if line.require("url", Fields::string)? != endpoint {
        return Err(line.error("url", &format!("must be the batch's endpoint, {endpoint}")));
    }
    line.require("body", Fields::object).map(drop)
}

/// The JSON that a line's endpoint answers with.
pub fn run(input: &[u8]) -> Result<String> {
    if let Some(message) = input.strip_prefix(BAD_LINE) {
        return Err(Error::new(
            400,
            INVALID_LINE,
            String::from_utf8_lossy(message),
        ));
    }
    let line = json::from_client(input, "the line")?;
    let line = Fields::new(&line);
    let route = format!("POST {}", line.require("url", Fields::string)?);
    let endpoint = ENDPOINTS.iter().find(|endpoint| endpoint.0 == route);
    let (_, answer, _) = endpoint.ok_or_else(|| line.error("url", "is no longer served"))?;
    answer(&line.require("body", Fields::object)?)
}
