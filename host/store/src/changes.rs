//! The numbered changes by which a replica keeps its memory up to date.

use sqlx::{Any, AnyConnection, Transaction};

use crate::{Result, Store};

/// A kind of thing that replicas keep in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changed {
    /// A tenant. If it was removed, so was all that it owned.
    Tenant,
    /// An API key.
    Key,
    /// One owner's live records.
    Live,
    /// The plugins that one owner is about to add.
    Upcoming,
}

/// The last change to one thing. What it is now has to be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Changes commit in the order of their numbers.
    pub number: i64,
    /// What it was made to.
    pub kind: Changed,
    /// The tenant's, the key's or the owner's.
    pub id: String,
}

impl Changed {
    const ALL: [Self; 4] = [Self::Tenant, Self::Key, Self::Live, Self::Upcoming];

    fn name(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::Key => "key",
            Self::Live => "live",
            Self::Upcoming => "upcoming",
        }
    }
}

impl Store {
    /// The number of the last change, or zero.
    pub async fn last_change(&self) -> Result<i64> {
        self.in_time(async move { last_change(&mut *self.reads.acquire().await?).await })
            .await
    }

    /// The changes after this number, in order. Those of a later release's kinds are left out.
    pub async fn changes_after(&self, number: i64) -> Result<Vec<Change>> {
        self.in_time(async move {
            let query = "SELECT number, kind, id FROM changes WHERE number > $1 ORDER BY number";
            let query = sqlx::query_as(query).bind(number);
            let rows: Vec<(i64, String, String)> = query.fetch_all(&self.reads).await?;
            let change = |(number, name, id): (i64, String, String)| {
                let kind = Changed::ALL.into_iter().find(|kind| kind.name() == name)?;
                Some(Change { number, kind, id })
            };
            Ok(rows.into_iter().filter_map(change).collect())
        })
        .await
    }

    /// A transaction that every other change waits for.
    pub(crate) async fn begin_change(&self) -> Result<Transaction<'static, Any>> {
        let mut db = self.writes.begin().await?;
        sqlx::query(
            "INSERT INTO counters (name, value) VALUES ('change', 1)
             ON CONFLICT (name) DO UPDATE SET value = counters.value + 1",
        )
        .execute(&mut *db)
        .await?;
        Ok(db)
    }
}

/// Ends a transaction from [`Store::begin_change`], and returns its number.
pub(crate) async fn commit_change(
    mut db: Transaction<'static, Any>,
    kind: Changed,
    id: &str,
) -> Result<i64> {
    let number = last_change(&mut db).await?;
    sqlx::query(
        "INSERT INTO changes (kind, id, number) VALUES ($1, $2, $3)
         ON CONFLICT (kind, id) DO UPDATE SET number = $3",
    )
    .bind(kind.name())
    .bind(id)
    .bind(number)
    .execute(&mut *db)
    .await?;
    db.commit().await?;
    Ok(number)
}

pub(crate) async fn last_change(db: &mut AnyConnection) -> Result<i64> {
    let query = sqlx::query_scalar("SELECT value FROM counters WHERE name = 'change'");
    Ok(query.fetch_optional(db).await?.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;
    use tokio::task::JoinSet;

    use crate::testing::{Place, on_each_database};

    on_each_database!(a_reader_misses_none_of_many_changes_at_once);

    async fn a_reader_misses_none_of_many_changes_at_once(place: Place) {
        let store = place.open().await;
        let mut adding = JoinSet::new();
        for name in 0..40 {
            let store = store.clone();
            adding.spawn(async move { store.add_tenant(&name.to_string(), json!({})).await });
        }
        let (mut heard, mut ids) = (0, HashSet::new());
        while heard < 40 {
            for change in store.changes_after(heard).await.unwrap() {
                assert_eq!(change.number, heard + 1);
                heard = change.number;
                ids.insert(change.id);
            }
            while let Some(ended) = adding.try_join_next() {
                ended.unwrap().unwrap();
            }
        }
        assert_eq!(ids.len(), 40);
    }
}
