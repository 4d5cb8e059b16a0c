//! Accepts connections until the server is told to stop, then lets running requests finish.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{ConnectInfo, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};

use super::room::{Room, Seat};
use super::write_deadline::WriteDeadline;
use super::{App, StopSignals, router};

/// The request line and all headers together.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// What a connection buffers in each direction.
const BUFFER_BYTES: usize = 128 << 10;

/// The connections that may wait to be accepted. A burst overflows the standard library's 128.
const BACKLOG: i32 = 4096;

/// The usual cause of a failed accept is having no file descriptors left, which takes time to pass.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Serves `app` on a bound socket.
pub async fn serve(
    listener: std::net::TcpListener,
    app: Arc<App>,
    mut signals: StopSignals,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    let listener = TcpListener::from_std(listener)?;
    let service = TowerToHyperService::new(router(app.clone()));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(app.limits.read_time)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(BUFFER_BYTES);
    let room = Room::new(app.limits.connections);
    let connections = GracefulShutdown::new();

    loop {
        let (stream, peer, seat) = tokio::select! {
            accepted = accept(&listener, &room) => accepted?,
            () = signals.next() => break,
        };
        // Each token is a small write, and must not wait for the last one's acknowledgement.
        let _ = stream.set_nodelay(true);
        let stream = TokioIo::new(WriteDeadline::new(stream, app.limits.write_time));
        let (service, its_seat) = (service.clone(), Arc::downgrade(&seat));
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(its_seat.clone());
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

    drop(listener);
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

async fn accept(
    listener: &TcpListener,
    room: &Arc<Room>,
) -> Result<(TcpStream, SocketAddr, Arc<Seat>)> {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => return Ok((stream, peer, room.enter().await?)),
            Err(cause) => {
                tracing::warn!(%cause, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
