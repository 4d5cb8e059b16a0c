//! Tenants.

use serde_json::Value;

use crate::{Result, Store, now, random_hex};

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

impl Store {
    /// Every tenant, in no order.
    pub async fn tenants(&self) -> Result<Vec<TenantRecord>> {
        let query = sqlx::query_as("SELECT id, name, settings, created_at FROM tenants");
        let rows: Vec<(String, String, String, i64)> = query.fetch_all(&self.reads).await?;
        rows.into_iter()
            .map(|(id, name, settings, created_at)| {
                Ok(TenantRecord {
                    id,
                    name,
                    settings: serde_json::from_str(&settings)?,
                    created_at,
                })
            })
            .collect()
    }

    /// Fails with [`Error::Duplicate`](crate::Error::Duplicate) if the name is taken.
    pub async fn add_tenant(&self, name: &str, settings: Value) -> Result<TenantRecord> {
        let tenant = TenantRecord {
            id: format!("tenant_{}", random_hex(12)),
            name: name.to_owned(),
            settings,
            created_at: now(),
        };
        sqlx::query("INSERT INTO tenants (id, name, settings, created_at) VALUES ($1, $2, $3, $4)")
            .bind(&tenant.id)
            .bind(name)
            .bind(tenant.settings.to_string())
            .bind(tenant.created_at)
            .execute(&self.writes)
            .await?;
        Ok(tenant)
    }

    /// Replaces a tenant's settings.
    pub async fn set_tenant(&self, id: &str, settings: &Value) -> Result<()> {
        sqlx::query("UPDATE tenants SET settings = $2 WHERE id = $1")
            .bind(id)
            .bind(settings.to_string())
            .execute(&self.writes)
            .await?;
        Ok(())
    }

    /// Removes a tenant with all that it owns. Its usage and its audit entries stay.
    pub async fn remove_tenant(&self, id: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM tenants WHERE id = $1");
        query.bind(id).execute(&self.writes).await?;
        Ok(())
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Error, Store, testing};

    #[tokio::test]
    async fn tenants_are_kept_and_names_are_unique() {
        let (store, folder) = testing::store().await;
        let mut tenant = store.add_tenant("a", json!({})).await.unwrap();
        let again = store.add_tenant("a", json!({})).await;
        assert!(matches!(again, Err(Error::Duplicate)), "{again:?}");
        tenant.settings = json!({ "weight": 2 });
        store
            .set_tenant(&tenant.id, &tenant.settings)
            .await
            .unwrap();
        store.close().await;

        let store = Store::open(&testing::path(&folder)).await.unwrap();
        let tenants = store.tenants().await.unwrap();
        assert_eq!(tenants.len(), 2);
        assert!(tenants.contains(&tenant));

        store.remove_tenant(&tenant.id).await.unwrap();
        let successor = store.add_tenant("a", json!({})).await.unwrap();
        assert_ne!(successor.id, tenant.id);
    }
}
