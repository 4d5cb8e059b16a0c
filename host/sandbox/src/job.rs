//! One attempt at a job, by its plugin's worker.

use std::sync::Arc;
use std::time::Instant;

use crate::bindings::worker;
use crate::capability::jobs::MAX_JOB_BYTES;
use crate::instance::Instance;
use crate::{Error, Guard, Plugin, Scope};

/// Runs a job, within the limits of a request.
pub async fn run_job(
    scope: &Arc<Scope>,
    plugin: &Arc<Plugin>,
    id: &str,
    input: &[u8],
    attempts: i64,
) -> Result<Vec<u8>, Error> {
    let began = Instant::now();
    if let Some(recorder) = scope.recorder() {
        recorder.routed("job", "", plugin);
    }
    let outcome = scope.attend(plugin, |warden| async move {
        let mut instance = Instance::<worker::Guest>::start_under(warden.clone()).await?;
        let extra = serde_json::json!({ "attempts": attempts }).to_string();
        let call = instance
            .functions
            .call_run(&mut instance.store, id, input, &extra);
        let result = warden.run_fallible(call).await?;
        if result.len() > MAX_JOB_BYTES {
            let cause = format!("it returned a result of over {MAX_JOB_BYTES} bytes");
            return Err(warden.blame(Guard::CallSize, &cause));
        }
        Ok(result)
    });
    let outcome = outcome.await;
    let status = outcome.as_ref().map_or_else(|error| error.status, |_| 200);
    if let Some(recorder) = scope.recorder() {
        recorder.ended(status, outcome.as_ref().err());
    }
    let usage = scope.work.lock().usage;
    // Not the job's id, nor an error's code, since the plugin writes those.
    tracing::info!(
        id = scope.request_id(),
        tenant = scope.tenant_name(),
        plugin = plugin.name(),
        status,
        prompt_tokens = usage.prompt_tokens,
        cached_tokens = usage.cached_tokens,
        output_tokens = usage.output_tokens,
        ms = began.elapsed().as_millis() as u64,
        "job"
    );
    outcome
}
