//! Keeping responses in storage.
//!
//! Each record holds its whole conversation, so it outlives the responses before it.

use sconce_sdk::context::{self, Level};
use sconce_sdk::{Error, Result, Value, json, serde_json};

use crate::pieces::{self, RESPONSES};

/// So that one response does not push out all the others.
const MAX_RECORD_BYTES: usize = 8 << 20;

/// Why a response may be missing.
pub const HINT: &str = ": it may have been made with `store` false, been deleted, or expired";

/// Three lines of JSON: the response, its output items without scores, and its input items.
pub struct Record(String);

impl Record {
    pub fn response(&self) -> &str {
        self.line(0)
    }

    pub fn output(&self) -> Result<Vec<Value>> {
        self.items(1)
    }

    pub fn input(&self) -> Result<Vec<Value>> {
        self.items(2)
    }

    fn line(&self, number: usize) -> &str {
        self.0.split('\n').nth(number).unwrap_or_default()
    }

    fn items(&self, line: usize) -> Result<Vec<Value>> {
        let mut held = json::from_client(self.line(line).as_bytes(), "the stored conversation")?;
        match held.remove("items") {
            Some(Value::Array(items)) => Ok(items),
            _ => Err(Error::internal("a stored response is damaged")),
        }
    }
}

/// 0 is not to store at all.
pub fn lifetime_ms() -> Result<u64> {
    let seconds = context::config(|config| config.integer("store_seconds", 0..=u32::MAX))?;
    Ok(u64::from(seconds.unwrap_or(0)) * 1000)
}

/// Whether it could be stored. The log has the cause if not.
pub fn save(key: &str, response: &str, output: &[Value], input: &[Value]) -> bool {
    let line = |items| serde_json::to_string(items).expect("JSON values always serialize");
    let record = format!(
        "{response}\n{{\"items\":{}}}\n{{\"items\":{}}}",
        line(output),
        line(input)
    );
    let folder = format!("{RESPONSES}{key}/");
    let saved = write(&folder, record.as_bytes()).inspect_err(|error| {
        context::log(
            Level::Warn,
            &format!("a response was not stored: {}", error.message),
        );
        // Pieces that cannot be removed now will expire.
        let _ = pieces::remove(&folder);
    });
    saved.is_ok()
}

fn write(folder: &str, record: &[u8]) -> Result<()> {
    if record.len() > MAX_RECORD_BYTES {
        return Err(Error::invalid(format!(
            "with its input, it has over {MAX_RECORD_BYTES} bytes"
        )));
    }
    pieces::write(folder, record, lifetime_ms()?)
}

/// The record of a response's id.
pub fn load(id: &str) -> Result<Option<Record>> {
    let bytes = folder(id).map_or(Ok(None), |folder| pieces::read(&folder))?;
    Ok(bytes
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .map(Record))
}

/// False if there was no such response.
pub fn delete(id: &str) -> Result<bool> {
    folder(id).map_or(Ok(false), |folder| pieces::remove(&folder))
}

fn folder(id: &str) -> Option<String> {
    pieces::key_in(id, "resp_").map(|key| format!("{RESPONSES}{key}/"))
}
