//! What plugins import: one module for each WIT interface. These only carry calls to the state
//! behind the handles. An outer `Err` stops the plugin, and an inner one is returned to it.

mod catalog;
mod context;
mod decoding;
mod http;
mod inference;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};

use crate::instance::Guest;
use crate::{Error, Kind, bindings};

/// The result of a function that the contract lets fail.
type Fallible<T> = wasmtime::Result<Result<T, Error>>;

impl bindings::types::Host for Guest {}

/// A linker with the imports of one world, and no others.
pub(crate) fn linker(engine: &Engine, kind: Kind) -> wasmtime::Result<Linker<Guest>> {
    type Data = HasSelf<Guest>;
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    bindings::types::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::context::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
    bindings::catalog::add_to_linker::<_, Data>(&mut linker, |guest| guest)?;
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
