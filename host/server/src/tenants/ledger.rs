//! Usage on its way to the store.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use parking_lot::Mutex;
use sconce_store::{Counts, Store, UsageBatch, UsageFilter, UsageKey, random_hex};
use tokio::sync::{Notify, RwLock};

use super::leftovers;

/// How long usage gathers before it is written, and so the most that a crash loses.
const FLUSH_DELAY: Duration = Duration::from_secs(2);

type Rows = BTreeMap<UsageKey, Counts>;

/// The day that usage is counted under.
pub fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

/// Adds up usage in memory, and writes it a moment later.
pub struct Ledger {
    store: Store,
    unwritten: Mutex<Rows>,
    has_unwritten: Notify,
    /// The rows that are on their way. A write that failed may have been made all the same, so
    /// they are sent again unchanged. Held alone meanwhile, so that a reader sees each exactly once.
    moving: RwLock<UsageBatch>,
    is_behind: AtomicBool,
}

impl Ledger {
    /// Starts the task that writes. It sleeps for as long as nothing is used.
    pub(super) fn start(store: Store) -> Arc<Self> {
        let ledger = Arc::new(Self {
            store,
            unwritten: Mutex::default(),
            has_unwritten: Notify::new(),
            moving: RwLock::new(UsageBatch {
                writer: random_hex(12),
                number: 1,
                rows: Rows::new(),
            }),
            is_behind: AtomicBool::new(false),
        });
        let writer = ledger.clone();
        tokio::spawn(async move {
            loop {
                writer.has_unwritten.notified().await;
                tokio::time::sleep(FLUSH_DELAY).await;
                writer.flush().await;
            }
        });
        ledger
    }

    pub(super) fn add(&self, key: &UsageKey, counts: Counts) {
        let mut unwritten = self.unwritten.lock();
        match unwritten.get_mut(key) {
            Some(row) => *row += counts,
            None => {
                unwritten.insert(key.clone(), counts);
                self.has_unwritten.notify_one();
            }
        }
    }

    /// The rows that match, up to this instant.
    pub async fn read(&self, filter: &UsageFilter) -> sconce_store::Result<Rows> {
        let moving = self.moving.read().await;
        let mut rows = self.store.usage(filter).await?;
        let is_missing = !moving.rows.is_empty() && !self.store.has_usage(&moving).await?;
        let missing = moving.rows.iter().filter(|_| is_missing);
        for (key, &counts) in missing.chain(self.unwritten.lock().iter()) {
            if filter.matches(key) {
                *rows.entry(key.clone()).or_default() += counts;
            }
        }
        Ok(rows)
    }

    /// Writes what has gathered. What cannot be written is kept for the next try.
    async fn flush(&self) {
        let mut batch = self.moving.write().await;
        let outcome = async {
            self.send(&mut batch).await?;
            batch.rows = std::mem::take(&mut *self.unwritten.lock());
            self.send(&mut batch).await
        };
        let outcome = outcome.await;
        let was_behind = self.is_behind.swap(outcome.is_err(), Relaxed);
        match outcome {
            Ok(()) if was_behind => tracing::info!("usage has caught up"),
            Ok(()) => {}
            Err(cause) => {
                if !was_behind {
                    tracing::error!(%cause, "usage is waiting in memory");
                }
                self.has_unwritten.notify_one();
            }
        }
    }

    async fn send(&self, batch: &mut UsageBatch) -> sconce_store::Result<()> {
        if !batch.rows.is_empty() {
            self.store.add_usage(batch).await?;
            batch.rows.clear();
            batch.number += 1;
        }
        Ok(())
    }

    /// Writes for the last time. What the store will not take is left in the file `leftovers`, or
    /// else in the log.
    pub async fn close(&self, leftovers: Option<&Path>) {
        self.flush().await;
        let sent = self.moving.read().await.clone();
        let unsent = UsageBatch {
            writer: sent.writer.clone(),
            number: sent.number + 1,
            rows: self.unwritten.lock().clone(),
        };
        let mut left = vec![sent, unsent];
        left.retain(|batch| !batch.rows.is_empty());
        if let Some(path) = leftovers.filter(|_| !left.is_empty()) {
            match leftovers::write(path, &left) {
                Ok(()) => return tracing::warn!(?path, "usage is kept for the next start"),
                Err(cause) => tracing::error!(?path, %cause, "cannot keep usage"),
            }
        }
        for (row, counts) in left.iter().flat_map(|batch| &batch.rows) {
            tracing::error!(
                day = %row.day,
                tenant = row.tenant,
                model = row.model,
                generations = counts.generations,
                prompt_tokens = counts.prompt_tokens,
                cached_tokens = counts.cached_tokens,
                output_tokens = counts.output_tokens,
                "usage was not stored"
            );
        }
    }

    /// Whether the last try to write failed.
    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Relaxed)
    }
}
