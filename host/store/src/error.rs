//! Why the store could not do something.

/// SQLite's primary result codes.
const SQLITE_IOERR: i32 = 10;
const SQLITE_CORRUPT: i32 = 11;
const SQLITE_FULL: i32 = 13;
const SQLITE_NOTADB: i32 = 26;

/// The result of a store's method.
pub type Result<T> = std::result::Result<T, Error>;

/// Each message is whole. A write that fails has changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk is full, over a quota, or failing.
    #[error(
        "the store cannot be written, because its disk is full or failing ({0}); free some space \
         on the disk that holds the data folder, and try again"
    )]
    Full(String),

    /// The file is not what the store wrote.
    #[error("the store is damaged ({0}); restore the data folder from a backup")]
    Damaged(String),

    /// A later release has changed the schema.
    #[error(
        "the store was upgraded by Sconce {release} to schema {schema}, which this release ({}) \
         does not know; run {release} or later, or use another data folder",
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

    /// Anything else that the database reports.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(fault) = error.as_database_error() else {
            return Self::Failed(error.to_string());
        };
        if fault.is_unique_violation() {
            return Self::Duplicate;
        }
        let message = fault.message().to_owned();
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
