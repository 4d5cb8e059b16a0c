//! The steps by which the schema came to be. A step never changes once it is released.

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use crate::{Error, Result, Store};

/// In order; the first is schema 1.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_schema.sql"),
    include_str!("../migrations/0002_upcoming_files.sql"),
];

impl Store {
    /// Applies the steps that the store lacks, each in a transaction. PostgreSQL's advisory lock
    /// keeps other replicas waiting meanwhile.
    pub async fn upgrade(&self) -> Result<()> {
        let applied = migrator(MIGRATIONS, env!("CARGO_PKG_VERSION"));
        let mut db = self.writes.acquire().await?;
        let Err(error) = applied.run_direct(None, &mut *db, false).await else {
            drop(db);
            return self.ensure_default_tenant().await;
        };
        // It still holds that lock.
        let _ = db.close().await;
        Err(match error {
            MigrateError::VersionMissing(schema) => {
                let (_, release) = self.schema().await?;
                Error::Newer { release, schema }
            }
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            error => Error::Damaged(error.to_string()),
        })
    }

    /// The number of its last step, and the release that applied that.
    pub async fn schema(&self) -> Result<(i64, String)> {
        let last =
            "SELECT version, description FROM _sqlx_migrations ORDER BY version DESC LIMIT 1";
        let last = sqlx::query_as(last).fetch_one(&self.reads).await;
        last.map_err(|error| match error.into() {
            Error::Failed(cause) => {
                Error::Unfit(format!("it holds no store of Sconce's ({cause})"))
            }
            error => error,
        })
    }

    /// Refuses a store whose tables are not exactly those that this release knows.
    pub(crate) async fn check_schema(&self) -> Result<()> {
        match self.schema().await? {
            (schema, _) if schema == MIGRATIONS.len() as i64 => Ok(()),
            (schema, release) => Err(Error::Unfit(format!(
                "the store has schema {schema}, of Sconce {release}; use that release for this"
            ))),
        }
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
    use crate::testing::{Place, on_each_database};

    on_each_database!(a_store_from_a_newer_release_is_refused_by_name);

    async fn a_store_from_a_newer_release_is_refused_by_name(place: Place) {
        let store = place.open().await;
        let steps = [MIGRATIONS, &["CREATE TABLE later (id TEXT)"]].concat();
        migrator(&steps, "9.1.0").run(&store.writes).await.unwrap();
        assert!(store.check_schema().await.is_err());
        store.close().await;

        let error = place.try_to_open().await.err().unwrap();
        let expected = format!("upgraded by Sconce 9.1.0 to schema {}", steps.len());
        assert!(error.to_string().contains(&expected), "{error}");
    }

    #[tokio::test]
    async fn replicas_that_start_at_once_make_one_schema() {
        let Some(place) = Place::postgres().await else {
            return;
        };
        for store in futures::future::join_all((0..4).map(|_| place.open())).await {
            assert_eq!(store.tenants().await.unwrap().len(), 1);
        }
    }
}
