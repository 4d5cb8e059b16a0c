//! Being one of several replicas on one PostgreSQL database. docs/fleet.md is the manual.
//!
//! A replica serves from memory, as a lone server does. Several times a second it *beats*: it
//! writes one row, and reads the others' rows and the number of the last change. No replica leads,
//! and none talks to another.

mod beats;
mod changes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sconce_store::{Database, Error, Store, random_hex};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::http::App;
use crate::tenants::Peers;

/// Names the database, for the server and for `sconce store`.
pub const DATABASE_VARIABLE: &str = "SCONCE_DATABASE";

/// How long a start waits for a database that cannot be reached.
const START_PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// This replica's part in its fleet.
pub struct Fleet {
    /// New with each run.
    pub id: String,
    store: Store,
    /// The other replicas.
    pub peers: Arc<Peers>,
    progress: parking_lot::Mutex<changes::Progress>,
    /// Held while changes are read and applied.
    following: tokio::sync::Mutex<()>,
    has_news: Notify,
    /// The month's totals may have missed something.
    was_apart: Notify,
    /// Whether the last beat failed.
    is_failing: AtomicBool,
    leaving: CancellationToken,
}

/// Reads `--database`. Clap does not, since its errors would repeat the password.
pub fn database(url: Option<&str>) -> Result<Option<Database>> {
    let given = url.filter(|url| !url.trim().is_empty());
    let database = given.map(str::parse::<Database>).transpose();
    database.with_context(|| format!("--database, or {DATABASE_VARIABLE}, is wrong"))
}

/// Opens the shared store. Without it no key is known, so there is nothing to do but wait.
pub async fn connect(database: &Database) -> Result<Store> {
    let (began, mut has_warned) = (Instant::now(), false);
    loop {
        match Store::connect(database).await {
            Err(Error::Unreachable(cause)) if began.elapsed() < START_PATIENCE => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%database, cause, "waiting for the database");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            store => return store.with_context(|| format!("cannot use {database}")),
        }
    }
}

impl Fleet {
    /// `None` if the store is this server's alone. Call it before anything is read from the store,
    /// so that no change falls between the two.
    pub async fn of(store: &Store) -> sconce_store::Result<Option<Self>> {
        if !store.is_shared() {
            return Ok(None);
        }
        store.forget_replicas().await?;
        let progress = changes::Progress::from(store.last_change().await?);
        Ok(Some(Self {
            id: format!("replica_{}", random_hex(8)),
            store: store.clone(),
            peers: Arc::default(),
            progress: progress.into(),
            following: Default::default(),
            has_news: Notify::new(),
            was_apart: Notify::new(),
            is_failing: AtomicBool::new(false),
            leaving: CancellationToken::new(),
        }))
    }

    /// Catches up with what happened during the start, and from then on keeps up.
    pub async fn join(self: &Arc<Self>, app: &Arc<App>) {
        self.catch_up(app).await;
        self.catch_up_on_plugins(app, None).await;
        self.beat(app, false).await;
        let replicas = self.peers.replicas();
        tracing::info!(replica = self.id, replicas, "joined the fleet");
        tokio::spawn(self.clone().keep_beating(app.clone()));
        tokio::spawn(self.clone().keep_following(app.clone()));
        tokio::spawn(self.clone().keep_counting_months(app.clone()));
    }
}
