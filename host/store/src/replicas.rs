//! The beats by which the replicas of a fleet hear of each other, and of an outage.

use sqlx::AnyConnection;
use tokio::time::timeout;

use crate::changes::last_change;
use crate::postgres::{ANSWER_TIME, Link, silence};
use crate::{Error, Result, Store, upcoming};

/// A replica counts as one of the fleet for this long after its last beat.
const PRESENT_MILLIS: i64 = 10_000;

/// For this long, it is worth waiting for.
const RESPONSIVE_MILLIS: i64 = 3000;

const FORGOTTEN_MILLIS: i64 = 3_600_000;

/// The next beat replaces this one, so it need not wait for the disk.
const SESSION: &str = "SET synchronous_commit = off; \
                       SET default_transaction_isolation = 'read committed'";

/// What a replica tells the others.
pub struct Beat<'a> {
    /// New with each run of a server.
    pub replica: &'a str,
    /// Every change up to this number is in force there.
    pub applied: i64,
    /// JSON that only servers read.
    pub report: &'a str,
}

/// What it learns in return.
#[derive(Debug)]
pub struct Heard {
    /// The number of the last change.
    pub last_change: i64,
    /// Each other replica's id and report.
    pub reports: Vec<(String, String)>,
}

impl Store {
    /// Tells and hears. It also decides [`Store::is_down`].
    pub async fn beat(&self, beat: &Beat<'_>) -> Result<Heard> {
        let Some(link) = &self.link else {
            return self
                .exchange(&mut *self.writes.acquire().await?, beat)
                .await;
        };
        let heard = timeout(ANSWER_TIME, self.beat_over(link, beat)).await;
        let heard = heard.unwrap_or_else(|_| Err(silence(ANSWER_TIME)));
        let outage = match &heard {
            Err(Error::Unreachable(cause)) => Some(cause.clone()),
            _ => None,
        };
        if outage.is_some() || link.is_down() {
            link.outage.send_replace(outage);
        }
        heard
    }

    /// How many replicas are responsive, and have not yet applied the change of this number.
    pub async fn replicas_behind(&self, change: i64) -> Result<i64> {
        self.in_time(async move {
            let mut db = self.reads.acquire().await?;
            let since = self.clock(&mut db).await? - RESPONSIVE_MILLIS;
            let query = "SELECT COUNT(*) FROM replicas WHERE seen_at_millis > $1 AND applied < $2";
            let query = sqlx::query_scalar(query).bind(since).bind(change);
            Ok(query.fetch_one(&mut *db).await?)
        })
        .await
    }

    /// Drops what replicas that are long gone have left.
    pub async fn forget_replicas(&self) -> Result<()> {
        self.in_time(async move {
            let mut db = self.writes.acquire().await?;
            let now = self.clock(&mut db).await?;
            let query = sqlx::query("DELETE FROM replicas WHERE seen_at_millis < $1");
            query.bind(now - FORGOTTEN_MILLIS).execute(&mut *db).await?;
            upcoming::drop_abandoned(&mut db, now).await
        })
        .await
    }

    /// One broken connection is no outage, so a new one gets a try.
    async fn beat_over(&self, link: &Link, beat: &Beat<'_>) -> Result<Heard> {
        let mut kept = link.beats.lock().await;
        if let Some(mut db) = kept.take()
            && let Ok(heard) = self.exchange(&mut db, beat).await
        {
            *kept = Some(db);
            return Ok(heard);
        }
        let mut db = link.database.connect().await?;
        sqlx::raw_sql(SESSION).execute(&mut db).await?;
        let heard = self.exchange(&mut db, beat).await?;
        *kept = Some(db);
        Ok(heard)
    }

    /// It writes before it reads, so of two beats at once, at least one hears the other.
    async fn exchange(&self, db: &mut AnyConnection, beat: &Beat<'_>) -> Result<Heard> {
        let now = self.clock(db).await?;
        sqlx::query(
            "INSERT INTO replicas (id, seen_at_millis, applied, report) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET seen_at_millis = $2, applied = $3, report = $4",
        )
        .bind(beat.replica)
        .bind(now)
        .bind(beat.applied)
        .bind(beat.report)
        .execute(&mut *db)
        .await?;
        let others = "SELECT id, report FROM replicas WHERE id <> $1 AND seen_at_millis > $2";
        let others = sqlx::query_as(others).bind(beat.replica);
        let others = others.bind(now - PRESENT_MILLIS).fetch_all(&mut *db);
        Ok(Heard {
            reports: others.await?,
            last_change: last_change(db).await?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Place, on_each_database};

    on_each_database!(a_replica_hears_those_that_are_present);

    async fn a_replica_hears_those_that_are_present(place: Place) {
        let store = place.open().await;
        let beat = async |replica, applied| {
            let report = "{}";
            let beat = Beat {
                replica,
                applied,
                report,
            };
            store.beat(&beat).await.unwrap()
        };
        assert_eq!(beat("a", 0).await.reports, []);
        store.add_tenant("t", json!({})).await.unwrap();
        let heard = beat("b", 1).await;
        assert_eq!(heard.reports, [("a".to_owned(), "{}".to_owned())]);
        assert_eq!(heard.last_change, 1);
        // Times are set, so that a slow machine changes nothing.
        let set = |sql: &'static str| sqlx::query(sql).execute(&store.writes);
        set("UPDATE replicas SET seen_at_millis = seen_at_millis + 99000")
            .await
            .unwrap();
        assert_eq!(store.replicas_behind(1).await.unwrap(), 1);

        set("UPDATE replicas SET seen_at_millis = 0 WHERE id = 'a'")
            .await
            .unwrap();
        assert_eq!(store.replicas_behind(1).await.unwrap(), 0);
        assert_eq!(beat("b", 1).await.reports, []);
    }
}
