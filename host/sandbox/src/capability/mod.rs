//! What a plugin may do beyond its world, if its manifest asks and an operator grants it.

mod address;
pub(crate) mod files;
mod grant;
pub(crate) mod jobs;
pub(crate) mod key_value;
pub(crate) mod outbound;
pub(crate) mod storage;

pub(crate) use address::is_private_literal;
pub use grant::{Capability, Grant};
pub(crate) use grant::{Grants, origin, parse_origin};

use crate::Error;

/// The plugin reached for something that it was not granted.
fn denied(message: impl Into<String>) -> Error {
    Error::new(403, "capability_denied", message)
}

/// The plugin passed one of a capability's limits.
fn over_limit(message: impl Into<String>) -> Error {
    Error::new(400, "capability_limit", message)
}
