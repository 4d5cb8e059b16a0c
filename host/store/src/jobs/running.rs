//! What the server does with jobs: starts them under a lease, and ends them.

use std::time::Duration;

use super::{adjust, give_up, size};
use crate::store::now_millis;
use crate::{Result, Store, ValueSpace, random_hex};

/// How long a job stays its claimer's without being renewed.
pub const LEASE: Duration = Duration::from_secs(10);
const LEASE_MILLIS: i64 = LEASE.as_millis() as i64;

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
    /// Tells this attempt from any later one, and from a later job of the same id.
    lease: String,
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

/// A job, if an attempt still holds its lease.
macro_rules! held {
    () => {
        "tenant_id = $1 AND plugin = $2 AND name = $3 AND lease = $4"
    };
}

/// Binds the parameters of `held!`.
macro_rules! holding {
    ($query:expr, $space:expr, $job:expr) => {{
        let query = $query.bind(&$space.tenant_id).bind(&$space.plugin);
        query.bind($job.id.as_bytes()).bind(&$job.lease)
    }};
}

impl Store {
    /// The queues that have a job which waits to start.
    pub async fn waiting_job_queues(&self) -> Result<Vec<ValueSpace>> {
        self.in_time(async move {
            let query = sqlx::query_as(
                "SELECT tenant_id, plugin FROM job_queues AS queue WHERE unfinished > 0 AND EXISTS (
                     SELECT 1 FROM jobs
                     WHERE tenant_id = queue.tenant_id AND plugin = queue.plugin AND state = 'queued')",
            );
            Ok(ValueSpace::all(query.fetch_all(&self.reads).await?))
        })
        .await
    }

    /// What a queue's jobs count for together.
    pub async fn job_bytes(&self, space: &ValueSpace) -> Result<u64> {
        self.in_time(async move {
            let query = "SELECT bytes FROM job_queues WHERE tenant_id = $1 AND plugin = $2";
            let query = sqlx::query_scalar(query).bind(&space.tenant_id);
            let bytes: Option<i64> = query
                .bind(&space.plugin)
                .fetch_optional(&self.reads)
                .await?;
            Ok(bytes.unwrap_or(0).unsigned_abs())
        })
        .await
    }

    /// Whether any job of a queue waits to start.
    pub async fn has_queued_jobs(&self, space: &ValueSpace) -> Result<bool> {
        self.in_time(async move {
            let query = sqlx::query(
                "SELECT 1 FROM jobs WHERE tenant_id = $1 AND plugin = $2 AND state = 'queued' LIMIT 1",
            );
            let query = query.bind(&space.tenant_id).bind(&space.plugin);
            Ok(query.fetch_optional(&self.reads).await?.is_some())
        })
        .await
    }

    /// Starts the oldest queued job, of those that will then have had at most `max_attempts`,
    /// unless results have taken its queue past `max_bytes`.
    pub async fn claim_job(
        &self,
        space: &ValueSpace,
        max_bytes: u64,
        max_attempts: i64,
    ) -> Result<Option<Claimed>> {
        self.in_time(async move {
            let mut db = self.lock_queue(space).await?;
            let (lease, until) = (random_hex(12), self.clock(&mut db).await? + LEASE_MILLIS);
            let query = sqlx::query_as(
                "UPDATE jobs SET state = 'running', attempts = attempts + 1,
                     lease = $5, leased_until_millis = $6
                 WHERE tenant_id = $1 AND plugin = $2 AND state = 'queued' AND number = (
                         SELECT MIN(number) FROM jobs
                         WHERE tenant_id = $1 AND plugin = $2 AND state = 'queued' AND attempts < $4)
                     AND (SELECT bytes FROM job_queues WHERE tenant_id = $1 AND plugin = $2) <= $3
                 RETURNING name, data, attempts, bytes",
            );
            let query = query.bind(&space.tenant_id).bind(&space.plugin);
            let query = query.bind(i64::try_from(max_bytes).unwrap_or(i64::MAX));
            let query = query.bind(max_attempts).bind(&lease).bind(until);
            let row = query.fetch_optional(&mut *db).await?;
            db.commit().await?;
            let claimed = |(name, input, attempts, bytes): (Vec<u8>, _, _, _)| Claimed {
                id: String::from_utf8_lossy(&name).into_owned(),
                input,
                attempts,
                lease,
                bytes,
            };
            Ok(row.map(claimed))
        })
        .await
    }

    /// Extends a lease. False if the job has been removed, or taken from its claimer.
    pub async fn renew_job(&self, space: &ValueSpace, job: &Claimed) -> Result<bool> {
        self.in_time(async move {
            // It takes no queue's lock, so it need not wait behind the writers that do.
            let pool = if self.is_shared() {
                &self.reads
            } else {
                &self.writes
            };
            let mut db = pool.acquire().await?;
            let until = self.clock(&mut db).await? + LEASE_MILLIS;
            let query = sqlx::query(concat!(
                "UPDATE jobs SET leased_until_millis = $5 WHERE ",
                held!()
            ));
            let renewed = holding!(query, space, job).bind(until).execute(&mut *db);
            Ok(renewed.await?.rows_affected() > 0)
        })
        .await
    }

    /// Records how an attempt ended. If the job is no longer that attempt's, nothing changes.
    pub async fn end_job(&self, space: &ValueSpace, job: &Claimed, ending: &Ending) -> Result<()> {
        self.in_time(async move {
            let mut db = self.lock_queue(space).await?;
            let (state, data) = match ending {
                Ending::Done(result) => ("done", result),
                Ending::Failed(error) => ("failed", error),
                Ending::Retry | Ending::Interrupt | Ending::Postpone => {
                    let query = sqlx::query(concat!(
                        "UPDATE jobs SET state = 'queued', attempts = attempts - $5,
                             lease = NULL, leased_until_millis = NULL,
                             expires_at_millis = CASE WHEN expires_at_millis < $6 THEN $6
                                                 ELSE expires_at_millis END
                         WHERE ",
                        held!()
                    ));
                    let refund = i64::from(!matches!(ending, Ending::Retry));
                    let has_started = !matches!(ending, Ending::Postpone);
                    let earliest = i64::from(has_started) * (now_millis() + RESTART_MILLIS);
                    let query = holding!(query, space, job).bind(refund).bind(earliest);
                    query.execute(&mut *db).await?;
                    return Ok(db.commit().await?);
                }
            };
            let bytes = size(&job.id, data);
            let query = sqlx::query(concat!(
                "UPDATE jobs SET state = $5, data = $6, bytes = $7,
                     lease = NULL, leased_until_millis = NULL,
                     ended_at_millis = $8, expires_at_millis = $8 + keep_millis
                 WHERE ",
                held!()
            ));
            let query = holding!(query, space, job).bind(state).bind(&data[..]);
            let ended = query.bind(bytes).bind(now_millis()).execute(&mut *db);
            if ended.await?.rows_affected() > 0 {
                adjust(&mut db, space, -1, bytes - job.bytes).await?;
            }
            Ok(db.commit().await?)
        })
        .await
    }

    /// Queues again what was running on a server that died, but for the jobs that have had
    /// `max_attempts`: one of those may be why it did. In a shared store those are the jobs whose
    /// leases have run out. In any other they are all that run, so call it only at a start.
    pub async fn recover_jobs(&self, max_attempts: u32) -> Result<()> {
        self.in_time(async move {
            let mut db = self.reads.acquire().await?;
            let is_shared = self.is_shared();
            let now = if is_shared {
                self.clock(&mut db).await?
            } else {
                i64::MAX
            };
            let lapsed =
                "SELECT DISTINCT tenant_id, plugin FROM jobs WHERE leased_until_millis < $1";
            let lapsed = sqlx::query_as(lapsed).bind(now).fetch_all(&mut *db).await?;
            drop(db);
            for space in ValueSpace::all(lapsed) {
                let mut db = self.lock_queue(&space).await?;
                let query = sqlx::query_scalar(
                    "UPDATE jobs SET state = 'crashed', lease = NULL, leased_until_millis = NULL,
                         data = COALESCE(substr(data, 1, 0), data), bytes = bytes - input_bytes,
                         ended_at_millis = $5, expires_at_millis = $5 + keep_millis
                     WHERE tenant_id = $1 AND plugin = $2 AND state = 'running'
                         AND leased_until_millis < $3 AND attempts >= $4
                     RETURNING input_bytes",
                );
                let query = query.bind(&space.tenant_id).bind(&space.plugin).bind(now);
                let query = query.bind(i64::from(max_attempts)).bind(now_millis());
                let crashed = query.fetch_all(&mut *db).await?;
                give_up(&mut db, &space, &crashed).await?;
                let query = sqlx::query(
                    "UPDATE jobs SET state = 'queued', lease = NULL, leased_until_millis = NULL,
                         expires_at_millis = CASE WHEN expires_at_millis < $4 THEN $4
                                             ELSE expires_at_millis END
                     WHERE tenant_id = $1 AND plugin = $2 AND state = 'running'
                         AND leased_until_millis < $3",
                );
                let query = query.bind(&space.tenant_id).bind(&space.plugin).bind(now);
                let query = query.bind(now_millis() + RESTART_MILLIS);
                query.execute(&mut *db).await?;
                db.commit().await?;
            }
            Ok(())
        })
        .await
    }
}
