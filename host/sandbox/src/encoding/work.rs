//! Inputs in the engine, admitted by their tenant and counted against it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sconce_engine::{Encoded, Encoding};
use sconce_models::Input;

use crate::trace::GenerationTrace;
use crate::{Error, Scope, ServedModel, Usage};

/// Returns each input's output. Dropping the future cancels what has not begun.
pub(super) async fn run(
    scope: &Arc<Scope>,
    model: &ServedModel,
    inputs: Vec<Input>,
    trace: &GenerationTrace,
) -> Result<Vec<Vec<f32>>, Error> {
    let (account, count) = (scope.account(), inputs.len());
    let Some(last) = inputs.last().map(|input| input.tokens.len() as u64) else {
        return Ok(Vec::new());
    };
    let tokens: u64 = inputs.iter().map(|input| input.tokens.len() as u64).sum();
    account.throttle.pace_generation().await;
    // Admitted as so many prompts would be, of which the first and the last decide.
    let earlier = account.pending_tokens.load(Relaxed);
    for pending in [earlier, earlier + tokens - last] {
        scope.tenant.admit_generation(model.name(), pending)?;
    }
    trace.inputs(tokens);
    let events = model.engine.encode(inputs, scope.owner.clone())?;
    trace.submitted();
    let mut work = Work::begin(scope, model.name(), events, tokens);

    let mut outputs = Vec::with_capacity(count);
    while outputs.len() < count {
        let event = work.events.next().await.inspect_err(|cause| {
            let (id, model) = (scope.request_id(), model.name());
            tracing::warn!(id, model, %cause, "encoding failed");
        })?;
        work.record(&event)?;
        match event {
            Encoded::Started { queued, .. } => trace.started(queued, 0),
            Encoded::Output(output) => outputs.push(output),
        }
    }
    Ok(outputs)
}

/// Dropping it counts what the engine began that nobody heard of.
struct Work<'a> {
    scope: &'a Scope,
    model: &'a str,
    events: Encoding,
    /// Those of the inputs that have not begun.
    pending_tokens: u64,
    has_begun: bool,
}

impl<'a> Work<'a> {
    fn begin(scope: &'a Scope, model: &'a str, events: Encoding, pending_tokens: u64) -> Self {
        let account = scope.account();
        account.pending_tokens.fetch_add(pending_tokens, Relaxed);
        account.throttle.begin_generation();
        let mut work = scope.work.lock();
        work.running += 1;
        work.first_model.get_or_insert_with(|| model.to_owned());
        Self {
            scope,
            model,
            events,
            pending_tokens,
            has_begun: false,
        }
    }

    fn record(&mut self, event: &Encoded) -> Result<(), Error> {
        let Encoded::Started { tokens, queued } = *event else {
            return Ok(());
        };
        let usage = Usage {
            generations: u64::from(!std::mem::replace(&mut self.has_begun, true)),
            prompt_tokens: tokens as u64,
            ..Usage::default()
        };
        let mut work = self.scope.work.lock();
        work.first_queued.get_or_insert(queued);
        work.usage += usage;
        drop(work);
        let account = self.scope.account();
        // Writing out a vector costs a plugin about what sending a token does.
        account.throttle.credit_tokens(usage.prompt_tokens, 1);
        let recorded = self.scope.tenant.record_usage(self.model, usage);
        self.pending_tokens -= usage.prompt_tokens;
        (account.pending_tokens).fetch_sub(usage.prompt_tokens, Relaxed);
        recorded
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        while let Some(event) = self.events.try_next() {
            // There is nothing left to end.
            let _ = event.map(|event| self.record(&event));
        }
        let account = self.scope.account();
        (account.pending_tokens).fetch_sub(self.pending_tokens, Relaxed);
        account.throttle.end_generation();
        self.scope.work.lock().running -= 1;
    }
}
