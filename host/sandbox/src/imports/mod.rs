//! What plugins import: one module for each WIT interface. These only carry calls to the state
//! behind the handles. An outer `Err` stops the plugin, and an inner one is returned to it.

mod catalog;
mod context;
mod decoding;
mod files;
mod http;
mod inference;
mod jobs;
mod key_value;
mod outbound;
mod wasi;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker, Resource};

use crate::instance::Guest;
use crate::{Error, Kind, bindings};

/// The result of a function that the contract lets fail.
type Fallible<T> = wasmtime::Result<Result<T, Error>>;

/// The most tokens in one call's list. A spelling may be a hundred times the size of its id, and
/// the host cannot be interrupted while it searches or sorts.
const MAX_LISTED_TOKENS: usize = 1 << 20;

fn check_count<T>(tokens: &[T]) -> Result<(), Error> {
    match tokens.len() {
        0..=MAX_LISTED_TOKENS => Ok(()),
        count => Err(Error::invalid(format!(
            "{count} tokens were given, and one call takes at most {MAX_LISTED_TOKENS}"
        ))),
    }
}

impl bindings::types::Host for Guest {}

impl Guest {
    /// Returns an outcome to the plugin, and lets the warden see any error in it.
    fn hand_over<T>(&self, outcome: Result<T, Error>) -> Fallible<T> {
        Ok(outcome.inspect_err(|error| self.warden.hand_over(error)))
    }

    /// As [`Guest::hand_over`], for a value that the plugin gets a handle to.
    fn hand_over_handle<T: Send + 'static>(
        &mut self,
        outcome: Result<T, Error>,
    ) -> Fallible<Resource<T>> {
        match outcome {
            Ok(value) => Ok(Ok(self.table.push(value)?)),
            Err(error) => self.hand_over(Err(error)),
        }
    }
}

/// A linker with the imports of one world, and no others.
pub(crate) fn linker(engine: &Engine, kind: Kind) -> wasmtime::Result<Linker<Guest>> {
    type Data = HasSelf<Guest>;
    let mut linker = Linker::new(engine);
    wasi::add_to_linker(&mut linker)?;
    bindings::types::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::context::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::catalog::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::key_value::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::files::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::outbound::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::jobs::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    match kind {
        Kind::Api => {
            bindings::http::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
            bindings::inference::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
        }
        Kind::Sampler | Kind::Formatter => {
            bindings::decoding::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
        }
        Kind::Template => {}
    }
    Ok(linker)
}
