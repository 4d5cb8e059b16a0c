//! What a server keeps across restarts, and what the replicas of a fleet share.
//!
//! A [`Store`] is an embedded SQLite database or a PostgreSQL one, and each module adds the methods
//! for one kind of record. A method that writes returns only when its change is on the disk. Both
//! databases run the same statements, apart from those for connections, locks and the clock.

mod audit;
mod changes;
mod copy;
mod error;
mod jobs;
mod keys;
mod live;
mod migrations;
mod postgres;
mod replicas;
mod sqlite;
mod store;
mod tenants;
#[cfg(test)]
mod testing;
mod upcoming;
mod usage;
mod values;

pub use audit::AuditEntry;
pub use changes::{Change, Changed};
pub use error::{Error, Result};
pub use jobs::{Claimed, Ending, JobCount, JobRecord, JobState, LEASE, Submission};
pub use keys::{KEY_PREFIX, KeyDigest, KeyRecord, digest};
pub use live::LiveWrite;
pub use postgres::Database;
pub use replicas::{Beat, Heard};
pub use store::{Store, now, random_hex};
pub use tenants::{DEFAULT_TENANT, TenantRecord};
pub use upcoming::UpcomingFile;
pub use usage::{Counts, UsageBatch, UsageFilter, UsageKey};
pub use values::{Expected, ValueSpace, ValueWrite, Written};
