//! Settings, logs, the clock and entropy. `std` has none of these in WebAssembly.

use crate::bindings::api::sconce::plugin::context as host;
use crate::{Fields, Result, Turn, Value, json};

pub use host::{Level, log, now_ms, random, request_id, tenant};

/// Reads this plugin's settings. A bad one is the operator's to fix, so an error becomes a 500.
pub fn config<T>(read: impl FnOnce(&Fields) -> Result<T>) -> Result<T> {
    json::object(&host::config())
        .and_then(|config| read(&Fields::new(&config)))
        .map_err(|error| crate::Error::internal(format!("bad plugin setting: {}", error.message)))
}

/// The setting `keep_alive_ms`, for a stream. With none it is 0, which is never.
pub fn keep_alive_ms() -> Result<u32> {
    Ok(config(|config| config.integer("keep_alive_ms", 0..=u32::MAX))?.unwrap_or(0))
}

/// The options for a generation: those that a client `asked` for, less the nulls, over all of this
/// plugin's settings but its `own`. So an operator can give any option a default.
pub fn over_config(asked: Value, own: &[&str]) -> Result<Value> {
    let mut options = config(|config| Ok(config.except(own)))?;
    if let Value::Object(asked) = asked {
        options.extend(asked.into_iter().filter(|(_, value)| !value.is_null()));
    }
    Ok(options.into())
}

/// Has `read` take this plugin's settings and then the turn's options, so that a setting is the
/// default for the option of the same name.
pub fn config_then_options(turn: &Turn, mut read: impl FnMut(&Fields) -> Result<()>) -> Result<()> {
    config(&mut read)?;
    read(&Fields::new(&json::object(&turn.options())?))
}

/// `prefix` and 128 random bits in hexadecimal.
pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{:016x}{:016x}", random(), random())
}
