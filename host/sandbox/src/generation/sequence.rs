//! A generation's time in the engine, admitted by its tenant and counted against it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use sconce_engine::{Event, Generation, Request};

use crate::{Error, Scope, ServedModel, Usage};

/// How often one of a request's several generations asks whether the tenant has tokens left.
const READMIT_EVERY_TOKENS: u64 = 16;

/// Dropping it cancels the work, and counts what the engine did that nobody read.
pub(super) struct Sequence {
    scope: Arc<Scope>,
    model: Arc<ServedModel>,
    events: Generation,
    /// The prompt's length, until the engine begins and it is counted.
    pending_tokens: u64,
    /// The prompt's uncached tokens, which earn computing time once they are all computed.
    prefilling_tokens: u64,
    output_tokens: u64,
    counts_unread: bool,
}

impl Sequence {
    pub(super) fn submit(
        scope: &Arc<Scope>,
        model: &Arc<ServedModel>,
        request: Request,
    ) -> Result<Self, Error> {
        let account = scope.account();
        let earlier = account.pending_tokens.load(Relaxed);
        scope.tenant.admit_generation(model.name(), earlier)?;
        let pending_tokens = request.prompt.len() as u64;
        let events = model.engine.submit(request)?;
        account.pending_tokens.fetch_add(pending_tokens, Relaxed);
        account.throttle.begin_generation();
        let mut work = scope.work.lock();
        work.running += 1;
        work.first_model
            .get_or_insert_with(|| model.name().to_owned());
        Ok(Self {
            scope: scope.clone(),
            model: model.clone(),
            events,
            pending_tokens,
            prefilling_tokens: 0,
            output_tokens: 0,
            counts_unread: true,
        })
    }

    /// The next event if there is one already.
    pub(super) fn try_next(&mut self) -> Result<Option<Event>, Error> {
        let event = self.events.try_next();
        event.map(|event| self.pass(event)).transpose()
    }

    pub(super) async fn next(&mut self) -> Result<Event, Error> {
        let event = self.events.next().await.ok_or_else(Error::interrupted)?;
        self.pass(event)
    }

    /// The tokens drawn among the events so far.
    pub(super) fn output_tokens(&self) -> u64 {
        self.output_tokens
    }

    /// The reply has ended, and what the engine drew beyond its end is not the tenant's doing.
    pub(super) fn excuse_unread(&mut self) {
        self.counts_unread = false;
    }

    fn pass(&mut self, event: Event) -> Result<Event, Error> {
        let recorded = self.record(&event);
        // A reply that is whole is not failed for the token that ended it.
        if matches!(event, Event::Finished { .. }) {
            return Ok(event);
        }
        recorded?;
        // One generation is bounded by the context, but many at once could run far past a limit.
        let due = matches!(event, Event::Token { .. })
            && self.output_tokens.is_multiple_of(READMIT_EVERY_TOKENS);
        if due && self.scope.work.lock().running > 1 {
            self.scope.tenant.admit_generation(self.model.name(), 0)?;
        }
        Ok(event)
    }

    fn record(&mut self, event: &Event) -> Result<(), Error> {
        let mut usage = Usage::default();
        let mut work = self.scope.work.lock();
        match *event {
            Event::Started {
                cached_tokens,
                queued,
            } => {
                usage.generations = 1;
                usage.prompt_tokens = std::mem::take(&mut self.pending_tokens);
                usage.cached_tokens = cached_tokens as u64;
                self.prefilling_tokens = usage.prompt_tokens.saturating_sub(usage.cached_tokens);
                work.first_queued.get_or_insert(queued);
            }
            Event::Token { .. } => usage.output_tokens = 1,
            Event::Finished { output_tokens, .. } => {
                usage.output_tokens = (output_tokens as u64).saturating_sub(self.output_tokens);
            }
            _ => return Ok(()),
        }
        if usage.output_tokens > 0 {
            work.first_token_at.get_or_insert_with(Instant::now);
        }
        work.usage += usage;
        drop(work);
        self.output_tokens += usage.output_tokens;
        let account = self.scope.account();
        if usage.generations == 0 {
            let prefilled = std::mem::take(&mut self.prefilling_tokens);
            account
                .throttle
                .credit_tokens(prefilled, usage.output_tokens);
        }
        let recorded = self.scope.tenant.record_usage(self.model.name(), usage);
        (account.pending_tokens).fetch_sub(usage.prompt_tokens, Relaxed);
        recorded
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        while let Some(event) = self.events.try_next() {
            if self.counts_unread || matches!(event, Event::Started { .. }) {
                // There is nothing left to end.
                let _ = self.record(&event);
            }
        }
        let account = self.scope.account();
        (account.pending_tokens).fetch_sub(self.pending_tokens, Relaxed);
        account.throttle.end_generation();
        self.scope.work.lock().running -= 1;
    }
}
