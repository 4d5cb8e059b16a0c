//! The steps by which the schema came to be. A step never changes once it is released.

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use crate::{Error, Result, Store};

/// In order; the first is schema 1.
const MIGRATIONS: &[&str] = &[
    // Tenants, keys, usage, the audit log and key-value data.
    include_str!("../migrations/0001_tenants.sql"),
    // Live changes and plugins' files.
    include_str!("../migrations/0002_live.sql"),
    // Durable jobs.
    include_str!("../migrations/0003_jobs.sql"),
];

/// Applies the steps that the store lacks, each in a transaction.
pub(crate) async fn run(store: &Store) -> Result<()> {
    let applied = migrator(MIGRATIONS, env!("CARGO_PKG_VERSION"));
    match applied.run(&store.writes).await {
        Ok(()) => Ok(()),
        Err(MigrateError::VersionMissing(schema)) => {
            let newest = "SELECT description FROM _sqlx_migrations ORDER BY version DESC LIMIT 1";
            let release = sqlx::query_scalar(newest).fetch_one(&store.writes).await?;
            Err(Error::Newer { release, schema })
        }
        Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
            Err(error.into())
        }
        Err(error) => Err(Error::Damaged(error.to_string())),
    }
}

/// A step's description is the release that applied it, so that an older one can name it.
fn migrator(steps: &[&'static str], release: &'static str) -> Migrator {
    let migration = |(version, &sql): (i64, &&'static str)| {
        let kind = MigrationType::Simple;
        Migration::new(version, release.into(), kind, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(steps).map(migration).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[tokio::test]
    async fn a_store_from_a_newer_release_is_refused_by_name() {
        let (store, folder) = testing::store().await;
        let steps = [MIGRATIONS, &["CREATE TABLE later (id TEXT)"]].concat();
        migrator(&steps, "9.1.0").run(&store.writes).await.unwrap();
        store.close().await;

        let error = Store::open(&testing::path(&folder)).await.err().unwrap();
        let expected = format!("upgraded by Sconce 9.1.0 to schema {}", steps.len());
        assert!(error.to_string().contains(&expected), "{error}");
    }
}
