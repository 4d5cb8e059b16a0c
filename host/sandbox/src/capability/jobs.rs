//! Work that outlasts a request, in a queue for each plugin and tenant.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::over_limit;
use super::storage::{Storage, Stored, check_key};
use crate::{Error, Job, JobCounts, Plugin, Scope, Space};

/// The size of a job's input, and of its result.
pub(crate) const MAX_JOB_BYTES: usize = 16 << 20;
const MAX_SUBMITTED: usize = 100_000;
const MAX_FOUND: usize = 1000;

const STATES: [&str; 4] = ["queued", "running", "done", "failed"];

const DAY: Duration = Duration::from_secs(86_400);
const LONGEST: Duration = DAY.saturating_mul(30);

/// What a tenant pays for each job that the store writes or counts, beside the call itself.
const ROW_COST: Duration = Duration::from_micros(1);

/// Where jobs are kept. Each method is the contract's function of that name.
#[allow(missing_docs)]
pub trait JobStore: Send + Sync {
    /// The inner error is a refusal for the plugin.
    fn submit<'a>(&'a self, space: &'a Space, new: NewJobs) -> Stored<'a, Result<(), Error>>;

    fn get<'a>(&'a self, space: &'a Space, id: &'a str) -> Stored<'a, Option<Job>>;

    fn collect<'a>(&'a self, space: &'a Space, id: &'a str) -> Stored<'a, Option<Job>>;

    fn find<'a>(&'a self, space: &'a Space, search: &'a JobSearch) -> Stored<'a, Vec<Job>>;

    fn count<'a>(&'a self, space: &'a Space, prefix: &'a str) -> Stored<'a, JobCounts>;

    fn cancel<'a>(&'a self, space: &'a Space, prefix: &'a str) -> Stored<'a, ()>;

    fn remove<'a>(&'a self, space: &'a Space, prefix: &'a str) -> Stored<'a, ()>;
}

/// Jobs to queue together.
pub struct NewJobs {
    /// Each id with its input.
    pub jobs: Vec<(String, Vec<u8>)>,
    /// How long each may wait to start.
    pub wait: Duration,
    /// How long each is kept once it has ended.
    pub keep: Duration,
}

/// Which jobs to find.
pub struct JobSearch {
    /// What their ids start with.
    pub prefix: String,
    /// The id that theirs come after.
    pub after: Option<String>,
    /// How many.
    pub most: usize,
    /// The name of one of the contract's states.
    pub state: Option<&'static str>,
}

/// A plugin's way to its queue.
pub(crate) struct Queue {
    scope: Arc<Scope>,
    storage: Storage,
    store: Arc<dyn JobStore>,
}

impl Queue {
    pub(crate) fn open(scope: &Arc<Scope>, plugin: &Plugin) -> Result<Self, Error> {
        plugin.grants.jobs()?;
        Ok(Self {
            scope: scope.clone(),
            storage: Storage::new(scope, plugin),
            store: scope.sandbox.jobs.clone(),
        })
    }

    pub(crate) async fn submit(
        self,
        jobs: Vec<(String, Vec<u8>)>,
        options: String,
    ) -> Result<(), Error> {
        if jobs.len() > MAX_SUBMITTED || jobs.iter().any(|(_, input)| input.len() > MAX_JOB_BYTES) {
            return Err(over_limit(format!(
                "one call may submit {MAX_SUBMITTED} jobs, of {MAX_JOB_BYTES} bytes each"
            )));
        }
        jobs.iter().try_for_each(|(id, _)| check_key(id))?;
        let options = parse(&options)?;
        let (wait, keep) = (time(&options, "wait_ms")?, time(&options, "keep_ms")?);
        let cost = ROW_COST * jobs.len() as u32;
        self.scope.account().throttle.charge(cost);
        let new = NewJobs { jobs, wait, keep };
        let submit = |space| async move { self.store.submit(&space, new).await };
        self.storage.in_space(submit).await?
    }

    pub(crate) async fn get(self, id: String) -> Result<Option<Job>, Error> {
        check_key(&id)?;
        let get = |space| async move { self.store.get(&space, &id).await };
        self.storage.in_space(get).await
    }

    pub(crate) async fn collect(self, id: String) -> Result<Option<Job>, Error> {
        check_key(&id)?;
        let collect = |space| async move { self.store.collect(&space, &id).await };
        self.storage.in_space(collect).await
    }

    pub(crate) async fn find(
        self,
        prefix: String,
        after: Option<String>,
        most: usize,
        options: String,
    ) -> Result<Vec<Job>, Error> {
        check_key(&prefix)?;
        after.as_deref().map_or(Ok(()), check_key)?;
        let asked = parse(&options)?["state"].clone();
        let state = STATES.into_iter().find(|state| asked == *state);
        if state.is_none() && !asked.is_null() {
            let message = format!("`state` must be one of {}", STATES.join(", "));
            return Err(Error::invalid_option("state", message));
        }
        let search = JobSearch {
            prefix,
            after,
            most: most.min(MAX_FOUND),
            state,
        };
        let find = |space| async move { self.store.find(&space, &search).await };
        self.storage.in_space(find).await
    }

    pub(crate) async fn count(self, prefix: String) -> Result<JobCounts, Error> {
        check_key(&prefix)?;
        let count = |space| async move { self.store.count(&space, &prefix).await };
        let counts = self.storage.in_space(count).await?;
        let rows = counts.queued + counts.running + counts.done + counts.failed;
        self.scope.account().throttle.charge(ROW_COST * rows);
        Ok(counts)
    }

    pub(crate) async fn cancel(self, prefix: String) -> Result<(), Error> {
        check_key(&prefix)?;
        let cancel = |space| async move { self.store.cancel(&space, &prefix).await };
        self.storage.in_space(cancel).await
    }

    pub(crate) async fn remove(self, prefix: String) -> Result<(), Error> {
        check_key(&prefix)?;
        let remove = |space| async move { self.store.remove(&space, &prefix).await };
        self.storage.in_space(remove).await
    }
}

fn parse(options: &str) -> Result<Value, Error> {
    serde_json::from_str(if options.is_empty() { "{}" } else { options })
        .map_err(|error| Error::invalid(format!("the options are not JSON: {error}")))
}

fn time(options: &Value, key: &str) -> Result<Duration, Error> {
    if options[key].is_null() {
        return Ok(DAY);
    }
    let time = options[key].as_u64().map(Duration::from_millis);
    time.filter(|&time| time <= LONGEST).ok_or_else(|| {
        let most = LONGEST.as_millis();
        Error::invalid_option(key, format!("`{key}` must be an integer from 0 to {most}"))
    })
}
