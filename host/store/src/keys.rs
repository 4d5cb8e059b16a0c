//! API keys. Only their digests are kept.

use sha2::{Digest, Sha256};

use crate::changes::commit_change;
use crate::{Changed, Result, Store, now, random_hex};

/// How every key begins.
pub const KEY_PREFIX: &str = "sk-sconce-";

const SECRET_BYTES: usize = 24;
const HINT_CHARS: usize = 4;

/// The fact that outlives every key.
const FIRST_KEY_AT: &str = "first_key_at";

/// The SHA-256 of a key. A key is random and long, so a slow hash would add nothing.
pub type KeyDigest = [u8; 32];

/// The digest by which a key is recognised.
pub fn digest(key: &[u8]) -> KeyDigest {
    Sha256::digest(key).into()
}

/// All that is known of a key after it has been shown.
#[derive(Debug, Clone, PartialEq)]
pub struct KeyRecord {
    /// Names the key in lists and logs. It is no secret.
    pub id: String,
    /// Whose it is.
    pub tenant_id: String,
    /// See [`digest`].
    pub digest: KeyDigest,
    /// Its last few characters.
    pub hint: String,
    /// What the operator called it.
    pub label: String,
    /// In seconds since the Unix epoch.
    pub created_at: i64,
    /// `None` while it works.
    pub revoked_at: Option<i64>,
}

type Row = (String, String, Vec<u8>, String, String, i64, Option<i64>);

impl Store {
    /// Makes a key. The text that is returned beside its record is the only copy.
    pub async fn add_key(&self, tenant_id: &str, label: &str) -> Result<(KeyRecord, String)> {
        self.in_time(async move {
            let secret = format!("{KEY_PREFIX}{}", random_hex(SECRET_BYTES));
            let key = KeyRecord {
                id: format!("key_{}", random_hex(8)),
                tenant_id: tenant_id.to_owned(),
                digest: digest(secret.as_bytes()),
                hint: secret[secret.len() - HINT_CHARS..].to_owned(),
                label: label.to_owned(),
                created_at: now(),
                revoked_at: None,
            };
            let mut transaction = self.begin_change().await?;
            sqlx::query(
                "INSERT INTO api_keys (id, tenant_id, digest, hint, label, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6)",
            )
            .bind(&key.id)
            .bind(tenant_id)
            .bind(&key.digest[..])
            .bind(&key.hint)
            .bind(label)
            .bind(key.created_at)
            .execute(&mut *transaction)
            .await?;
            sqlx::query("INSERT INTO facts (name, value) VALUES ($1, $2) ON CONFLICT DO NOTHING")
                .bind(FIRST_KEY_AT)
                .bind(key.created_at.to_string())
                .execute(&mut *transaction)
                .await?;
            commit_change(transaction, Changed::Key, &key.id).await?;
            Ok((key, secret))
        })
        .await
    }

    /// Every key, revoked ones too, the oldest first.
    pub async fn keys(&self) -> Result<Vec<KeyRecord>> {
        self.in_time(async move {
            let query = sqlx::query_as(
                "SELECT id, tenant_id, digest, hint, label, created_at, revoked_at FROM api_keys
                 ORDER BY created_at, id",
            );
            let rows: Vec<Row> = query.fetch_all(&self.reads).await?;
            Ok(rows.into_iter().map(parse).collect())
        })
        .await
    }

    /// The key with this id, unless its tenant has been removed.
    pub async fn key(&self, id: &str) -> Result<Option<KeyRecord>> {
        self.in_time(async move {
            let query = sqlx::query_as(
                "SELECT id, tenant_id, digest, hint, label, created_at, revoked_at FROM api_keys
                 WHERE id = $1",
            );
            Ok(query.bind(id).fetch_optional(&self.reads).await?.map(parse))
        })
        .await
    }

    /// Marks a key as revoked at this time, unless it already is.
    pub async fn revoke_key(&self, id: &str, at: i64) -> Result<()> {
        self.in_time(async move {
            let mut db = self.begin_change().await?;
            sqlx::query("UPDATE api_keys SET revoked_at = $2 WHERE id = $1 AND revoked_at IS NULL")
                .bind(id)
                .bind(at)
                .execute(&mut *db)
                .await?;
            commit_change(db, Changed::Key, id).await.map(drop)
        })
        .await
    }

    /// Whether a key was ever made, even if it and its tenant are gone.
    pub async fn has_issued_keys(&self) -> Result<bool> {
        self.in_time(async move {
            let query = sqlx::query("SELECT value FROM facts WHERE name = $1").bind(FIRST_KEY_AT);
            Ok(query.fetch_optional(&self.reads).await?.is_some())
        })
        .await
    }
}

fn parse((id, tenant_id, digest, hint, label, created_at, revoked_at): Row) -> KeyRecord {
    KeyRecord {
        id,
        tenant_id,
        // A damaged digest matches no key.
        digest: digest.try_into().unwrap_or_default(),
        hint,
        label,
        created_at,
        revoked_at,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Place, on_each_database};

    on_each_database!(a_key_goes_with_its_tenant_but_is_remembered_to_have_existed);

    async fn a_key_goes_with_its_tenant_but_is_remembered_to_have_existed(place: Place) {
        let store = place.open().await;
        let tenant = store.add_tenant("a", json!({})).await.unwrap();
        assert!(!store.has_issued_keys().await.unwrap());

        let (mut key, secret) = store.add_key(&tenant.id, "laptop").await.unwrap();
        assert_eq!(key.digest, digest(secret.as_bytes()));
        store.revoke_key(&key.id, 5).await.unwrap();
        store.revoke_key(&key.id, 6).await.unwrap();
        key.revoked_at = Some(5);
        assert_eq!(store.key(&key.id).await.unwrap().unwrap(), key);
        assert_eq!(store.keys().await.unwrap(), [key]);

        store.remove_tenant(&tenant.id).await.unwrap();
        assert_eq!(store.keys().await.unwrap(), []);
        assert!(store.has_issued_keys().await.unwrap());
    }
}
