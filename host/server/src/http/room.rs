//! The places for connections. When all are taken, one that does no work makes way for a new one,
//! so that opening sockets is not enough to shut others out.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::Extensions;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// How long a connection has to bring a request, however full the server is.
const GRACE: Duration = Duration::from_secs(1);

/// What macOS grants when its hard limit on descriptors reads as unlimited.
const DESCRIPTORS_IF_UNLIMITED: u64 = 10_240;

/// Every open connection.
pub struct Room {
    places: Arc<Semaphore>,
    /// What closes each connection that is not being served, the longest idle first.
    idle: Mutex<BTreeMap<(Instant, u64), CancellationToken>>,
    last_number: AtomicU64,
}

/// One connection's place, until it is dropped.
pub struct Seat {
    room: Arc<Room>,
    number: u64,
    idle_since: Mutex<Instant>,
    dismissal: CancellationToken,
    _place: OwnedSemaphorePermit,
}

/// Keeps a connection from being closed for another, until it is dropped.
pub struct Serving(Arc<Seat>);

impl Room {
    /// Holds this many connections.
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self {
            places: Arc::new(Semaphore::new(places)),
            idle: Mutex::default(),
            last_number: AtomicU64::new(0),
        })
    }

    /// Waits for a place for a connection that has been accepted.
    pub async fn enter(self: &Arc<Self>) -> Result<Arc<Seat>, AcquireError> {
        let acquire = || self.places.clone().acquire_owned();
        let place = loop {
            let longest = self.idle.lock().keys().next().map(|&(since, _)| since);
            let due = longest.unwrap_or_else(Instant::now) + GRACE;
            match timeout_at(due, acquire()).await {
                Ok(place) => break place?,
                Err(_) if self.dismiss_one() => break acquire().await?,
                Err(_) => {}
            }
        };
        let seat = Arc::new(Seat {
            room: self.clone(),
            number: self.last_number.fetch_add(1, Relaxed),
            idle_since: Mutex::new(Instant::now()),
            dismissal: CancellationToken::new(),
            _place: place,
        });
        seat.begin_idling();
        Ok(seat)
    }

    /// Closes the longest idle connection, if its time is up.
    fn dismiss_one(&self) -> bool {
        let mut idle = self.idle.lock();
        let overdue = (idle.first_entry()).filter(|longest| longest.key().0.elapsed() >= GRACE);
        overdue.map(|longest| longest.remove().cancel()).is_some()
    }
}

impl Seat {
    /// Resolves when the connection must make way.
    pub async fn dismissed(&self) {
        self.dismissal.cancelled().await;
    }

    fn begin_idling(&self) {
        let now = Instant::now();
        *self.idle_since.lock() = now;
        let mut idle = self.room.idle.lock();
        idle.insert((now, self.number), self.dismissal.clone());
    }

    fn end_idling(&self) {
        let key = (*self.idle_since.lock(), self.number);
        self.room.idle.lock().remove(&key);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.end_idling();
    }
}

impl Serving {
    /// For the connection of the request with these extensions, if it is still open.
    pub fn of(request: &Extensions) -> Option<Self> {
        let seat = request.get::<Weak<Seat>>()?.upgrade()?;
        seat.end_idling();
        Some(Self(seat))
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.begin_idling();
    }
}

/// Takes all the file descriptors that the system allows, and returns how many of the `wanted`
/// connections they hold. A quarter is left for the store, plugins and models.
pub fn affordable_connections(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let most = maximum.unwrap_or(DESCRIPTORS_IF_UNLIMITED);
    if current.is_some_and(|current| current < most) {
        let current = Some(most);
        // If this is refused, the old limit holds.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let connections = wanted.min(usize::try_from(descriptors / 4 * 3).unwrap_or(usize::MAX));
    if connections < wanted {
        tracing::warn!(
            connections,
            descriptors,
            "too few file descriptors for --max-connections; raise `ulimit -n`"
        );
    }
    connections
}
