//! Jobs that have waited too long, or have been kept long enough.

use super::{adjust, give_up};
use crate::store::now_millis;
use crate::{Result, Store, ValueSpace};

/// What one sweep takes on, so that other writers get their turn.
const QUEUES_AT_ONCE: i64 = 16;
const JOBS_AT_ONCE: i64 = 1000;

impl Store {
    /// How many milliseconds are left until a job expires. It may be zero.
    pub async fn next_job_expiry(&self) -> Result<Option<u64>> {
        self.in_time(async move {
            let query = sqlx::query_scalar(
                "SELECT expires_at_millis FROM jobs WHERE state <> 'running'
                 ORDER BY expires_at_millis LIMIT 1",
            );
            let at: Option<i64> = query.fetch_optional(&self.reads).await?;
            Ok(at.map(|at| (at - now_millis()).max(0).unsigned_abs()))
        })
        .await
    }

    /// Ends some of the jobs that have waited too long, and forgets some that have been kept long
    /// enough. Returns their queues.
    pub async fn sweep_jobs(&self) -> Result<Vec<ValueSpace>> {
        self.in_time(async move {
            let due = sqlx::query_as(
                "SELECT DISTINCT tenant_id, plugin FROM jobs
                 WHERE expires_at_millis <= $1 AND state <> 'running' LIMIT $2",
            );
            let due = due.bind(now_millis()).bind(QUEUES_AT_ONCE);
            let spaces = ValueSpace::all(due.fetch_all(&self.reads).await?);
            for space in &spaces {
                self.sweep(space).await?;
            }
            Ok(spaces)
        })
        .await
    }

    async fn sweep(&self, space: &ValueSpace) -> Result<()> {
        let mut db = self.lock_queue(space).await?;
        let statement = |sql: &'static str| {
            let query = sqlx::query_scalar::<_, i64>(sql).bind(&space.tenant_id);
            query
                .bind(&space.plugin)
                .bind(now_millis())
                .bind(JOBS_AT_ONCE)
        };
        let forget = statement(
            "DELETE FROM jobs WHERE tenant_id = $1 AND plugin = $2 AND name IN (
                 SELECT name FROM jobs WHERE tenant_id = $1 AND plugin = $2
                     AND expires_at_millis <= $3 AND ended_at_millis IS NOT NULL LIMIT $4)
             RETURNING bytes",
        );
        let freed: i64 = forget.fetch_all(&mut *db).await?.iter().sum();
        adjust(&mut db, space, 0, -freed).await?;
        let expire = statement(
            "UPDATE jobs SET state = 'expired', data = COALESCE(substr(data, 1, 0), data),
                 bytes = bytes - input_bytes,
                 ended_at_millis = $3, expires_at_millis = $3 + keep_millis
             WHERE tenant_id = $1 AND plugin = $2 AND name IN (
                 SELECT name FROM jobs WHERE tenant_id = $1 AND plugin = $2
                     AND expires_at_millis <= $3 AND state = 'queued' LIMIT $4)
             RETURNING input_bytes",
        );
        let expired = expire.fetch_all(&mut *db).await?;
        give_up(&mut db, space, &expired).await?;
        Ok(db.commit().await?)
    }
}
