//! Why the store could not do something.

use sqlx::postgres::PgDatabaseError;

/// SQLite's primary result codes.
const SQLITE_IOERR: i32 = 10;
const SQLITE_CORRUPT: i32 = 11;
const SQLITE_FULL: i32 = 13;
const SQLITE_NOTADB: i32 = 26;

/// The result of a store's method.
pub type Result<T> = std::result::Result<T, Error>;

/// Each message is whole. A write that fails has changed nothing, unless the database became
/// unreachable while it committed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk is full, over a quota, or failing.
    #[error(
        "the store cannot be written, because its disk is full or failing ({0}); free some space \
         on that disk, and try again"
    )]
    Full(String),

    /// The file is not what the store wrote.
    #[error("the store is damaged ({0}); restore it from a backup")]
    Damaged(String),

    /// A later release has changed the schema.
    #[error(
        "the store was upgraded by Sconce {release} to schema {schema}, which this release ({}) \
         does not know; run {release} or later, or use another store",
        env!("CARGO_PKG_VERSION")
    )]
    Newer {
        /// The release that last changed the schema.
        release: String,
        /// The first migration that this release lacks.
        schema: i64,
    },

    /// A record with the same unique name exists.
    #[error("the store already has a record of that name")]
    Duplicate,

    /// The tenant that a write is for has been removed.
    #[error("the tenant has just been removed")]
    Gone,

    /// Another replica has changed what a write was based on.
    #[error("another replica has just changed this; try again")]
    Stale,

    /// PostgreSQL is stopped, cut off or too slow.
    #[error("the database cannot be reached ({0}); try again when it is back")]
    Unreachable(String),

    /// What was asked for cannot be done with this URL or this store.
    #[error("{0}")]
    Unfit(String),

    /// Anything else that the database reports.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(fault) = error.as_database_error() else {
            return match error {
                sqlx::Error::Io(cause) => Self::Unreachable(cause.to_string()),
                sqlx::Error::PoolTimedOut => Self::Unreachable("no connection is free".to_owned()),
                _ => Self::Failed(error.to_string()),
            };
        };
        if fault.is_unique_violation() {
            return Self::Duplicate;
        }
        if fault.is_foreign_key_violation() {
            return Self::Gone;
        }
        let message = fault.message().to_owned();
        if let Some(fault) = fault.try_downcast_ref::<PgDatabaseError>() {
            return match fault.code() {
                "53100" => Self::Full(message),
                "XX001" | "XX002" => Self::Damaged(message),
                // Too many clients, or a standby.
                "53300" | "25006" => Self::Unreachable(message),
                // A broken connection, or a server that is starting or stopping.
                code if code.starts_with("08") || code.starts_with("57P") => {
                    Self::Unreachable(message)
                }
                _ => Self::Failed(message),
            };
        }
        let code = fault.code().and_then(|code| code.parse::<i32>().ok());
        match code.map(|extended| extended & 0xff) {
            // A quota or a limit on file size shows as an I/O error.
            Some(SQLITE_FULL | SQLITE_IOERR) => Self::Full(message),
            Some(SQLITE_CORRUPT | SQLITE_NOTADB) => Self::Damaged(message),
            _ => Self::Failed(message),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a record's JSON cannot be read: {error}"))
    }
}
