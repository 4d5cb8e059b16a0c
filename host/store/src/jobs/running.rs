//! What the server does with jobs: starts them, ends them, and lets them expire.

use std::collections::HashMap;

use super::{adjust, give_up, size};
use crate::store::now_millis;
use crate::{Result, Store, ValueSpace};

/// The most jobs that one sweep changes in each way, so that other writers get their turn.
const SWEPT_AT_ONCE: i64 = 1000;

/// How long a job that did start may wait to start again, however long it had left.
const RESTART_MILLIS: i64 = 86_400_000;

/// A job that is the claimer's to end.
#[derive(Debug)]
pub struct Claimed {
    /// Its name in its queue.
    pub id: String,
    /// What was submitted.
    pub input: Vec<u8>,
    /// How often it has been started, with this time.
    pub attempts: i64,
    /// Tells it from a later job of the same id.
    number: i64,
    bytes: i64,
}

/// How an attempt ended.
#[derive(Debug)]
pub enum Ending {
    /// With a result.
    Done(Vec<u8>),
    /// With an error, which only the server reads.
    Failed(Vec<u8>),
    /// It is to be tried again.
    Retry,
    /// The same, and this attempt does not count.
    Interrupt,
    /// As if it had never started.
    Postpone,
}

impl Store {
    /// The queues that have jobs which have not ended.
    pub async fn busy_job_queues(&self) -> Result<Vec<ValueSpace>> {
        let query = sqlx::query_as("SELECT tenant_id, plugin FROM job_queues WHERE unfinished > 0");
        let rows = query.fetch_all(&self.reads).await?;
        let space = |(tenant_id, plugin)| ValueSpace { tenant_id, plugin };
        Ok(rows.into_iter().map(space).collect())
    }

    /// What a queue's jobs count for together.
    pub async fn job_bytes(&self, space: &ValueSpace) -> Result<u64> {
        let query = "SELECT bytes FROM job_queues WHERE tenant_id = $1 AND plugin = $2";
        let query = sqlx::query_scalar(query).bind(&space.tenant_id);
        let bytes: Option<i64> = query
            .bind(&space.plugin)
            .fetch_optional(&self.reads)
            .await?;
        Ok(bytes.unwrap_or(0).unsigned_abs())
    }

    /// Whether any job of a queue waits to start.
    pub async fn has_queued_jobs(&self, space: &ValueSpace) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 FROM jobs WHERE tenant_id = $1 AND plugin = $2 AND state = 'queued' LIMIT 1",
        );
        let query = query.bind(&space.tenant_id).bind(&space.plugin);
        Ok(query.fetch_optional(&self.reads).await?.is_some())
    }

    /// Starts the oldest queued job, of those that will then have had at most `max_attempts`,
    /// unless results have taken its queue past `max_bytes`.
    pub async fn claim_job(
        &self,
        space: &ValueSpace,
        max_bytes: u64,
        max_attempts: i64,
    ) -> Result<Option<Claimed>> {
        let query = sqlx::query_as(
            "UPDATE jobs SET state = 'running', attempts = attempts + 1
             WHERE tenant_id = $1 AND plugin = $2 AND state = 'queued' AND number = (
                     SELECT MIN(number) FROM jobs
                     WHERE tenant_id = $1 AND plugin = $2 AND state = 'queued' AND attempts < $4)
                 AND (SELECT bytes FROM job_queues WHERE tenant_id = $1 AND plugin = $2) <= $3
             RETURNING name, data, attempts, number, bytes",
        );
        let query = query.bind(&space.tenant_id).bind(&space.plugin);
        let query = query.bind(i64::try_from(max_bytes).unwrap_or(i64::MAX));
        let query = query.bind(max_attempts);
        // In a transaction, so that a commit that fails is an error.
        let mut db = self.writes.begin().await?;
        let row = query.fetch_optional(&mut *db).await?;
        db.commit().await?;
        let claimed = |(name, input, attempts, number, bytes): (Vec<u8>, _, _, _, _)| Claimed {
            id: String::from_utf8_lossy(&name).into_owned(),
            input,
            attempts,
            number,
            bytes,
        };
        Ok(row.map(claimed))
    }

    /// Records how an attempt ended. If the job has been removed meanwhile, nothing changes.
    pub async fn end_job(&self, space: &ValueSpace, job: &Claimed, ending: &Ending) -> Result<()> {
        let mut db = self.writes.begin().await?;
        let (state, data) = match ending {
            Ending::Done(result) => ("done", result),
            Ending::Failed(error) => ("failed", error),
            Ending::Retry | Ending::Interrupt | Ending::Postpone => {
                let query = sqlx::query(
                    "UPDATE jobs SET state = 'queued', attempts = attempts - $4,
                         expires_at_millis = CASE WHEN expires_at_millis < $5 THEN $5
                                             ELSE expires_at_millis END
                     WHERE tenant_id = $1 AND plugin = $2 AND state = 'running' AND number = $3",
                );
                let query = query.bind(&space.tenant_id).bind(&space.plugin);
                let refund = i64::from(!matches!(ending, Ending::Retry));
                let has_started = !matches!(ending, Ending::Postpone);
                let earliest = i64::from(has_started) * (now_millis() + RESTART_MILLIS);
                let query = query.bind(job.number).bind(refund).bind(earliest);
                query.execute(&mut *db).await?;
                return Ok(db.commit().await?);
            }
        };
        let bytes = size(&job.id, data);
        let query = sqlx::query(
            "UPDATE jobs SET state = $4, data = $5, bytes = $6,
                 ended_at_millis = $7, expires_at_millis = $7 + keep_millis
             WHERE tenant_id = $1 AND plugin = $2 AND state = 'running' AND number = $3",
        );
        let query = query.bind(&space.tenant_id).bind(&space.plugin);
        let query = query.bind(job.number).bind(state).bind(&data[..]);
        let ended = query.bind(bytes).bind(now_millis()).execute(&mut *db);
        if ended.await?.rows_affected() > 0 {
            adjust(&mut db, space, -1, bytes - job.bytes).await?;
        }
        Ok(db.commit().await?)
    }

    /// Queues again what was running when the server died, but for the jobs that have had
    /// `max_attempts`: one of those may be why it did.
    pub async fn recover_jobs(&self, max_attempts: u32) -> Result<()> {
        for space in self.busy_job_queues().await? {
            let mut db = self.writes.begin().await?;
            let query = sqlx::query_scalar(
                "UPDATE jobs SET state = 'crashed', data = substr(data, 1, 0), bytes = bytes - input_bytes,
                     ended_at_millis = $4, expires_at_millis = $4 + keep_millis
                 WHERE tenant_id = $1 AND plugin = $2 AND state = 'running' AND attempts >= $3
                 RETURNING input_bytes",
            );
            let query = query.bind(&space.tenant_id).bind(&space.plugin);
            let query = query.bind(i64::from(max_attempts)).bind(now_millis());
            let crashed = query.fetch_all(&mut *db).await?;
            give_up(&mut db, &space, &crashed).await?;
            let query = sqlx::query(
                "UPDATE jobs SET state = 'queued',
                     expires_at_millis = CASE WHEN expires_at_millis < $3 THEN $3
                                         ELSE expires_at_millis END
                 WHERE tenant_id = $1 AND plugin = $2 AND state = 'running'",
            );
            let query = query.bind(&space.tenant_id).bind(&space.plugin);
            let query = query.bind(now_millis() + RESTART_MILLIS);
            query.execute(&mut *db).await?;
            db.commit().await?;
        }
        Ok(())
    }

    /// How many milliseconds are left until a job expires. It may be zero.
    pub async fn next_job_expiry(&self) -> Result<Option<u64>> {
        let query = sqlx::query_scalar(
            "SELECT expires_at_millis FROM jobs WHERE state <> 'running'
             ORDER BY expires_at_millis LIMIT 1",
        );
        let at: Option<i64> = query.fetch_optional(&self.reads).await?;
        Ok(at.map(|at| (at - now_millis()).max(0).unsigned_abs()))
    }

    /// Ends some of the jobs that have waited too long, and forgets some that have been kept long
    /// enough. Returns the queues that it changed.
    pub async fn sweep_jobs(&self) -> Result<Vec<ValueSpace>> {
        let mut db = self.writes.begin().await?;
        let forget = sqlx::query_as(
            "DELETE FROM jobs WHERE (tenant_id, plugin, name) IN (
                 SELECT tenant_id, plugin, name FROM jobs
                 WHERE expires_at_millis <= $1 AND ended_at_millis IS NOT NULL LIMIT $2)
             RETURNING tenant_id, plugin, bytes",
        );
        let expire = sqlx::query_as(
            "UPDATE jobs SET state = 'expired', data = substr(data, 1, 0), bytes = bytes - input_bytes,
                 ended_at_millis = $1, expires_at_millis = $1 + keep_millis
             WHERE (tenant_id, plugin, name) IN (
                 SELECT tenant_id, plugin, name FROM jobs
                 WHERE expires_at_millis <= $1 AND state = 'queued' LIMIT $2)
             RETURNING tenant_id, plugin, input_bytes",
        );
        let mut changes = HashMap::<_, (i64, i64)>::new();
        for (query, ended) in [(forget, 0), (expire, 1)] {
            let query = query.bind(now_millis()).bind(SWEPT_AT_ONCE);
            let rows: Vec<(_, _, i64)> = query.fetch_all(&mut *db).await?;
            for (tenant_id, plugin, bytes) in rows {
                let change = changes.entry(ValueSpace { tenant_id, plugin }).or_default();
                *change = (change.0 - ended, change.1 - bytes);
            }
        }
        for (space, &(unfinished, bytes)) in &changes {
            adjust(&mut db, space, unfinished, bytes).await?;
        }
        db.commit().await?;
        Ok(changes.into_keys().collect())
    }
}
