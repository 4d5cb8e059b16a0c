//! What a server keeps across restarts.
//!
//! A [`Store`] is an embedded SQLite database, and each module adds the methods for one kind of
//! record. A method that writes returns only when its change is on the disk. Apart from opening
//! the file, every statement is one that PostgreSQL runs too.

mod audit;
mod error;
mod jobs;
mod keys;
mod live;
mod migrations;
mod store;
mod tenants;
#[cfg(test)]
mod testing;
mod usage;
mod values;

pub use audit::AuditEntry;
pub use error::{Error, Result};
pub use jobs::{Claimed, Ending, JobCount, JobRecord, JobState, Submission};
pub use keys::{KEY_PREFIX, KeyDigest, KeyRecord, digest};
pub use live::LiveWrite;
pub use store::{Store, now, random_hex};
pub use tenants::{DEFAULT_TENANT, TenantRecord};
pub use usage::{Counts, UsageFilter, UsageKey};
pub use values::{Expected, ValueSpace, ValueWrite, Written};
