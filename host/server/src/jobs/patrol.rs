//! In a fleet, finds the jobs that were submitted elsewhere, and those whose replica has died.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sconce_store::LEASE;

use super::Queues;

const PAUSE: Duration = Duration::from_millis(500);

/// Runs for as long as the server does.
pub async fn patrol(queues: Arc<Queues>) {
    // An outage lets every lease run out, so their holders first get time to renew them.
    let mut steady_since = Instant::now();
    loop {
        let round = async {
            if steady_since.elapsed() > LEASE / 2 {
                let attempts = queues.limits.job_attempts;
                queues.store.recover_jobs(attempts).await?;
            }
            queues.stir_all().await
        };
        if let Err(cause) = round.await {
            steady_since = Instant::now();
            if !queues.store.is_down() {
                tracing::warn!(%cause, "cannot look for other replicas' jobs");
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}
