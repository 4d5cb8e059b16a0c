//! What was changed while a server ran, and the plugins' files that go with it.

use sqlx::AnyConnection;

use crate::changes::commit_change;
use crate::{Changed, Error, Result, Store, values};

/// A new value for one record.
#[derive(Debug, Default)]
pub struct LiveWrite {
    /// The server chooses it.
    pub id: String,
    /// The id of the tenant whose own plugin it is, or empty for the operator's records.
    pub owner: String,
    /// The owner's revision that it was made from. If that is not the latest, it is
    /// [`Error::Stale`].
    pub based_on: Option<i64>,
    /// The tenant with whom the record is removed.
    pub tenant_id: Option<String>,
    /// JSON that only the server reads. `None` removes the record and its files.
    pub value: Option<String>,
    /// The digests of the files that the record still needs. Its others are removed.
    pub digests: Vec<String>,
    /// A file to add, after its digest.
    pub file: Option<(String, Vec<u8>)>,
    /// A plugin of that tenant, or of the operator, whose key-value data and jobs go in the same step.
    pub drops_values_of: Option<String>,
}

impl Store {
    /// The id and the value of every record.
    pub async fn live_records(&self) -> Result<Vec<(String, String)>> {
        self.in_time(async move {
            let query = sqlx::query_as("SELECT id, value FROM live_records");
            Ok(query.fetch_all(&self.reads).await?)
        })
        .await
    }

    /// One of a record's files.
    pub async fn plugin_file(&self, record_id: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        self.in_time(async move {
            let query = "SELECT bytes FROM plugin_files WHERE record_id = $1 AND digest = $2";
            let query = sqlx::query_scalar(query).bind(record_id).bind(digest);
            Ok(query.fetch_optional(&self.reads).await?)
        })
        .await
    }

    /// The id and the value of each of one owner's records.
    pub async fn live_records_of(&self, owner: &str) -> Result<Vec<(String, String)>> {
        self.in_time(async move {
            let query = sqlx::query_as("SELECT id, value FROM live_records WHERE owner = $1");
            Ok(query.bind(owner).fetch_all(&self.reads).await?)
        })
        .await
    }

    /// The number of the last change to an owner's records, or zero.
    pub async fn live_revision(&self, owner: &str) -> Result<i64> {
        self.in_time(async move { revision(&mut *self.reads.acquire().await?, owner).await })
            .await
    }

    /// Every owner's revision that is not zero.
    pub async fn live_revisions(&self) -> Result<Vec<(String, i64)>> {
        self.in_time(async move {
            let query = sqlx::query_as("SELECT id, number FROM changes WHERE kind = 'live'");
            Ok(query.fetch_all(&self.reads).await?)
        })
        .await
    }

    /// Writes a record and its files, or nothing. Returns its owner's new revision.
    pub async fn write_live(&self, write: LiveWrite) -> Result<i64> {
        self.in_time(async move {
            let mut db = self.begin_change().await?;
            let owner = write.owner.clone();
            let exists = sqlx::query("SELECT 1 FROM tenants WHERE id = $1").bind(&owner);
            if !owner.is_empty() && exists.fetch_optional(&mut *db).await?.is_none() {
                return Err(Error::Gone);
            }
            let latest = revision(&mut db, &owner).await?;
            if write.based_on.is_some_and(|known| known != latest) {
                return Err(Error::Stale);
            }
            apply(&mut db, write).await?;
            commit_change(db, Changed::Live, &owner).await
        })
        .await
    }
}

async fn revision(db: &mut AnyConnection, owner: &str) -> Result<i64> {
    let query = sqlx::query_scalar("SELECT number FROM changes WHERE kind = 'live' AND id = $1");
    Ok(query.bind(owner).fetch_optional(db).await?.unwrap_or(0))
}

async fn apply(db: &mut AnyConnection, write: LiveWrite) -> Result<()> {
    let id = write.id.as_str();
    if let Some(plugin) = &write.drops_values_of {
        values::delete_all(db, write.tenant_id.as_deref(), plugin).await?;
    }
    let Some(value) = write.value else {
        let query = sqlx::query("DELETE FROM live_records WHERE id = $1");
        query.bind(id).execute(db).await?;
        return Ok(());
    };
    sqlx::query(
        "INSERT INTO live_records (id, owner, tenant_id, value) VALUES ($1, $2, $3, $4)
         ON CONFLICT (id) DO UPDATE SET tenant_id = $3, value = $4",
    )
    .bind(id)
    .bind(write.owner)
    .bind(write.tenant_id)
    .bind(value)
    .execute(&mut *db)
    .await?;

    let query = sqlx::query_scalar("SELECT digest FROM plugin_files WHERE record_id = $1");
    let mut unneeded: Vec<String> = query.bind(id).fetch_all(&mut *db).await?;
    unneeded.retain(|kept| !write.digests.contains(kept));
    for digest in unneeded {
        sqlx::query("DELETE FROM plugin_files WHERE record_id = $1 AND digest = $2")
            .bind(id)
            .bind(digest)
            .execute(&mut *db)
            .await?;
    }
    if let Some((digest, bytes)) = write.file {
        sqlx::query(
            "INSERT INTO plugin_files (record_id, digest, bytes) VALUES ($1, $2, $3)
             ON CONFLICT (record_id, digest) DO UPDATE SET bytes = $3",
        )
        .bind(id)
        .bind(digest)
        .bind(bytes)
        .execute(db)
        .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Place, on_each_database};

    /// A record that needs `digests`, and brings the file of the last one.
    fn write(id: &str, tenant_id: Option<&str>, digests: &[&str]) -> LiveWrite {
        LiveWrite {
            id: id.to_owned(),
            tenant_id: tenant_id.map(str::to_owned),
            value: Some(digests.concat()),
            digests: digests.iter().map(|&digest| digest.to_owned()).collect(),
            file: digests.last().map(|&last| (last.to_owned(), last.into())),
            ..LiveWrite::default()
        }
    }

    on_each_database!(
        a_record_keeps_only_the_files_that_it_needs,
        of_writes_from_one_revision_only_one_is_made_for_each_owner,
        records_and_files_go_with_their_tenant
    );

    async fn a_record_keeps_only_the_files_that_it_needs(place: Place) {
        let store = place.open().await;
        store.write_live(write("q", None, &["a"])).await.unwrap();
        for digests in [&["a"][..], &["a", "b"], &["b", "c"]] {
            store.write_live(write("p", None, digests)).await.unwrap();
        }
        assert_eq!(store.plugin_file("p", "a").await.unwrap(), None);
        assert_eq!(store.plugin_file("p", "b").await.unwrap().unwrap(), b"b");

        let removal = LiveWrite {
            value: None,
            ..write("p", None, &[])
        };
        store.write_live(removal).await.unwrap();
        assert_eq!(store.plugin_file("p", "c").await.unwrap(), None);
        assert_eq!(store.plugin_file("q", "a").await.unwrap().unwrap(), b"a");
        let records = store.live_records().await.unwrap();
        assert_eq!(records, [("q".to_owned(), "a".to_owned())]);
    }

    async fn of_writes_from_one_revision_only_one_is_made_for_each_owner(place: Place) {
        let store = place.open().await;
        let from_zero = |(id, owner): (&str, &str)| {
            store.write_live(LiveWrite {
                owner: owner.to_owned(),
                based_on: Some(0),
                ..write(id, None, &["a"])
            })
        };
        let writes = [("p", ""), ("q", ""), ("r", ""), ("s", "default")].map(from_zero);
        let outcomes = futures::future::join_all(writes).await;
        let stale = outcomes
            .iter()
            .filter(|end| matches!(end, Err(Error::Stale)));
        assert_eq!(stale.count(), 2, "{outcomes:?}");
        for owner in ["", "default"] {
            assert_eq!(store.live_records_of(owner).await.unwrap().len(), 1);
        }
        let revision = store.live_revision("default").await.unwrap();
        assert_eq!(outcomes[3].as_ref().ok(), Some(&revision));
    }

    async fn records_and_files_go_with_their_tenant(place: Place) {
        let store = place.open().await;
        let tenant = store.add_tenant("a", json!({})).await.unwrap();
        let owned = || write("p", Some(&tenant.id), &["a"]);
        store.write_live(owned()).await.unwrap();
        store.remove_tenant(&tenant.id).await.unwrap();
        assert!(matches!(store.write_live(owned()).await, Err(Error::Gone)));
        assert_eq!(store.live_records().await.unwrap(), []);
        assert_eq!(store.plugin_file("p", "a").await.unwrap(), None);
    }
}
