//! Decides whose job starts next. With no jobs it never wakes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sconce_store::ValueSpace;
use tokio::task::{Id, JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Queues;
use super::attempt::{Attempt, SHORT_REST};
use super::patrol::patrol;
use crate::http::App;
use crate::tenants::Tenant;

/// The task that runs jobs.
pub struct Runner {
    task: JoinHandle<()>,
    stopping: CancellationToken,
}

struct Dispatcher {
    app: Arc<App>,
    queues: Arc<Queues>,
    stopping: CancellationToken,
    /// The queues that may have a job to start.
    lines: HashMap<ValueSpace, Line>,
    tasks: JoinSet<Option<Duration>>,
    running: HashMap<Id, ValueSpace>,
    /// The one job that may be on its last attempt. If a job kills the server each time, those that
    /// ran beside it are not given up with it.
    last_attempt: Option<Id>,
    /// The queues that may have another such job.
    passed_over: HashSet<ValueSpace>,
}

struct Line {
    tenant: Arc<Tenant>,
    /// When it last started a job, or when it may again after a rest.
    turn: Instant,
}

impl Runner {
    /// Takes up the jobs that the last run left.
    pub async fn start(app: Arc<App>, queues: Arc<Queues>) -> Result<Self> {
        let store = &queues.store;
        let stopping = CancellationToken::new();
        if store.is_shared() {
            let patrol = patrol(queues.clone());
            tokio::spawn(stopping.clone().run_until_cancelled_owned(patrol));
        } else {
            // A server whose disk is full still serves. Those jobs wait for the next start.
            if let Err(cause) = store.recover_jobs(queues.limits.job_attempts).await {
                tracing::error!(%cause, "cannot queue the interrupted jobs again");
            }
            queues.stir_all().await.context("cannot read the jobs")?;
        }
        let dispatcher = Dispatcher {
            app,
            queues,
            stopping: stopping.clone(),
            lines: HashMap::new(),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            last_attempt: None,
            passed_over: HashSet::new(),
        };
        let task = tokio::spawn(dispatcher.run());
        Ok(Self { task, stopping })
    }

    /// Puts the running jobs back in their queues, with no attempt counted.
    pub async fn stop(self) {
        self.stopping.cancel();
        let _ = self.task.await;
    }
}

impl Dispatcher {
    async fn run(mut self) {
        while !self.stopping.is_cancelled() {
            let now = Instant::now();
            let next_pass = self.pass().await.unwrap_or_else(|cause| {
                if !self.queues.store.is_down() {
                    tracing::warn!(%cause, "the store failed, so jobs wait");
                }
                Some(Instant::now() + SHORT_REST)
            });
            let turns = self.lines.values().map(|line| line.turn);
            let due = turns.filter(|&turn| turn > now).chain(next_pass).min();
            tokio::select! {
                () = self.stopping.cancelled() => {}
                () = self.queues.changed.notified() => {}
                Some(ended) = self.tasks.join_next_with_id() => {
                    let (id, rest) = ended.unwrap_or_else(|panic| (panic.id(), None));
                    self.ended(id, rest);
                }
                () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
            }
        }
        while self.tasks.join_next().await.is_some() {}
    }

    /// Starts what may start. Returns when the next job expires.
    async fn pass(&mut self) -> sconce_store::Result<Option<Instant>> {
        let queues = self.queues.clone();
        let expiry = queues.store.next_job_expiry().await?;
        if expiry == Some(0) {
            let swept = queues.store.sweep_jobs().await?;
            swept.into_iter().for_each(|space| queues.stir(space));
            return Ok(Some(Instant::now()));
        }
        for space in queues.take_stirred() {
            self.line(space);
        }
        while let Some(space) = self.next_in_line() {
            self.serve(space).await?;
        }
        Ok(expiry.map(|millis| Instant::now() + Duration::from_millis(millis)))
    }

    /// `None` for a tenant that has been removed, with its jobs.
    fn line(&mut self, space: ValueSpace) -> Option<&mut Line> {
        let tenant = self.app.access.tenants.with_id(space.tenant_id())?;
        let turn = Instant::now();
        Some(self.lines.entry(space).or_insert(Line { tenant, turn }))
    }

    /// Of the tenants with the fewest jobs running for their weight, the queue whose turn is oldest.
    fn next_in_line(&self) -> Option<ValueSpace> {
        let (most, now) = (self.queues.limits.max_jobs, Instant::now());
        let ready = self.lines.iter().filter(|(_, line)| line.turn <= now);
        let ranked = ready.filter_map(|(space, line)| {
            let own = self.running_for(space);
            // Otherwise one tenant's long jobs would hold up everyone else's.
            let most = if own == 0 {
                most.saturating_mul(2)
            } else {
                most
            };
            let share = own as f64 / f64::from(line.tenant.settings().weight.max(1));
            (self.running.len() < most).then_some(((share.to_bits(), line.turn), space))
        });
        let (_, space) = ranked.min_by_key(|(rank, _)| *rank)?;
        Some(space.clone())
    }

    /// How many jobs of a queue's tenant are running.
    fn running_for(&self, space: &ValueSpace) -> usize {
        let is_theirs = |other: &&ValueSpace| other.tenant_id() == space.tenant_id();
        self.running.values().filter(is_theirs).count()
    }

    /// Starts a queue's next job, or has the queue rest, or forgets it until it is stirred.
    async fn serve(&mut self, space: ValueSpace) -> sconce_store::Result<()> {
        let tenant = Some(&self.lines[&space].tenant);
        let tenant = tenant.filter(|tenant| tenant.has_room_for_job(self.running_for(&space)));
        let attempt = tenant.and_then(|tenant| Attempt::prepare(&self.app, tenant, &space));
        let (has_more, rest) = match attempt {
            Some(attempt) => (self.start(attempt, &space).await?, Duration::ZERO),
            None => (self.queues.store.has_queued_jobs(&space).await?, SHORT_REST),
        };
        match self.lines.get_mut(&space).filter(|_| has_more) {
            Some(line) => line.turn = Instant::now() + rest,
            None => drop(self.lines.remove(&space)),
        }
        Ok(())
    }

    /// False if the queue has no job that may start.
    async fn start(&mut self, attempt: Attempt, space: &ValueSpace) -> sconce_store::Result<bool> {
        let (queues, stopping) = (self.queues.clone(), self.stopping.clone());
        let last = i64::from(queues.limits.job_attempts).max(2);
        let most_attempts = self.last_attempt.map_or(i64::MAX, |_| last - 1);
        let most_bytes = queues.limits.job_storage.as_u64();
        let claim = queues.store.claim_job(space, most_bytes, most_attempts);
        let Some(job) = claim.await? else {
            self.passed_over
                .extend(self.last_attempt.map(|_| space.clone()));
            return Ok(false);
        };
        let (own, is_last) = (space.clone(), job.attempts >= last);
        let run = async move { attempt.run(&queues, &own, job, &stopping).await };
        let id = self.tasks.spawn(run).id();
        self.running.insert(id, space.clone());
        self.last_attempt = self.last_attempt.or(is_last.then_some(id));
        Ok(true)
    }

    fn ended(&mut self, id: Id, rest: Option<Duration>) {
        if self.last_attempt.take_if(|last| *last == id).is_some() {
            self.passed_over
                .drain()
                .for_each(|space| self.queues.stir(space));
        }
        let line = self.running.remove(&id).and_then(|space| self.line(space));
        if let Some((line, rest)) = line.zip(rest) {
            line.turn = Instant::now() + rest;
        }
    }
}
