//! Ties the traits to the exports of their worlds.

use std::cell::RefCell;

use crate::bindings::api::exports::sconce::plugin::handler;
use crate::bindings::formatter::exports::sconce::plugin::filters;
use crate::bindings::job_worker::exports::sconce::plugin::worker;
use crate::bindings::sampler::exports::sconce::plugin::policies;
use crate::bindings::template::exports::sconce::plugin::renderer;
use crate::context::{Level, log};
use crate::{
    Api, Conversation, Delta, Error, Formatter, Logits, Model, Plan, Request, Response, Result,
    Sampler, Segment, Template, Turn, Worker,
};

/// Exports a type that implements [`Api`], with the crate's `plugin.json` as its manifest.
#[macro_export]
macro_rules! export_api {
    ($plugin:ty) => {
        $crate::__export!($plugin, api, Api);
    };
}

/// Exports a type that implements [`Template`], with the crate's `plugin.json` as its manifest.
#[macro_export]
macro_rules! export_template {
    ($plugin:ty) => {
        $crate::__export!($plugin, template, Template);
    };
}

/// Exports a type that implements [`Sampler`], with the crate's `plugin.json` as its manifest.
#[macro_export]
macro_rules! export_sampler {
    ($plugin:ty) => {
        $crate::__export!($plugin, sampler, Sampler);
    };
}

/// Exports a type that implements [`Formatter`], with the crate's `plugin.json` as its manifest.
#[macro_export]
macro_rules! export_formatter {
    ($plugin:ty) => {
        $crate::__export!($plugin, formatter, Formatter);
    };
}

/// Exports a type that implements [`Worker`], in a crate that also exports a kind of plugin.
#[macro_export]
macro_rules! export_worker {
    ($plugin:ty) => {
        $crate::__export_world!($plugin, job_worker, Worker);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($plugin:ty, $world:ident, $kind:ident) => {
        $crate::__export_world!($plugin, $world, $kind);

        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            const JSON: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.json"));

            #[unsafe(link_section = "sconce-manifest")]
            static MANIFEST: [u8; JSON.len()] = *JSON.first_chunk().unwrap();
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_world {
    ($plugin:ty, $world:ident, $kind:ident) => {
        // Native linkers refuse WIT's export names, so a native build only checks the type.
        const _: fn() = {
            fn implements<T: $crate::$kind>() {}
            implements::<$plugin>
        };

        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            type SconceExport = $crate::export::Export<$plugin>;
    $crate::bindings::$world::export!(SconceExport with_types_in $crate::bindings::$world);
        };
    };
}

/// A plugin in the form that the generated bindings call.
pub struct Export<T>(RefCell<T>);

/// WebAssembly has no stderr, so without this a panic would be a trap with no message.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
}

impl<T: Api> handler::Guest for Export<T> {
    fn handle(request: &Request, response: &Response) {
        log_panics();
        if let Err(error) = T::handle(request, response) {
            Self::fail(request, error, response);
        }
    }

    fn fail(request: &Request, error: Error, response: &Response) {
        log_panics();
        if T::fail(request, &error, response).is_err() {
            log(
                Level::Warn,
                &format!("the client was not told of a failure: {}", error.code),
            );
            // Only a trap tells the host, and so the client, that the body is not whole.
            std::process::abort();
        }
    }
}

impl<T: Worker> worker::Guest for Export<T> {
    fn run(id: String, input: Vec<u8>, _extra: String) -> Result<Vec<u8>> {
        log_panics();
        T::run(&id, input)
    }
}

impl<T: Template> renderer::Guest for Export<T> {
    fn render(model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        log_panics();
        T::render(model, conversation)
    }
}

impl<T: Sampler> policies::Guest for Export<T> {
    type Policy = Self;

    fn begin(turn: &Turn, plan: &Plan) -> Result<Option<policies::Policy>> {
        log_panics();
        Ok(T::begin(turn, plan)?.map(|state| policies::Policy::new(Self(RefCell::new(state)))))
    }
}

impl<T: Sampler> policies::GuestPolicy for Export<T> {
    fn adjust(&self, turn: &Turn, logits: &Logits) -> Result<bool> {
        self.0.borrow_mut().adjust(turn, logits)
    }
}

impl<T: Formatter> filters::Guest for Export<T> {
    type Filter = Self;

    fn begin(turn: &Turn) -> Result<Option<filters::Filter>> {
        log_panics();
        Ok(T::begin(turn)?.map(|state| filters::Filter::new(Self(RefCell::new(state)))))
    }
}

impl<T: Formatter> filters::GuestFilter for Export<T> {
    fn push(&self, turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        self.0.borrow_mut().push(turn, deltas)
    }

    fn finish(&self, turn: &Turn) -> Result<Vec<Delta>> {
        self.0.borrow_mut().finish(turn)
    }
}
