//! Durable jobs: what their plugin does with them. `running` and `expiry` have what the server
//! does.

mod expiry;
mod running;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use sqlx::{Any, AnyConnection, AssertSqlSafe, Transaction};

pub use running::{Claimed, Ending, LEASE};

use crate::store::now_millis;
use crate::values::name_range;
use crate::{Error, Result, Store, ValueSpace};

/// What a job counts for beyond its id and its data, so that empty ones cannot fill the disk.
const ROW_BYTES: i64 = 256;

/// Well within the parameters that either database allows a statement.
const ROWS_AT_ONCE: usize = 500;

/// The most data in one page of jobs, beyond its last job's.
const PAGE_BYTES: i64 = 4 << 20;

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// It waits.
    Queued,
    /// It has been claimed.
    Running,
    /// Its data is its result.
    Done,
    /// Its data is its error.
    Failed,
    /// Its plugin took it back.
    Cancelled,
    /// It waited too long.
    Expired,
    /// It was claimed as often as a job may be, and never ended.
    Crashed,
}

/// A job, as its plugin reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRecord {
    /// Its name in its queue.
    pub id: String,
    /// How far it has come.
    pub state: JobState,
    /// How often it was started.
    pub attempts: i64,
    /// Since the Unix epoch.
    pub ended_at_millis: Option<i64>,
    /// Empty until it has ended.
    pub data: Vec<u8>,
}

/// Jobs to queue together.
pub struct Submission {
    /// Each id with its input.
    pub jobs: Vec<(String, Vec<u8>)>,
    /// How long each may wait to start.
    pub wait_millis: i64,
    /// How long each is kept once it has ended.
    pub keep_millis: i64,
    /// The most jobs that the queue may then have queued or running.
    pub max_unfinished: u64,
    /// The most that all of its jobs may then count for.
    pub max_bytes: u64,
}

/// The jobs of some prefix that are in one state.
#[derive(Debug, Clone, Copy)]
pub struct JobCount {
    /// Their state.
    pub state: JobState,
    /// How many there are.
    pub jobs: i64,
    /// The size of their inputs, or of their results or errors.
    pub data_bytes: i64,
    /// When the last of them ended, since the Unix epoch.
    pub ended_at_millis: Option<i64>,
}

type Row = (Vec<u8>, String, i64, Option<i64>, Vec<u8>);

/// The columns of a [`Row`]. Here and in updates, `COALESCE` is for SQLite, whose `substr` of an
/// empty blob is null.
macro_rules! row {
    () => {
        "name, state, attempts, ended_at_millis,
         COALESCE(CASE WHEN ended_at_millis IS NULL THEN substr(data, 1, 0) END, data)"
    };
}

/// One queue's jobs whose names are from `$3` and below `$4`.
macro_rules! in_range {
    () => {
        "tenant_id = $1 AND plugin = $2 AND name >= $3 AND name < $4"
    };
}

/// The first `$5` of those, in the state `$6` if it is not null.
macro_rules! first_in_state {
    () => {
        " AND ($6 IS NULL OR $6 = CASE WHEN state IN ('queued', 'running', 'done') THEN state
                                       ELSE 'failed' END)
          ORDER BY name LIMIT $5"
    };
}

/// Binds the parameters of `in_range!`.
macro_rules! ranged {
    ($query:expr, $space:expr, $prefix:expr, $after:expr) => {{
        let (first, end) = name_range($prefix, $after);
        let query = $query.bind(&$space.tenant_id).bind(&$space.plugin);
        query.bind(first).bind(end)
    }};
}

impl JobState {
    fn parse(text: &str) -> Result<Self> {
        Ok(match text {
            "queued" => Self::Queued,
            "running" => Self::Running,
            "done" => Self::Done,
            "failed" => Self::Failed,
            "cancelled" => Self::Cancelled,
            "expired" => Self::Expired,
            "crashed" => Self::Crashed,
            _ => return Err(Error::Damaged(format!("a job has the state {text:?}"))),
        })
    }
}

impl JobRecord {
    fn new((name, state, attempts, ended_at_millis, data): Row) -> Result<Self> {
        Ok(Self {
            id: String::from_utf8_lossy(&name).into_owned(),
            state: JobState::parse(&state)?,
            attempts,
            ended_at_millis,
            data,
        })
    }
}

impl Store {
    /// Queues the jobs whose ids are free. False, with nothing queued, if they do not all fit.
    pub async fn submit_jobs(&self, space: &ValueSpace, new: Submission) -> Result<bool> {
        self.in_time(async move {
            let mut db = self.writes.begin().await?;
            let count = new.jobs.len() as i64;
            let submitted: i64 = sqlx::query_scalar(
                "INSERT INTO job_queues (tenant_id, plugin, submitted, unfinished, bytes)
                 VALUES ($1, $2, $3, 0, 0)
                 ON CONFLICT (tenant_id, plugin) DO UPDATE SET submitted = job_queues.submitted + $3
                 RETURNING submitted",
            )
            .bind(&space.tenant_id)
            .bind(&space.plugin)
            .bind(count)
            .fetch_one(&mut *db)
            .await?;

            let mut sizes = Vec::new();
            let mut numbers = submitted - count..;
            for chunk in new.jobs.chunks(ROWS_AT_ONCE) {
                let mut query = sqlx::query_scalar::<_, i64>(insertion(chunk.len()))
                    .bind(&space.tenant_id)
                    .bind(&space.plugin)
                    .bind(new.keep_millis)
                    .bind(now_millis() + new.wait_millis);
                for ((id, input), number) in chunk.iter().zip(&mut numbers) {
                    query = query.bind(id.as_bytes()).bind(number);
                    query = query.bind(size(id, input)).bind(&input[..]);
                }
                sizes.extend(query.fetch_all(&mut *db).await?);
            }
            let added = sizes.len() as i64;
            let (unfinished, bytes) = adjust(&mut db, space, added, sizes.iter().sum()).await?;
            if added > 0 && (unfinished as u64 > new.max_unfinished || bytes as u64 > new.max_bytes)
            {
                db.rollback().await?;
                return Ok(false);
            }
            db.commit().await?;
            Ok(true)
        })
        .await
    }

    /// The job with this id.
    pub async fn job(&self, space: &ValueSpace, id: &str) -> Result<Option<JobRecord>> {
        self.in_time(async move {
            let query = sqlx::query_as(concat!(
                "SELECT ",
                row!(),
                " FROM jobs WHERE tenant_id = $1 AND plugin = $2 AND name = $3"
            ));
            let query = query.bind(&space.tenant_id).bind(&space.plugin);
            let row = query
                .bind(id.as_bytes())
                .fetch_optional(&self.reads)
                .await?;
            row.map(JobRecord::new).transpose()
        })
        .await
    }

    /// Removes and returns a job, if it has ended.
    pub async fn collect_job(&self, space: &ValueSpace, id: &str) -> Result<Option<JobRecord>> {
        self.in_time(async move {
            // Most calls are polls for a job that has not, and need not wait for the writer.
            let seen = self.job(space, id).await?;
            if seen.is_none_or(|job| job.ended_at_millis.is_none()) {
                return Ok(None);
            }
            let mut db = self.lock_queue(space).await?;
            let query = sqlx::query_as(
                "DELETE FROM jobs
                 WHERE tenant_id = $1 AND plugin = $2 AND name = $3 AND ended_at_millis IS NOT NULL
                 RETURNING bytes, name, state, attempts, ended_at_millis, data",
            );
            let query = query.bind(&space.tenant_id).bind(&space.plugin);
            let taken = query.bind(id.as_bytes()).fetch_optional(&mut *db).await?;
            let Some::<(i64, _, _, _, _, _)>((bytes, name, state, attempts, ended, data)) = taken
            else {
                return Ok(None);
            };
            let job = JobRecord::new((name, state, attempts, ended, data))?;
            adjust(&mut db, space, 0, -bytes).await?;
            db.commit().await?;
            Ok(Some(job))
        })
        .await
    }

    /// Up to `most` jobs whose ids begin with `prefix` and come after `after`, in byte order.
    /// `state` is `queued`, `running` or `done`, or `failed` for all the others.
    pub async fn jobs(
        &self,
        space: &ValueSpace,
        prefix: &str,
        after: Option<&str>,
        most: usize,
        state: Option<&str>,
    ) -> Result<Vec<JobRecord>> {
        self.in_time(async move {
            // One transaction, so that both statements see the same sizes.
            let mut db = self.snapshot().await?;
            let sizes = sqlx::query_scalar(concat!(
                "SELECT bytes FROM jobs WHERE ",
                in_range!(),
                first_in_state!()
            ));
            let sizes = ranged!(sizes, space, prefix, after)
                .bind(most as i64)
                .bind(state);
            let sizes: Vec<i64> = sizes.fetch_all(&mut *db).await?;
            let mut room = PAGE_BYTES;
            let fitting = sizes.into_iter().take_while(|bytes| {
                let had_room = room > 0;
                room -= bytes;
                had_room
            });
            let rows = sqlx::query_as(concat!(
                "SELECT ",
                row!(),
                " FROM jobs WHERE ",
                in_range!(),
                first_in_state!()
            ));
            let rows = ranged!(rows, space, prefix, after).bind(fitting.count() as i64);
            let rows = rows.bind(state).fetch_all(&mut *db).await?;
            rows.into_iter().map(JobRecord::new).collect()
        })
        .await
    }

    /// Counts the jobs whose ids begin with `prefix`, by state.
    pub async fn count_jobs(&self, space: &ValueSpace, prefix: &str) -> Result<Vec<JobCount>> {
        self.in_time(async move {
            // Grouping by an expression keeps the planner to the names' index.
            let query = sqlx::query_as(concat!(
                "SELECT state || '', COUNT(*), CAST(SUM(bytes - LENGTH(name) - $5) AS BIGINT), MAX(ended_at_millis)
                 FROM jobs WHERE ",
                in_range!(),
                " GROUP BY state || ''"
            ));
            let query = ranged!(query, space, prefix, None).bind(ROW_BYTES);
            let count = |(state, jobs, data_bytes, ended_at_millis): (String, _, _, _)| {
                Ok(JobCount {
                    state: JobState::parse(&state)?,
                    jobs,
                    data_bytes,
                    ended_at_millis,
                })
            };
            let rows = query.fetch_all(&self.reads).await?;
            rows.into_iter().map(count).collect()
        })
        .await
    }

    /// Ends the queued jobs whose ids begin with `prefix`.
    pub async fn cancel_jobs(&self, space: &ValueSpace, prefix: &str) -> Result<()> {
        self.in_time(async move {
            let mut db = self.lock_queue(space).await?;
            let query = sqlx::query_scalar(concat!(
                "UPDATE jobs SET state = 'cancelled', data = COALESCE(substr(data, 1, 0), data),
                     bytes = bytes - input_bytes,
                     ended_at_millis = $5, expires_at_millis = $5 + keep_millis
                 WHERE state = 'queued' AND ",
                in_range!(),
                " RETURNING input_bytes"
            ));
            let query = ranged!(query, space, prefix, None).bind(now_millis());
            let cancelled = query.fetch_all(&mut *db).await?;
            give_up(&mut db, space, &cancelled).await?;
            Ok(db.commit().await?)
        })
        .await
    }

    /// Forgets the jobs whose ids begin with `prefix`.
    pub async fn remove_jobs(&self, space: &ValueSpace, prefix: &str) -> Result<()> {
        self.in_time(async move {
            let mut db = self.lock_queue(space).await?;
            let query = sqlx::query_as(concat!(
                "DELETE FROM jobs WHERE ",
                in_range!(),
                " RETURNING bytes, ended_at_millis"
            ));
            let query = ranged!(query, space, prefix, None);
            let removed: Vec<(i64, Option<i64>)> = query.fetch_all(&mut *db).await?;
            let unfinished = removed.iter().filter(|(_, ended)| ended.is_none()).count();
            let bytes: i64 = removed.iter().map(|(bytes, _)| bytes).sum();
            adjust(&mut db, space, -(unfinished as i64), -bytes).await?;
            Ok(db.commit().await?)
        })
        .await
    }

    /// A transaction that a queue's other writers wait for. Each takes the queue's row before any
    /// job's, so none can deadlock. SQLite has only one writer anyway.
    async fn lock_queue(&self, space: &ValueSpace) -> Result<Transaction<'static, Any>> {
        let mut db = self.writes.begin().await?;
        if self.is_shared() {
            let lock = "SELECT 1 FROM job_queues WHERE tenant_id = $1 AND plugin = $2 FOR UPDATE";
            let lock = sqlx::query(lock).bind(&space.tenant_id).bind(&space.plugin);
            lock.execute(&mut *db).await?;
        }
        Ok(db)
    }
}

/// The parameters are the tenant, the plugin, `keep_millis` and the deadline, then four a job.
fn insertion(rows: usize) -> AssertSqlSafe<String> {
    let mut sql = "INSERT INTO jobs (tenant_id, plugin, keep_millis, expires_at_millis, state,
                       attempts, name, number, bytes, data, input_bytes) VALUES "
        .to_owned();
    for row in 0..rows {
        let [name, number, bytes, data] = [5, 6, 7, 8].map(|first| first + 4 * row);
        let comma = if row == 0 { "" } else { "," };
        let _ = write!(
            sql,
            "{comma}($1, $2, $3, $4, 'queued', 0, ${name}, ${number}, ${bytes}, ${data}, LENGTH(${data}))"
        );
    }
    AssertSqlSafe(sql + " ON CONFLICT (tenant_id, plugin, name) DO NOTHING RETURNING bytes")
}

fn size(id: &str, data: &[u8]) -> i64 {
    ROW_BYTES + (id.len() + data.len()) as i64
}

/// Counts jobs as ended with no result, by the sizes of their inputs.
async fn give_up(db: &mut AnyConnection, space: &ValueSpace, inputs: &[i64]) -> Result<()> {
    let (jobs, bytes) = (inputs.len() as i64, inputs.iter().sum::<i64>());
    adjust(db, space, -jobs, -bytes).await.map(drop)
}

/// Adds to a queue's totals, and returns them.
async fn adjust(
    db: &mut AnyConnection,
    space: &ValueSpace,
    unfinished: i64,
    bytes: i64,
) -> Result<(i64, i64)> {
    let query = sqlx::query_as(
        "UPDATE job_queues SET unfinished = unfinished + $3, bytes = bytes + $4
         WHERE tenant_id = $1 AND plugin = $2 RETURNING unfinished, bytes",
    );
    let query = query.bind(&space.tenant_id).bind(&space.plugin);
    let totals = query.bind(unfinished).bind(bytes).fetch_optional(db);
    Ok(totals.await?.unwrap_or_default())
}
