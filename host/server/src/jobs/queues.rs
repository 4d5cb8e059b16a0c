//! What plugins do with their jobs, on the store.

use std::collections::HashSet;

use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use sconce_sandbox::{
    Error, Job, JobCounts, JobSearch, JobState, JobStore, NewJobs, Space, Stored,
};
use sconce_store::{JobRecord, JobState as Kept, Store, Submission, ValueSpace};
use serde_json::json;
use tokio::sync::Notify;

use super::JobArgs;
use crate::values::stored;

/// What a client is told to wait when a queue is full.
const RETRY_SECONDS: u64 = 30;

/// Every plugin's queue for every tenant.
pub struct Queues {
    pub(super) store: Store,
    pub(super) limits: JobArgs,
    /// Those that may have a job to start which the runner has not heard of.
    stirred: Mutex<HashSet<ValueSpace>>,
    pub(super) changed: Notify,
}

impl Queues {
    /// Keeps them in this store.
    pub fn new(store: Store, limits: JobArgs) -> Self {
        Self {
            store,
            limits,
            stirred: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub(super) fn stir(&self, space: ValueSpace) {
        self.stirred.lock().insert(space);
        self.changed.notify_one();
    }

    /// Stirs every queue that has a job to start.
    pub(super) async fn stir_all(&self) -> sconce_store::Result<()> {
        let waiting = self.store.waiting_job_queues().await?;
        waiting.into_iter().for_each(|space| self.stir(space));
        Ok(())
    }

    pub(super) fn take_stirred(&self) -> HashSet<ValueSpace> {
        std::mem::take(&mut self.stirred.lock())
    }

    fn full(&self) -> Error {
        let (jobs, bytes) = (self.limits.job_queue, self.limits.job_storage);
        let message = format!(
            "the queue is full: it may hold {jobs} unfinished jobs, and {bytes} with the results; wait \
             for some to end, and collect or delete those"
        );
        Error::new(429, "job_queue_full", message).with_retry_after(RETRY_SECONDS)
    }
}

impl JobStore for Queues {
    fn submit<'a>(&'a self, space: &'a Space, new: NewJobs) -> Stored<'a, Result<(), Error>> {
        let submission = Submission {
            jobs: new.jobs,
            wait_millis: new.wait.as_millis() as i64,
            keep_millis: new.keep.as_millis() as i64,
            max_unfinished: self.limits.job_queue as u64,
            max_bytes: self.limits.job_storage.as_u64(),
        };
        answer(async move {
            let fits = self.store.submit_jobs(&stored(space), submission).await?;
            self.stir(stored(space));
            Ok(fits.then_some(()).ok_or_else(|| self.full()))
        })
    }

    fn get<'a>(&'a self, space: &'a Space, id: &'a str) -> Stored<'a, Option<Job>> {
        answer(async move { Ok(self.store.job(&stored(space), id).await?.map(job)) })
    }

    fn collect<'a>(&'a self, space: &'a Space, id: &'a str) -> Stored<'a, Option<Job>> {
        answer(async move {
            let collected = self.store.collect_job(&stored(space), id).await?;
            Ok(collected.inspect(|_| self.stir(stored(space))).map(job))
        })
    }

    fn find<'a>(&'a self, space: &'a Space, search: &'a JobSearch) -> Stored<'a, Vec<Job>> {
        answer(async move {
            let (space, after) = (stored(space), search.after.as_deref());
            let found = (self.store).jobs(&space, &search.prefix, after, search.most, search.state);
            let found = found.await?;
            Ok(found.into_iter().map(job).collect())
        })
    }

    fn count<'a>(&'a self, space: &'a Space, prefix: &'a str) -> Stored<'a, JobCounts> {
        answer(async move {
            let all = self.store.count_jobs(&stored(space), prefix).await?;
            let sum = |states: &[Kept]| {
                let those = all.iter().filter(|count| states.contains(&count.state));
                those.map(|count| count.jobs as u32).sum()
            };
            let bytes = self.store.job_bytes(&stored(space)).await?;
            let done = all.iter().find(|count| count.state == Kept::Done);
            let last_ended = all.iter().filter_map(|count| count.ended_at_millis).max();
            Ok(JobCounts {
                queued: sum(&[Kept::Queued]),
                running: sum(&[Kept::Running]),
                done: sum(&[Kept::Done]),
                failed: sum(&[Kept::Failed, Kept::Cancelled, Kept::Expired, Kept::Crashed]),
                extra: json!({
                    "cancelled": sum(&[Kept::Cancelled]),
                    "expired": sum(&[Kept::Expired]),
                    "full": bytes > self.limits.job_storage.as_u64(),
                    "result_bytes": done.map_or(0, |done| done.data_bytes),
                    "ended_at_ms": last_ended,
                })
                .to_string(),
            })
        })
    }

    fn cancel<'a>(&'a self, space: &'a Space, prefix: &'a str) -> Stored<'a, ()> {
        answer(async move {
            self.store.cancel_jobs(&stored(space), prefix).await?;
            self.stir(stored(space));
            Ok(())
        })
    }

    fn remove<'a>(&'a self, space: &'a Space, prefix: &'a str) -> Stored<'a, ()> {
        answer(async move {
            self.store.remove_jobs(&stored(space), prefix).await?;
            self.stir(stored(space));
            Ok(())
        })
    }
}

fn answer<'a, T>(call: impl Future<Output = sconce_store::Result<T>> + Send + 'a) -> Stored<'a, T> {
    call.map_err(|error| error.to_string()).boxed()
}

/// An error as the store keeps it.
pub(super) fn encode(error: &Error) -> Vec<u8> {
    let fields = json!([error.status, error.code, error.message, error.extra]);
    fields.to_string().into_bytes()
}

fn decode(bytes: &[u8]) -> Error {
    match serde_json::from_slice(bytes) {
        Ok((status, code, message, extra)) => Error {
            status,
            code,
            message,
            extra,
        },
        Err(_) => Error::new(503, "storage_failed", "the job's stored error is damaged"),
    }
}

fn job(record: JobRecord) -> Job {
    let attempts = record.attempts;
    let failed = |status, code, message: &str| JobState::Failed(Error::new(status, code, message));
    let state = match record.state {
        Kept::Queued => JobState::Queued,
        Kept::Running => JobState::Running,
        Kept::Done => JobState::Done(record.data),
        Kept::Failed => JobState::Failed(decode(&record.data)),
        Kept::Cancelled => failed(409, "job_cancelled", "the job was cancelled before it ran"),
        Kept::Expired => failed(504, "job_expired", "the job waited too long to start"),
        Kept::Crashed => {
            let message =
                format!("the server died while the job ran, and it was tried {attempts} times");
            failed(500, "job_crashed", &message)
        }
    };
    let extra = json!({ "attempts": attempts, "ended_at_ms": record.ended_at_millis });
    Job {
        id: record.id,
        state,
        extra: extra.to_string(),
    }
}
