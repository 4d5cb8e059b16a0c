//! Bytes of any length in key-value storage, which the host keeps apart for each tenant.
//!
//! They are cut into values under `FOLDER/NUMBER`, the last of which is not full. When the storage
//! is full, the oldest stored responses make room.

use sconce_sdk::{Result, context, key_value};

/// Where stored responses are.
pub const RESPONSES: &str = "responses/";

/// The host's limit on a value.
const PIECE_BYTES: usize = 1 << 20;

/// The most values that go at once to make room.
const MAX_EVICTED: u32 = 64;

/// The time, so that keys sort by age, and then 128 random bits.
pub fn new_key(now_ms: u64) -> String {
    context::random_id(&format!("{now_ms:012x}"))
}

/// The key in an id. `None` for one that this plugin cannot have made.
pub fn key_in<'a>(id: &'a str, prefix: &str) -> Option<&'a str> {
    let is_sound = |key: &&str| key.len() <= 64 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    id.strip_prefix(prefix).filter(is_sound)
}

pub fn write(folder: &str, bytes: &[u8], ttl_ms: u64) -> Result<()> {
    (0..=bytes.len() / PIECE_BYTES).try_for_each(|number| {
        let piece = &bytes[number * PIECE_BYTES..bytes.len().min((number + 1) * PIECE_BYTES)];
        let key = format!("{folder}{number}");
        making_room(folder, || key_value::set(&key, piece, Some(ttl_ms)))
    })
}

/// Sets one value, which must be no larger than a piece.
pub fn set(key: &str, value: &[u8], ttl_ms: u64) -> Result<()> {
    making_room(key, || key_value::set(key, value, Some(ttl_ms)))
}

/// Tries a write until it fits. Nothing whose key starts with `spared` goes for it.
pub fn making_room<T>(spared: &str, write: impl Fn() -> Result<T>) -> Result<T> {
    let mut count = 1;
    loop {
        match write() {
            Err(error) if error.code == "capability_limit" && evict(count, spared)? => {
                count = MAX_EVICTED.min(count * 2);
            }
            written => return written,
        }
    }
}

/// Removes about `count` of the oldest values. False if there were none.
fn evict(count: u32, spared: &str) -> Result<bool> {
    let mut oldest = key_value::keys(RESPONSES, None, count + MAX_EVICTED)?;
    oldest.retain(|key| !key.starts_with(spared));
    oldest.truncate(count as usize);
    oldest.iter().try_for_each(|key| key_value::delete(key))?;
    Ok(!oldest.is_empty())
}

/// `None` if any piece is gone.
pub fn read(folder: &str) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while let Some(piece) = key_value::get(&format!("{folder}{}", bytes.len() / PIECE_BYTES))? {
        bytes.extend(&piece);
        if piece.len() < PIECE_BYTES {
            return Ok(Some(bytes));
        }
    }
    Ok(None)
}

/// False if there was nothing.
pub fn remove(folder: &str) -> Result<bool> {
    let pieces = key_value::all_keys(folder)?;
    pieces.iter().try_for_each(|key| key_value::delete(key))?;
    Ok(!pieces.is_empty())
}
