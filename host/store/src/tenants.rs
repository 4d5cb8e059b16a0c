//! Tenants.

use serde_json::{Map, Value};

use crate::changes::commit_change;
use crate::{Changed, Error, Result, Store, now, random_hex};

/// The id and the name of the tenant that every store has.
pub const DEFAULT_TENANT: &str = "default";

/// A tenant, as it is kept.
#[derive(Debug, Clone, PartialEq)]
pub struct TenantRecord {
    /// Never used again, even by a tenant of the same name.
    pub id: String,
    /// Unique among the tenants that exist.
    pub name: String,
    /// An object that only the server reads, so a new setting needs no migration.
    pub settings: Value,
    /// In seconds since the Unix epoch.
    pub created_at: i64,
}

type Row = (String, String, String, i64);

impl Store {
    /// Every tenant, in no order.
    pub async fn tenants(&self) -> Result<Vec<TenantRecord>> {
        self.in_time(async move {
            let query = sqlx::query_as("SELECT id, name, settings, created_at FROM tenants");
            let rows: Vec<Row> = query.fetch_all(&self.reads).await?;
            rows.into_iter().map(parse).collect()
        })
        .await
    }

    /// The tenant with this id, unless it has been removed.
    pub async fn tenant(&self, id: &str) -> Result<Option<TenantRecord>> {
        self.in_time(async move {
            let query = "SELECT id, name, settings, created_at FROM tenants WHERE id = $1";
            let row = sqlx::query_as(query).bind(id).fetch_optional(&self.reads);
            row.await?.map(parse).transpose()
        })
        .await
    }

    /// Fails with [`Error::Duplicate`] if the name is taken.
    pub async fn add_tenant(&self, name: &str, settings: Value) -> Result<TenantRecord> {
        self.in_time(async move {
            let tenant = TenantRecord {
                id: format!("tenant_{}", random_hex(12)),
                name: name.to_owned(),
                settings,
                created_at: now(),
            };
            let mut db = self.begin_change().await?;
            sqlx::query(
                "INSERT INTO tenants (id, name, settings, created_at) VALUES ($1, $2, $3, $4)",
            )
            .bind(&tenant.id)
            .bind(name)
            .bind(tenant.settings.to_string())
            .bind(tenant.created_at)
            .execute(&mut *db)
            .await?;
            commit_change(db, Changed::Tenant, &tenant.id).await?;
            Ok(tenant)
        })
        .await
    }

    /// Replaces these keys of a tenant's settings, and returns all of them.
    pub async fn change_tenant(&self, id: &str, changes: Map<String, Value>) -> Result<Value> {
        self.in_time(async move {
            let mut db = self.begin_change().await?;
            let query = sqlx::query_scalar("SELECT settings FROM tenants WHERE id = $1");
            let kept: Option<String> = query.bind(id).fetch_optional(&mut *db).await?;
            let mut settings: Map<String, Value> = serde_json::from_str(&kept.ok_or(Error::Gone)?)?;
            settings.extend(changes);
            let settings = Value::Object(settings);
            sqlx::query("UPDATE tenants SET settings = $2 WHERE id = $1")
                .bind(id)
                .bind(settings.to_string())
                .execute(&mut *db)
                .await?;
            commit_change(db, Changed::Tenant, id).await?;
            Ok(settings)
        })
        .await
    }

    /// Removes a tenant with all that it owns. Its usage and its audit entries stay.
    pub async fn remove_tenant(&self, id: &str) -> Result<()> {
        self.in_time(async move {
            let mut db = self.begin_change().await?;
            for sql in [
                "DELETE FROM changes WHERE kind = 'key'
                     AND id IN (SELECT id FROM api_keys WHERE tenant_id = $1)",
                "DELETE FROM changes WHERE kind IN ('live', 'upcoming') AND id = $1",
                "DELETE FROM upcoming_files WHERE owner = $1",
                "DELETE FROM tenants WHERE id = $1",
            ] {
                sqlx::query(sql).bind(id).execute(&mut *db).await?;
            }
            commit_change(db, Changed::Tenant, id).await.map(drop)
        })
        .await
    }

    pub(crate) async fn ensure_default_tenant(&self) -> Result<()> {
        sqlx::query(
            "INSERT INTO tenants (id, name, settings, created_at) VALUES ($1, $1, '{}', $2)
             ON CONFLICT DO NOTHING",
        )
        .bind(DEFAULT_TENANT)
        .bind(now())
        .execute(&self.writes)
        .await?;
        Ok(())
    }
}

fn parse((id, name, settings, created_at): Row) -> Result<TenantRecord> {
    Ok(TenantRecord {
        id,
        name,
        settings: serde_json::from_str(&settings)?,
        created_at,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Place, on_each_database};

    on_each_database!(
        tenants_are_kept_and_names_are_unique,
        changes_to_settings_at_once_are_all_kept
    );

    async fn tenants_are_kept_and_names_are_unique(place: Place) {
        let store = place.open().await;
        let tenant = store
            .add_tenant("a", json!({ "models": ["\0é"] }))
            .await
            .unwrap();
        let again = store.add_tenant("a", json!({})).await;
        assert!(matches!(again, Err(Error::Duplicate)), "{again:?}");
        store.close().await;

        let store = place.open().await;
        let tenants = store.tenants().await.unwrap();
        assert_eq!(tenants.len(), 2);
        assert!(tenants.contains(&tenant));

        store.remove_tenant(&tenant.id).await.unwrap();
        assert_eq!(store.tenant(&tenant.id).await.unwrap(), None);
        let successor = store.add_tenant("a", json!({})).await.unwrap();
        assert_ne!(successor.id, tenant.id);
    }

    async fn changes_to_settings_at_once_are_all_kept(place: Place) {
        let store = place.open().await;
        let change = |key: u32| Map::from_iter([(key.to_string(), json!(key))]);
        let changing = (0..12).map(|key| store.change_tenant(DEFAULT_TENANT, change(key)));
        futures::future::try_join_all(changing).await.unwrap();
        let tenant = store.tenant(DEFAULT_TENANT).await.unwrap().unwrap();
        assert_eq!(
            tenant.settings,
            Value::Object((0..12).flat_map(change).collect())
        );
    }
}
