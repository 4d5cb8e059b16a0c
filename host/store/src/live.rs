//! What was changed while a server ran, and the plugins' files that go with it.

use crate::{Result, Store, values};

/// A new value for one record.
#[derive(Debug, Default)]
pub struct LiveWrite {
    /// The server chooses it.
    pub id: String,
    /// The tenant with whom the record is removed.
    pub tenant_id: Option<String>,
    /// JSON that only the server reads. `None` removes the record and its files.
    pub value: Option<String>,
    /// The digests of the files that the record still needs. Its others are removed.
    pub digests: Vec<String>,
    /// A file to add, after its digest.
    pub file: Option<(String, Vec<u8>)>,
    /// A plugin of that tenant, or of the operator, whose key-value data goes in the same step.
    pub drops_values_of: Option<String>,
}

impl Store {
    /// The id and the value of every record.
    pub async fn live_records(&self) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as("SELECT id, value FROM live_records");
        Ok(query.fetch_all(&self.reads).await?)
    }

    /// One of a record's files.
    pub async fn plugin_file(&self, record_id: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        let query = "SELECT bytes FROM plugin_files WHERE record_id = $1 AND digest = $2";
        let query = sqlx::query_scalar(query).bind(record_id).bind(digest);
        Ok(query.fetch_optional(&self.reads).await?)
    }

    /// Writes a record and its files, or nothing.
    pub async fn write_live(&self, write: LiveWrite) -> Result<()> {
        let id = write.id.as_str();
        let mut transaction = self.writes.begin().await?;
        if let Some(plugin) = &write.drops_values_of {
            values::delete_all(&mut transaction, write.tenant_id.as_deref(), plugin).await?;
        }
        let Some(value) = write.value else {
            let query = sqlx::query("DELETE FROM live_records WHERE id = $1");
            query.bind(id).execute(&mut *transaction).await?;
            return Ok(transaction.commit().await?);
        };
        sqlx::query(
            "INSERT INTO live_records (id, tenant_id, value) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET tenant_id = $2, value = $3",
        )
        .bind(id)
        .bind(write.tenant_id)
        .bind(value)
        .execute(&mut *transaction)
        .await?;

        let query = sqlx::query_scalar("SELECT digest FROM plugin_files WHERE record_id = $1");
        let kept: Vec<String> = query.bind(id).fetch_all(&mut *transaction).await?;
        for digest in kept.iter().filter(|kept| !write.digests.contains(kept)) {
            sqlx::query("DELETE FROM plugin_files WHERE record_id = $1 AND digest = $2")
                .bind(id)
                .bind(digest)
                .execute(&mut *transaction)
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
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    /// A record that needs `digests`, and brings the file of the last one.
    fn write(id: &str, tenant_id: Option<&str>, digests: &[&str]) -> LiveWrite {
        LiveWrite {
            id: id.to_owned(),
            tenant_id: tenant_id.map(str::to_owned),
            value: Some(digests.concat()),
            digests: digests.iter().map(|&digest| digest.to_owned()).collect(),
            file: digests.last().map(|&last| (last.to_owned(), last.into())),
            drops_values_of: None,
        }
    }

    #[tokio::test]
    async fn a_record_keeps_only_the_files_that_it_needs() {
        let (store, _folder) = testing::store().await;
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

    #[tokio::test]
    async fn records_and_files_go_with_their_tenant() {
        let (store, _folder) = testing::store().await;
        let tenant = store.add_tenant("a", json!({})).await.unwrap();
        let owned = || write("p", Some(&tenant.id), &["a"]);
        store.write_live(owned()).await.unwrap();
        store.remove_tenant(&tenant.id).await.unwrap();
        assert!(store.write_live(owned()).await.is_err());
        assert_eq!(store.live_records().await.unwrap(), []);
        assert_eq!(store.plugin_file("p", "a").await.unwrap(), None);
    }
}
