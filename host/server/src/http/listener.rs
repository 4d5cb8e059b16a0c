//! Accepts connections until the server is told to stop, then lets running requests finish.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connection::{Arrival, Connections};
use super::room::Room;
use super::signals::Stop;
use super::{App, Door, StopSignals};

/// The usual cause of a failed accept is having no file descriptors left, which takes time to pass.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// After a drain, how long the last connections have to bring their requests.
const LAST_CALL: Duration = Duration::from_millis(500);

/// Serves `app` on each door that is opened.
pub async fn serve(
    mut doors: UnboundedReceiver<Door>,
    app: Arc<App>,
    mut signals: StopSignals,
) -> Result<()> {
    let connections = Connections::new(app.clone());
    let room = Room::new(app.limits.connections);
    let open = GracefulShutdown::new();
    let closing = CancellationToken::new();
    let mut arriving = SelectAll::new();
    let accept = async {
        while !(closing.is_cancelled() && arriving.is_empty()) {
            tokio::select! {
                Some(door) = doors.recv() => arriving.push(arrivals(door, closing.clone())),
                arrival = arriving.next(), if !arriving.is_empty() => {
                    if let Some(arrival) = arrival {
                        connections.spawn(arrival, room.enter().await?, open.watcher());
                    }
                }
            }
        }
        anyhow::Ok(())
    };
    let stop = async {
        if signals.next().await == Stop::Drain && !app.limits.drain_time.is_zero() {
            let drain = async {
                tracing::info!("draining; the ports close after the delay, or at another signal");
                app.is_draining.store(true, Relaxed);
                sleep(app.limits.drain_time).await;
                closing.cancel();
                sleep(LAST_CALL).await;
            };
            tokio::select! {
                () = drain => {}
                _ = signals.next() => {}
            }
        }
    };
    {
        let mut stop = pin!(stop);
        tokio::select! {
            () = &mut stop => {}
            accepted = accept => {
                accepted?;
                stop.await;
            }
        }
    }

    drop((arriving, doors, connections));
    tracing::info!(
        connections = open.count(),
        "stopping; a second signal stops at once"
    );
    tokio::select! {
        () = open.shutdown() => {}
        _ = signals.next() => {}
        () = sleep(app.limits.shutdown_time) => {
            tracing::warn!("stopping with requests still running");
        }
    }
    Ok(())
}

/// The connections that come to a door, until it is closed.
fn arrivals(door: Door, closing: CancellationToken) -> BoxStream<'static, Arrival> {
    let closed = door.closed.clone().cancelled_owned();
    let accepted = stream::unfold((door, closing), |(door, closing)| async {
        let (stream, peer) = loop {
            let accepted = tokio::select! {
                accepted = door.listener.accept() => accepted,
                () = closing.cancelled() => break already_waiting(&door.listener)?,
            };
            match accepted {
                Ok(accepted) => break accepted,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        };
        let arrival = Arrival {
            stream,
            peer,
            site: door.site.clone(),
            tls: door.tls.clone(),
        };
        Some((arrival, (door, closing)))
    });
    accepted.take_until(closed).boxed()
}

/// Closing a port resets the connections that wait at it, and a proxy cannot safely send their
/// requests again. This asks the kernel, since tokio may not have heard of one yet.
fn already_waiting(listener: &TcpListener) -> Option<(TcpStream, SocketAddr)> {
    let (socket, peer) = socket2::SockRef::from(listener).accept().ok()?;
    socket.set_nonblocking(true).ok()?;
    Some((TcpStream::from_std(socket.into()).ok()?, peer.as_socket()?))
}
