//! A store in a file, for one server.

use std::path::Path;

use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, Connection};

use crate::{Error, Result, Store};

const READ_CONNECTIONS: u32 = 2;

/// With these a commit survives a power cut, and readers never wait for the writer. The log
/// shrinks again after a large write, such as a plugin's file.
const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                       PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608";

/// Keeps the log's index in memory and not in a file, at the price of locking other processes out.
const EXCLUSIVE: &str = "&vfs=unix-excl";

impl Store {
    /// Opens or creates the file, and brings its schema up to date.
    pub async fn open(path: &Path) -> Result<Self> {
        let store = Self::open_as_it_is(path).await?;
        store.upgrade().await?;
        Ok(store)
    }

    /// Leaves the schema alone, since a server of another release may be using it.
    pub async fn open_as_it_is(path: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let mut url = url(path)?;
        let mut trial = try_out(&url).await;
        let is_exclusive = matches!(trial, Err(Error::Full(_)));
        if is_exclusive {
            url += EXCLUSIVE;
            trial = try_out(&url).await;
        }
        let trial = trial?;
        let store = Self {
            // One connection, so that writers queue in order rather than poll for SQLite's lock.
            writes: pool(1).connect(&url).await?,
            reads: pool(READ_CONNECTIONS).connect_lazy(&url)?,
            link: None,
            is_exclusive,
        };
        trial.close().await?;
        Ok(store)
    }

    /// Puts all that was written to a SQLite store into its main file. A close would too, but says
    /// nothing if the disk is full.
    pub async fn checkpoint(&self) -> Result<()> {
        if !self.is_shared() {
            let checkpoint = sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)");
            checkpoint.execute(&self.writes).await?;
        }
        Ok(())
    }
}

/// A first connection. A pool would try for half a minute, and then hide the cause.
async fn try_out(url: &str) -> Result<AnyConnection> {
    let mut connection = AnyConnection::connect(url).await?;
    if let Err(error) = sqlx::raw_sql(PRAGMAS).execute(&mut connection).await {
        // Now, since the next connection would share its files.
        let _ = connection.close().await;
        return Err(error.into());
    }
    Ok(connection)
}

/// Connections never expire, since watching for that would wake an idle server.
fn pool(connections: u32) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(connections)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .after_connect(|connection, _| {
            Box::pin(async move { sqlx::raw_sql(PRAGMAS).execute(connection).await.map(drop) })
        })
}

/// Every byte is escaped, so that no part of the path reads as a part of the URL.
fn url(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).map_err(|error| Error::Failed(error.to_string()))?;
    let path = path
        .to_str()
        .ok_or_else(|| Error::Failed("its path is not UTF-8; choose another".to_owned()))?;
    let escaped: String = path.bytes().map(|byte| format!("%{byte:02X}")).collect();
    Ok(format!("sqlite:{escaped}?mode=rwc"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn any_folder_name_holds_a_store() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("é 100%41 ?mode=ro#x.db");
        Store::open(&path).await.unwrap().close().await;
        assert!(path.metadata().unwrap().len() > 0);
    }

    #[tokio::test]
    async fn commits_are_synced_to_the_disk() {
        let place = crate::testing::Place::sqlite();
        let store = place.open().await;
        let level = sqlx::query_scalar::<_, i64>("PRAGMA synchronous");
        assert_eq!(level.fetch_one(&store.writes).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_file_that_is_no_database_is_reported_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (path, text) = (
            folder.path().join("store.db"),
            "not a database\n".repeat(99),
        );
        std::fs::write(&path, &text).unwrap();
        let error = Store::open(&path).await.err().unwrap();
        assert!(matches!(error, Error::Damaged(_)), "{error}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}
