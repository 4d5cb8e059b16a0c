//! The audit log.

use serde_json::Value;

use crate::store::storable;
use crate::{Result, Store};

/// One thing that was done, or refused.
#[derive(Debug, Clone, PartialEq)]
pub struct AuditEntry {
    /// In microseconds since the Unix epoch. It orders the log.
    pub at_micros: i64,
    /// Empty for what the server did by itself.
    pub request_id: String,
    /// Who did it.
    pub actor: String,
    /// Where the request came from.
    pub address: Option<String>,
    /// What was asked for.
    pub action: String,
    /// The HTTP status of the answer.
    pub status: Option<u16>,
    /// The code of the error, if it was refused or failed.
    pub error: Option<String>,
    /// An object with whatever else is worth knowing.
    pub detail: Value,
}

type Row = (
    i64,
    String,
    String,
    Option<String>,
    String,
    Option<i64>,
    Option<String>,
    String,
);

impl Store {
    /// Appends the entries, all of them or none.
    pub async fn add_audit(&self, entries: &[AuditEntry]) -> Result<()> {
        self.in_time(async move {
            let mut transaction = self.writes.begin().await?;
            for entry in entries {
                sqlx::query(
                    "INSERT INTO audit_log
                         (at_micros, request_id, actor, address, action, status, error, detail)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
                )
                .bind(entry.at_micros)
                .bind(storable(&entry.request_id))
                .bind(&entry.actor)
                .bind(entry.address.as_deref())
                .bind(storable(&entry.action))
                .bind(entry.status.map(i64::from))
                .bind(entry.error.as_deref().map(storable))
                .bind(entry.detail.to_string())
                .execute(&mut *transaction)
                .await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Drops all but an actor's newest entries.
    pub async fn trim_audit(&self, actor: &str, keep: u32) -> Result<()> {
        self.in_time(async move {
            sqlx::query(
                "DELETE FROM audit_log WHERE actor = $1 AND at_micros <= (
                     SELECT at_micros FROM audit_log WHERE actor = $1
                     ORDER BY at_micros DESC LIMIT 1 OFFSET $2)",
            )
            .bind(actor)
            .bind(i64::from(keep))
            .execute(&self.writes)
            .await?;
            Ok(())
        })
        .await
    }

    /// The newest entries from before a time, of one actor or of all. The newest comes first.
    pub async fn audit(
        &self,
        actor: Option<&str>,
        before_micros: i64,
        limit: u32,
    ) -> Result<Vec<AuditEntry>> {
        self.in_time(async move {
            let query = sqlx::query_as(
                "SELECT at_micros, request_id, actor, address, action, status, error, detail
                 FROM audit_log WHERE at_micros < $2 AND ($1 IS NULL OR actor = $1)
                 ORDER BY at_micros DESC LIMIT $3",
            );
            let query = query
                .bind(actor.map(storable))
                .bind(before_micros)
                .bind(i64::from(limit));
            let rows: Vec<Row> = query.fetch_all(&self.reads).await?;
            rows.into_iter().map(parse).collect()
        })
        .await
    }
}

fn parse(row: Row) -> Result<AuditEntry> {
    let (at_micros, request_id, actor, address, action, status, error, detail) = row;
    Ok(AuditEntry {
        at_micros,
        request_id,
        actor,
        address,
        action,
        status: status.and_then(|status| status.try_into().ok()),
        error,
        detail: serde_json::from_str(&detail)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Place, on_each_database};

    fn entry(at_micros: i64, actor: &str) -> AuditEntry {
        AuditEntry {
            at_micros,
            request_id: "req".to_owned(),
            actor: actor.to_owned(),
            address: None,
            action: "POST /admin/keys'; --".to_owned(),
            status: Some(201),
            error: None,
            detail: json!({ "key": "key_1" }),
        }
    }

    on_each_database!(
        entries_are_paged_and_one_actor_cannot_push_out_anothers,
        a_nul_holds_up_no_entry_and_fails_no_search
    );

    async fn entries_are_paged_and_one_actor_cannot_push_out_anothers(place: Place) {
        let store = place.open().await;
        let all = [entry(1, "a"), entry(2, "b"), entry(3, "b"), entry(4, "b")];
        store.add_audit(&all).await.unwrap();
        let page = store.audit(None, 4, 2).await.unwrap();
        assert_eq!(page, [entry(3, "b"), entry(2, "b")]);
        assert_eq!(store.audit(Some("a"), 9, 9).await.unwrap(), all[..1]);

        store.trim_audit("a", 1).await.unwrap();
        store.trim_audit("b", 1).await.unwrap();
        let left = store.audit(None, 9, 9).await.unwrap();
        assert_eq!(left, [entry(4, "b"), entry(1, "a")]);
    }

    async fn a_nul_holds_up_no_entry_and_fails_no_search(place: Place) {
        let store = place.open().await;
        let odd = AuditEntry {
            action: "a\0".to_owned(),
            detail: json!({ "tenant": "\0" }),
            ..entry(1, "a")
        };
        store.add_audit(std::slice::from_ref(&odd)).await.unwrap();
        let kept = store.audit(None, 9, 9).await.unwrap().remove(0);
        assert_eq!((&*kept.action, kept.detail), ("a\u{fffd}", odd.detail));
        assert_eq!(store.audit(Some("a\0"), 9, 9).await.unwrap(), []);
    }
}
