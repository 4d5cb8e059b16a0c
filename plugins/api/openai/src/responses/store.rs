//! Keeping responses in key-value storage, which the host keeps apart for each tenant.
//!
//! Each record holds its whole conversation, so it outlives the responses before it. It is cut into
//! values under `responses/KEY/NUMBER`, the last of which is not full. Keys sort by age.

use sconce_sdk::context::{self, Level};
use sconce_sdk::{Error, Result, Value, json, key_value, serde_json};

const PREFIX: &str = "responses/";

/// The host's limit on a value.
const PIECE_BYTES: usize = 1 << 20;

/// Half of what a tenant may store by default.
const MAX_RECORD_BYTES: usize = 8 << 20;

/// The most values that go at once to make room.
const MAX_EVICTED: u32 = 64;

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

/// The time, and then 128 random bits.
pub fn new_key(now_ms: u64) -> String {
    context::random_id(&format!("{now_ms:012x}"))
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
    let folder = format!("{PREFIX}{key}/");
    let saved = write(&folder, record.as_bytes()).inspect_err(|error| {
        context::log(
            Level::Warn,
            &format!("a response was not stored: {}", error.message),
        );
        // Pieces that cannot be removed now will expire.
        let _ = remove(&folder);
    });
    saved.is_ok()
}

fn write(folder: &str, record: &[u8]) -> Result<()> {
    if record.len() > MAX_RECORD_BYTES {
        return Err(Error::invalid(format!(
            "with its input, it has over {MAX_RECORD_BYTES} bytes"
        )));
    }
    let (lifetime, mut evicted) = (lifetime_ms()?, 1);
    for number in 0..=record.len() / PIECE_BYTES {
        let piece = &record[number * PIECE_BYTES..record.len().min((number + 1) * PIECE_BYTES)];
        while let Err(error) = key_value::set(&format!("{folder}{number}"), piece, Some(lifetime)) {
            if error.code != "capability_limit" || !evict(evicted, folder)? {
                return Err(error);
            }
            evicted = MAX_EVICTED.min(evicted * 2);
        }
    }
    Ok(())
}

/// Removes about `count` of the oldest values, but none in `spared`. False if there were none.
fn evict(count: u32, spared: &str) -> Result<bool> {
    let own_pieces = (MAX_RECORD_BYTES / PIECE_BYTES) as u32 + 1;
    let mut oldest = key_value::keys(PREFIX, None, count + own_pieces)?;
    oldest.retain(|key| !key.starts_with(spared));
    oldest
        .iter()
        .take(count as usize)
        .try_for_each(|key| key_value::delete(key))?;
    Ok(!oldest.is_empty())
}

/// The record of a response's id. One that has lost a piece is gone.
pub fn load(id: &str) -> Result<Option<Record>> {
    let Some(folder) = folder(id) else {
        return Ok(None);
    };
    let mut record = Vec::new();
    while let Some(piece) = key_value::get(&format!("{folder}{}", record.len() / PIECE_BYTES))? {
        record.extend(&piece);
        if piece.len() < PIECE_BYTES {
            return Ok(String::from_utf8(record).ok().map(Record));
        }
    }
    Ok(None)
}

/// False if there was no such response.
pub fn delete(id: &str) -> Result<bool> {
    folder(id).map_or(Ok(false), |folder| remove(&folder))
}

fn remove(folder: &str) -> Result<bool> {
    let pieces = key_value::keys(folder, None, u32::MAX)?;
    pieces.iter().try_for_each(|key| key_value::delete(key))?;
    Ok(!pieces.is_empty())
}

/// `None` for an id that this plugin cannot have made.
fn folder(id: &str) -> Option<String> {
    let key = id.strip_prefix("resp_")?;
    let is_sound = key.len() <= 64 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_sound.then(|| format!("{PREFIX}{key}/"))
}
