//! Accepts connections until the server is told to stop, then lets running requests finish.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::idle::IdleClock;
use super::room::Room;
use super::write_deadline::WriteDeadline;
use super::{App, Door, Site, StopSignals, host_routes, router};

/// The request line and all headers together.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// What a connection buffers in each direction.
const BUFFER_BYTES: usize = 128 << 10;

/// The usual cause of a failed accept is having no file descriptors left, which takes time to pass.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves `app` on each door that is opened.
pub async fn serve(
    mut doors: UnboundedReceiver<Door>,
    app: Arc<App>,
    mut signals: StopSignals,
) -> Result<()> {
    let [main, mounted] = [host_routes(), Router::new()]
        .map(|routes| TowerToHyperService::new(router(routes, app.clone())));
    let mut http = http1::Builder::new();
    http.header_read_timeout(Duration::ZERO)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(BUFFER_BYTES);
    let room = Room::new(app.limits.connections);
    let connections = GracefulShutdown::new();
    let mut arriving = SelectAll::new();

    loop {
        let (stream, peer, site) = tokio::select! {
            Some(door) = doors.recv() => {
                arriving.push(arrivals(door));
                continue;
            }
            Some(arrival) = arriving.next() => arrival,
            () = signals.next() => break,
        };
        let seat = tokio::select! {
            seat = room.enter() => seat?,
            () = signals.next() => break,
        };
        // Each token is a small write, and must not wait for the last one's acknowledgement.
        let _ = stream.set_nodelay(true);
        let stream = TokioIo::new(WriteDeadline::new(stream, app.limits.write_time));
        let service = if site.is_main() { &main } else { &mounted };
        let (service, its_seat) = (service.clone(), Arc::downgrade(&seat));
        let clock = IdleClock::new(app.limits.read_time);
        http.timer(clock.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            let extensions = request.extensions_mut();
            extensions.insert(ConnectInfo(peer));
            extensions.insert(its_seat.clone());
            extensions.insert(site.clone());
            extensions.insert(clock.clone());
            service.call(request)
        });
        let connection = connections.watch(http.serve_connection(stream, service));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = seat.dismissed() => tracing::debug!("connection closed to make room"),
                ended = connection => if let Err(cause) = ended {
                    tracing::debug!(%cause, "connection ended");
                },
            }
        });
    }

    drop((arriving, doors));
    tracing::info!(
        connections = connections.count(),
        "stopping; a second signal stops at once"
    );
    tokio::select! {
        () = connections.shutdown() => {}
        () = signals.next() => {}
        () = tokio::time::sleep(app.limits.shutdown_time) => {
            tracing::warn!("stopping with requests still running");
        }
    }
    Ok(())
}

/// The connections that come to a door, until it is closed.
fn arrivals(door: Door) -> BoxStream<'static, (TcpStream, SocketAddr, Site)> {
    let closed = door.closed.clone().cancelled_owned();
    let accepted = stream::unfold(door, |door| async {
        loop {
            match door.listener.accept().await {
                Ok((stream, peer)) => return Some(((stream, peer, door.site.clone()), door)),
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    });
    accepted.take_until(closed).boxed()
}
