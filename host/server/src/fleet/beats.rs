//! The beats, which carry tenants' use between replicas and find out about outages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sconce_store::Beat;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Fleet;
use crate::http::App;
use crate::tenants::Report;

/// The time between beats, and the least when they are urged.
const PAUSE: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

const LEAVE_TIME: Duration = Duration::from_secs(1);

/// How often the month's totals are read, and how they are read again after a gap in the beats,
/// while the others write what they had held back.
const MONTH_PAUSE: Duration = Duration::from_secs(60);
const RECOUNT_PAUSE: Duration = Duration::from_secs(2);
const RECOUNTS: usize = 5;

impl Fleet {
    pub(super) async fn keep_beating(self: Arc<Self>, app: Arc<App>) {
        let beating = async {
            loop {
                let has_heard = self.beat(&app, false).await;
                sleep(if has_heard { SHORTEST_PAUSE } else { PAUSE }).await;
                let _ = timeout(PAUSE, self.peers.urged.notified()).await;
            }
        };
        self.leaving.run_until_cancelled(beating).await;
    }

    /// Tells the others its last use, and that they need not wait for it or leave it a share.
    pub async fn leave(&self, app: &App) {
        self.leaving.cancel();
        let _ = timeout(LEAVE_TIME, self.beat(app, true)).await;
    }

    /// Whether it got through.
    pub(super) async fn beat(&self, app: &App, is_last: bool) -> bool {
        let (tenants, peers) = (&app.access.tenants, &self.peers);
        let mut own = peers.report(tenants);
        own.has_left = is_last;
        let applied = self.progress.lock().applied();
        let report = json!(own).to_string();
        let beat = Beat {
            replica: &self.id,
            applied: if is_last { i64::MAX } else { applied },
            report: &report,
        };
        let heard = self.store.beat(&beat).await;
        let was_failing = self.is_failing.swap(heard.is_err(), Relaxed);
        let heard = match heard {
            Ok(heard) => heard,
            Err(cause) => {
                if !was_failing {
                    tracing::error!(%cause, "lost the database; serving from memory");
                }
                peers.forget_pending(tenants, &HashMap::new());
                return false;
            }
        };
        if was_failing {
            tracing::info!("the database is back");
        }
        if was_failing || !peers.is_in_touch() {
            self.was_apart.notify_one();
        }
        if heard.last_change != self.progress.lock().heard {
            self.has_news.notify_one();
        }
        let read = |(replica, report): (String, String)| {
            (
                replica,
                serde_json::from_str::<Report>(&report).unwrap_or_default(),
            )
        };
        peers.hear(tenants, &own, heard.reports.into_iter().map(read).collect());
        true
    }

    /// Beats keep the month's totals close, and the store makes up for those that were missed.
    pub(super) async fn keep_counting_months(self: Arc<Self>, app: Arc<App>) {
        let mut recounts: usize = 0;
        loop {
            let pause = if recounts > 0 {
                RECOUNT_PAUSE
            } else {
                MONTH_PAUSE
            };
            recounts = match timeout(pause, self.was_apart.notified()).await {
                Ok(()) => RECOUNTS,
                Err(_) => recounts.saturating_sub(1),
            };
            // If either fails, the next round does its work.
            let _ = app.access.tenants.count_month(recounts == 0).await;
            app.access.audit.flush().await;
        }
    }
}
