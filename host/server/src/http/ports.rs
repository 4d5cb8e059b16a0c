//! The ports that mounts have beside the server's own. Each is open for as long as it is held.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

use axum::http::Extensions;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Tls;

/// The connections that may wait to be accepted. A burst overflows the standard library's 128.
const BACKLOG: i32 = 4096;

/// Opens ports on the server's address.
pub struct Ports {
    host: IpAddr,
    tls: Option<Tls>,
    by_site: Mutex<HashMap<String, Weak<Port>>>,
    opened: UnboundedSender<Door>,
}

/// Dropping it closes the port. Its connections stay until they end.
pub struct Port {
    /// Where it listens.
    pub address: SocketAddr,
    _open: DropGuard,
}

/// A socket to accept connections from, until it is closed.
pub struct Door {
    pub(super) site: Site,
    pub(super) listener: TcpListener,
    pub(super) tls: Option<Tls>,
    pub(super) closed: CancellationToken,
}

/// The port that a request came to, among its extensions. The server's own has an empty name.
#[derive(Clone, Default)]
pub struct Site(pub Arc<str>);

impl Ports {
    /// Takes the server's own socket, which is the first of the doors.
    pub fn new(
        own: std::net::TcpListener,
        tls: Option<Tls>,
    ) -> io::Result<(Self, UnboundedReceiver<Door>)> {
        let (opened, doors) = unbounded_channel();
        let ports = Self {
            host: own.local_addr()?.ip(),
            tls,
            by_site: Mutex::default(),
            opened,
        };
        ports.announce(Site::default(), own, ports.tls.clone())?;
        Ok((ports, doors))
    }

    /// Serves what the server's own port does on a further socket, with no TLS.
    pub fn add_plain(&self, socket: std::net::TcpListener) -> io::Result<()> {
        self.announce(Site::default(), socket, None).map(drop)
    }

    /// The port of a site, which is opened unless it is open. An error names the fix.
    pub fn open(&self, site: &str, number: u16) -> Result<Arc<Port>, String> {
        let mut by_site = self.by_site.lock();
        by_site.retain(|_, port| port.strong_count() > 0);
        if let Some(port) = by_site.get(site).and_then(Weak::upgrade) {
            return Ok(port);
        }
        let bound = std::net::TcpListener::bind((self.host, number)).and_then(|listener| {
            let address = listener.local_addr()?;
            let _open = self
                .announce(Site(site.into()), listener, self.tls.clone())?
                .drop_guard();
            Ok(Arc::new(Port { address, _open }))
        });
        let port = bound.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => {
                "the port is in use; stop what is using it, or choose another".to_owned()
            }
            _ => format!("{error}; choose another port"),
        })?;
        by_site.insert(site.to_owned(), Arc::downgrade(&port));
        Ok(port)
    }

    fn announce(
        &self,
        site: Site,
        socket: std::net::TcpListener,
        tls: Option<Tls>,
    ) -> io::Result<CancellationToken> {
        socket.set_nonblocking(true)?;
        socket2::SockRef::from(&socket).listen(BACKLOG)?;
        let closed = CancellationToken::new();
        // Nobody takes it while the server is stopping.
        let _ = self.opened.send(Door {
            site,
            listener: TcpListener::from_std(socket)?,
            tls,
            closed: closed.clone(),
        });
        Ok(closed)
    }
}

impl Site {
    /// The one that a request came to.
    pub fn of(request: &Extensions) -> &Self {
        request.get().expect("every connection names its site")
    }

    /// Whether it is the server's own port, the only one with the host's routes.
    pub fn is_main(&self) -> bool {
        self.0.is_empty()
    }
}
