//! The formatters of one generation, as a chain.

use std::sync::Arc;

use wasmtime::component::{Resource, ResourceAny};

use super::SharedTurn;
use crate::account::HeapSize;
use crate::bindings::filters;
use crate::bindings::types::Delta;
use crate::instance::{Instance, borrow};
use crate::{Error, Guard, Plugin, Scope, ServedModel};

/// The formatters that a turn concerns, in the order that deltas pass through them.
#[derive(Default)]
pub(super) struct Filters(Vec<Filter>);

impl Filters {
    /// Asks every formatter to begin, from last to first.
    pub(super) async fn begin(
        scope: &Arc<Scope>,
        formatters: &[Arc<Plugin>],
        shared: &SharedTurn,
    ) -> Result<Self, Error> {
        let mut filters = Vec::new();
        for formatter in formatters.iter().rev().filter(|one| shared.concerns(one)) {
            let mut instance =
                Instance::<filters::Guest>::start_for(scope, formatter, &shared.trace).await?;
            let turn = instance.keep(shared.clone())?;
            let call = instance
                .functions
                .call_begin(&mut instance.store, borrow(&turn));
            if let Some(filter) = instance.warden.run_fallible(call).await? {
                let model = shared.model.clone();
                filters.push(Filter {
                    instance,
                    filter,
                    turn,
                    model,
                });
            }
        }
        filters.reverse();
        Ok(Self(filters))
    }

    /// Passes one token's deltas down the chain.
    pub(super) async fn push(&mut self, mut deltas: Vec<Delta>) -> Result<Vec<Delta>, Error> {
        for filter in &mut self.0 {
            deltas = filter.push(deltas).await?;
        }
        Ok(deltas)
    }

    /// Passes the last deltas down the chain, with whatever each formatter held back.
    pub(super) async fn finish(&mut self, mut deltas: Vec<Delta>) -> Result<Vec<Delta>, Error> {
        for filter in &mut self.0 {
            deltas = filter.push(deltas).await?;
            deltas.extend(filter.finish().await?);
        }
        Ok(deltas)
    }
}

struct Filter {
    instance: Instance<filters::Guest>,
    filter: ResourceAny,
    turn: Resource<SharedTurn>,
    model: Arc<ServedModel>,
}

impl Filter {
    async fn push(&mut self, deltas: Vec<Delta>) -> Result<Vec<Delta>, Error> {
        if deltas.is_empty() {
            return Ok(deltas);
        }
        let Instance {
            store,
            functions,
            warden,
            ..
        } = &mut self.instance;
        warden.meter.credit_tokens(1);
        let functions = functions.filter();
        let call = functions.call_push(store, self.filter, borrow(&self.turn), &deltas);
        let settled = warden.run_fallible(call).await?;
        self.check(settled)
    }

    async fn finish(&mut self) -> Result<Vec<Delta>, Error> {
        let Instance {
            store,
            functions,
            warden,
            ..
        } = &mut self.instance;
        let functions = functions.filter();
        let call = functions.call_finish(store, self.filter, borrow(&self.turn));
        let held = warden.run_fallible(call).await?;
        self.check(held)
    }

    fn check(&self, deltas: Vec<Delta>) -> Result<Vec<Delta>, Error> {
        let warden = &self.instance.warden;
        for delta in &deltas {
            if let Delta::Marker(marker) = delta {
                let known = self.model.token_bytes(marker.token);
                known.map_err(|error| warden.blame(Guard::Contract, &error.message))?;
            }
        }
        let (scope, bytes) = (&warden.scope, deltas.heap_size());
        if !scope.formatted_bytes.take(bytes) {
            let limit = scope.sandbox.limits.response_bytes;
            let cause = format!("it passed the limit of {limit} bytes of output");
            return Err(warden.blame(Guard::Response, &cause));
        }
        Ok(deltas)
    }
}
