//! Values that outlast a request, apart for each tenant. The manifest must ask for `key-value`.

use crate::{Error, Result, Value};

pub use crate::bindings::api::sconce::plugin::key_value::{
    compare_and_swap, delete, get, keys, set,
};

/// Every key that starts with `prefix`, in order.
pub fn all_keys(prefix: &str) -> Result<Vec<String>> {
    let mut all: Vec<String> = Vec::new();
    loop {
        match keys(prefix, all.last().map(String::as_str), u32::MAX)? {
            more if more.is_empty() => return Ok(all),
            more => all.extend(more),
        }
    }
}

/// The value of a key that holds JSON; null if it is absent.
pub fn get_json(key: &str) -> Result<Value> {
    parse(get(key)?.as_deref())
}

/// Replaces a key's JSON with what `change` makes of it, and returns that. An absent key is null.
/// If another request changes the key meanwhile, `change` runs again, so that no change is lost.
pub fn update_json(
    key: &str,
    ttl_ms: Option<u64>,
    mut change: impl FnMut(Value) -> Result<Value>,
) -> Result<Value> {
    loop {
        let old = get(key)?;
        let new = change(parse(old.as_deref())?)?;
        let bytes = new.to_string().into_bytes();
        if compare_and_swap(key, old.as_deref(), Some(&bytes), ttl_ms)? {
            return Ok(new);
        }
    }
}

fn parse(bytes: Option<&[u8]>) -> Result<Value> {
    serde_json::from_slice(bytes.unwrap_or(b"null"))
        .map_err(|_| Error::internal("a stored value is not JSON"))
}
