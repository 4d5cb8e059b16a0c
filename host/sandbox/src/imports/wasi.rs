//! WASI 0.2, which the runtimes of Python and JavaScript need. Its context is empty.

use wasmtime::component::Linker;
use wasmtime_wasi::p2::bindings::sockets::{ip_name_lookup, tcp_create_socket, udp_create_socket};
use wasmtime_wasi::sockets::{WasiSockets, WasiSocketsCtxView, WasiSocketsView};

use crate::Guard;
use crate::instance::Guest;

pub(super) fn add_to_linker(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // The context refuses all of these. They are linked again so that an attempt is counted.
    linker.allow_shadowing(true);
    tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, counted)?;
    udp_create_socket::add_to_linker::<_, WasiSockets>(linker, counted)?;
    ip_name_lookup::add_to_linker::<_, WasiSockets>(linker, counted)?;
    linker.allow_shadowing(false);
    Ok(())
}

fn counted(guest: &mut Guest) -> WasiSocketsCtxView<'_> {
    guest.warden.note(Guard::Capability);
    guest.sockets()
}
