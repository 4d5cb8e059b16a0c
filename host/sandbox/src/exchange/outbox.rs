//! The buffer between a plugin and its client.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Head;
use crate::account::MemoryLease;
use crate::{Error, Guard};

/// A plugin's `write` waits while this much is unsent.
const BUFFER_BYTES: usize = 64 << 10;

/// The size of what `keep-alive` and `on-abort` send, and the shortest gap between keep-alives.
const MAX_NOTICE_BYTES: usize = 16 << 10;
const MIN_KEEP_ALIVE: Duration = Duration::from_millis(10);

/// What a `response` handle holds.
pub type SharedOutbox = Arc<Outbox>;

/// One response. A plugin writes to it, and the connection takes all that has gathered at once.
pub struct Outbox {
    state: Mutex<State>,
    max_bytes: usize,
    drained: Notify,
    abandoned: Notify,
}

struct State {
    head: Option<Head>,
    /// Set at the first byte, after which the head cannot change.
    sent_status: Option<StatusCode>,
    buffer: Vec<u8>,
    buffer_memory: MemoryLease,
    written_bytes: usize,
    end: Option<End>,
    keep_alive: Option<(Bytes, Duration)>,
    on_abort: Vec<u8>,
    last_taken: Instant,
    reader: Option<Waker>,
}

/// Bytes that the tenant pays for until they are sent, which may be long after its plugin is gone.
struct Unsent {
    bytes: Vec<u8>,
    _memory: MemoryLease,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// How a body ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// It came in one piece, so its length is known before it is sent.
    Whole,
    /// Normally, after several pieces.
    Streamed,
    /// With a broken connection: the only way left to tell the client that it is incomplete.
    Cut,
}

/// What the connection finds in the outbox.
pub(super) enum Taken {
    Bytes(Bytes),
    End(End),
    /// Nothing yet. A keep-alive may fall due at this time.
    Wait(Option<Instant>),
}

impl State {
    fn take_buffer(&mut self) -> Unsent {
        Unsent {
            bytes: std::mem::take(&mut self.buffer),
            _memory: self.buffer_memory.take(),
        }
    }

    fn commit(&mut self) {
        if self.sent_status.is_none() {
            self.sent_status = Some(self.head.get_or_insert_default().status);
        }
    }

    fn replace_head(&mut self, head: Option<Head>) -> bool {
        if self.sent_status.is_some() {
            return false;
        }
        (self.head, self.keep_alive, self.on_abort) = (head, None, Vec::new());
        true
    }

    fn append(&mut self, bytes: Vec<u8>, last: bool) {
        if last {
            self.end = Some(self.sent_status.map_or(End::Whole, |_| End::Streamed));
        }
        if last || !bytes.is_empty() {
            self.commit();
        }
        if self.buffer.is_empty() {
            self.buffer = bytes;
        } else {
            self.buffer.extend(bytes);
        }
    }
}

fn wake_reader(mut state: MutexGuard<'_, State>) {
    let reader = state.reader.take();
    drop(state);
    if let Some(reader) = reader {
        reader.wake();
    }
}

/// The plugin's side. An outer error stops the plugin, and an inner one is a fault to tell it of.
impl Outbox {
    pub(crate) fn start(&self, head: Head) -> Result<(), String> {
        let replaced = self.state.lock().replace_head(Some(head));
        replaced
            .then_some(())
            .ok_or_else(|| "the status has already been sent".to_owned())
    }

    pub(crate) async fn wait_for_room(&self) {
        while self.state.lock().buffer.len() >= BUFFER_BYTES {
            self.drained.notified().await;
        }
    }

    pub(crate) fn write(&self, bytes: Vec<u8>, last: bool) -> wasmtime::Result<Result<(), String>> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return Ok(Err("the response has already ended".to_owned()));
        }
        let (total, limit) = (state.written_bytes + bytes.len(), self.max_bytes);
        if total > limit {
            let cause = format!("it passed the limit of {limit} bytes for a response");
            return Err(Guard::Response.stop(cause));
        }
        state.buffer_memory.grow(bytes.len())?;
        state.written_bytes = total;
        state.append(bytes, last);
        wake_reader(state);
        Ok(Ok(()))
    }

    pub(crate) fn keep_alive(&self, bytes: Vec<u8>, every: Duration) -> wasmtime::Result<()> {
        check_notice(&bytes)?;
        let mut state = self.state.lock();
        let wanted = !every.is_zero() && !bytes.is_empty();
        state.keep_alive = wanted.then(|| (bytes.into(), every.max(MIN_KEEP_ALIVE)));
        wake_reader(state);
        Ok(())
    }

    pub(crate) fn on_abort(&self, bytes: Vec<u8>) -> wasmtime::Result<()> {
        check_notice(&bytes)?;
        self.state.lock().on_abort = bytes;
        Ok(())
    }
}

fn check_notice(bytes: &[u8]) -> wasmtime::Result<()> {
    if bytes.len() > MAX_NOTICE_BYTES {
        return Err(Guard::Response.stop(format!(
            "it gave `keep-alive` or `on-abort` more than {MAX_NOTICE_BYTES} bytes"
        )));
    }
    Ok(())
}

/// The side of the task that runs the plugin.
impl Outbox {
    pub(super) fn new(max_bytes: usize, buffer_memory: MemoryLease) -> SharedOutbox {
        let state = State {
            head: None,
            sent_status: None,
            buffer: Vec::new(),
            buffer_memory,
            written_bytes: 0,
            end: None,
            keep_alive: None,
            on_abort: Vec::new(),
            last_taken: Instant::now(),
            reader: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            max_bytes,
            drained: Notify::new(),
            abandoned: Notify::new(),
        })
    }

    /// Ends the body after the plugin has returned. False if the plugin gave no response at all.
    pub(super) fn end(&self) -> bool {
        let mut state = self.state.lock();
        if state.head.is_none() && state.sent_status.is_none() {
            return false;
        }
        if state.end.is_none() {
            state.append(Vec::new(), true);
            wake_reader(state);
        }
        true
    }

    /// Forgets what a stopped plugin had set. False if it is too late for another status.
    pub(super) fn start_over(&self) -> bool {
        self.state.lock().replace_head(None)
    }

    /// Ends a response that no plugin will end, in the best way that is still open.
    pub(super) fn abort(&self, error: &Error) {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return;
        }
        if state.sent_status.is_none() {
            let (head, body) = Head::for_error(error);
            state.head = Some(head);
            state.append(body, true);
        } else if state.on_abort.is_empty() {
            state.end = Some(End::Cut);
        } else {
            let notice = std::mem::take(&mut state.on_abort);
            state.append(notice, true);
        }
        wake_reader(state);
    }

    /// Resolves if the client leaves before the body has ended.
    pub(super) async fn abandoned(&self) {
        self.abandoned.notified().await;
    }

    pub(super) fn sent_status(&self) -> Option<StatusCode> {
        self.state.lock().sent_status
    }
}

/// The connection's side.
impl Outbox {
    pub(super) fn take(&self, reader: &Waker) -> Taken {
        let mut state = self.state.lock();
        if !state.buffer.is_empty() {
            state.last_taken = Instant::now();
            self.drained.notify_one();
            return Taken::Bytes(Bytes::from_owner(state.take_buffer()));
        }
        if let Some(end) = state.end {
            return Taken::End(end);
        }
        let due = state
            .keep_alive
            .as_ref()
            .map(|(_, every)| state.last_taken + *every);
        if let Some((bytes, _)) = &state.keep_alive
            && due <= Some(Instant::now())
        {
            let bytes = bytes.clone();
            state.last_taken = Instant::now();
            state.commit();
            return Taken::Bytes(bytes);
        }
        state.reader = Some(reader.clone());
        Taken::Wait(due)
    }

    /// The head, and whether the body came in one piece. Called after the first bytes were taken.
    pub(super) fn take_head(&self) -> (Head, bool) {
        let mut state = self.state.lock();
        (
            state.head.take().unwrap_or_default(),
            state.end == Some(End::Whole),
        )
    }

    /// Nothing more will be taken.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        drop(state.take_buffer());
        self.drained.notify_one();
        if state.end.is_none() {
            self.abandoned.notify_one();
        }
    }
}
