//! One connection, from its handshake to its end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::http::uri::Scheme;
use axum::{BoxError, Router};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::Watcher;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::idle::IdleClock;
use super::room::Seat;
use super::tls::Socket;
use super::write_deadline::WriteDeadline;
use super::{App, Site, Tls, host_routes, router};

/// The request line and all headers together.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// What a connection buffers in each direction.
const BUFFER_BYTES: usize = 128 << 10;

/// A connection that has just been accepted.
pub struct Arrival {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub site: Site,
    pub tls: Option<Tls>,
}

/// What all connections are served with. Dropping it ends the handshakes that are under way.
pub struct Connections {
    app: Arc<App>,
    main: TowerToHyperService<Router>,
    mounted: TowerToHyperService<Router>,
    stopped: DropGuard,
}

impl Connections {
    /// Builds the routers.
    pub fn new(app: Arc<App>) -> Self {
        let [main, mounted] = [host_routes(), Router::new()]
            .map(|routes| TowerToHyperService::new(router(routes, app.clone())));
        Self {
            app,
            main,
            mounted,
            stopped: CancellationToken::new().drop_guard(),
        }
    }

    /// Serves a connection on a task of its own, until it ends or loses its seat.
    pub fn spawn(&self, arrival: Arrival, seat: Arc<Seat>, shutdown: Watcher) {
        let Arrival {
            stream,
            peer,
            site,
            tls,
        } = arrival;
        let (read_time, write_time) = (self.app.limits.read_time, self.app.limits.write_time);
        let clock = IdleClock::new(read_time);
        let mut http = http1::Builder::new();
        http.timer(clock.clone())
            .header_read_timeout(Duration::ZERO)
            .max_header_size(MAX_HEADER_BYTES)
            .max_buf_size(BUFFER_BYTES);
        let routes = match site.is_main() {
            true => self.main.clone(),
            false => self.mounted.clone(),
        };
        let scheme = tls.as_ref().map_or(Scheme::HTTP, |_| Scheme::HTTPS);
        let its_seat = Arc::downgrade(&seat);
        let service = service_fn(move |mut request: Request<Incoming>| {
            let extensions = request.extensions_mut();
            extensions.insert(ConnectInfo(peer));
            extensions.insert(its_seat.clone());
            extensions.insert(site.clone());
            extensions.insert(clock.clone());
            extensions.insert(scheme.clone());
            routes.call(request)
        });
        let stopped = self.stopped.token().clone();
        let served = async move {
            // Each token is a small write, and must not wait for the last one's acknowledgement.
            let _ = stream.set_nodelay(true);
            let socket: Box<dyn Socket> = match tls {
                Some(tls) => {
                    let handshake = stopped.run_until_cancelled(tls.accept(stream));
                    timeout(read_time, handshake)
                        .await?
                        .ok_or("the server is stopping")??
                }
                None => Box::new(stream),
            };
            let socket = TokioIo::new(WriteDeadline::new(socket, write_time));
            shutdown
                .watch(http.serve_connection(socket, service))
                .await?;
            Ok::<_, BoxError>(())
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = seat.dismissed() => tracing::debug!("connection closed to make room"),
                ended = served => if let Err(cause) = ended {
                    tracing::debug!(%cause, "connection ended");
                },
            }
        });
    }
}
