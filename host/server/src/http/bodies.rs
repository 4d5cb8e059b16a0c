//! Reads request bodies, within limits on their size, their pace and their memory together.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, header};
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use sconce_sandbox::Error;
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use crate::tenants::Identity;

/// After the first `read_time`, a body must average this rate, so that a trickle cannot hold a
/// connection for days.
const MIN_BYTES_PER_SECOND: u64 = 8 << 10;

/// How long the rest of a refused body is read and thrown away.
const DISCARD_TIME: Duration = Duration::from_secs(2);

/// The holder of the admin API's bodies. No tenant has this id.
const OPERATOR: &str = "operator";

/// A body that may never be wanted.
///
/// Many clients read nothing until they have sent all, and closing on them would show as a broken
/// pipe and not as their error. So dropping this reads on for a moment, and keeps nothing.
pub struct Unread {
    body: Body,
    /// False while the client waits for leave to send, and once nothing more will come.
    is_coming: bool,
}

impl Unread {
    /// The body of a request with these headers.
    pub fn new(headers: &HeaderMap, body: Body) -> Self {
        let is_coming = !headers.contains_key(header::EXPECT) && !body.is_end_stream();
        Self { body, is_coming }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if self.is_coming {
            let mut body = std::mem::take(&mut self.body);
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(timeout(DISCARD_TIME, discard));
        }
    }
}

/// The memory that all bodies share.
///
/// A holder may never have more than it leaves free. So one alone gets half, and however many
/// are greedy, a newcomer finds room.
pub struct Bodies {
    memory: Arc<Mutex<Memory>>,
    read_time: Duration,
}

struct Memory {
    total: usize,
    used: usize,
    by_holder: HashMap<String, usize>,
}

/// A body's bytes, which count against their holder until they are dropped.
struct Buffer {
    bytes: Vec<u8>,
    charged: usize,
    holder: String,
    memory: Arc<Mutex<Memory>>,
}

impl Bodies {
    /// A body may pause for `read_time`.
    pub fn new(total_bytes: usize, read_time: Duration) -> Self {
        let memory = Memory {
            total: total_bytes,
            used: 0,
            by_holder: HashMap::new(),
        };
        Self {
            memory: Arc::new(Mutex::new(memory)),
            read_time,
        }
    }

    /// The bytes that bodies hold now.
    pub fn held(&self) -> usize {
        self.memory.lock().used
    }

    /// Reads a body of at most `limit` bytes, unless its sender's key is revoked first. The
    /// operator is no `sender`.
    pub async fn read(
        &self,
        unread: Unread,
        sender: Option<&Identity>,
        limit: usize,
    ) -> Result<Bytes, Error> {
        let Some(sender) = sender else {
            return self.collect(unread, OPERATOR, limit).await;
        };
        tokio::select! {
            biased;
            error = sender.revoked() => Err(error),
            body = self.collect(unread, sender.tenant.id(), limit) => body,
        }
    }

    /// Memory is taken as the bytes come, and not as they are promised.
    async fn collect(
        &self,
        mut unread: Unread,
        holder: &str,
        limit: usize,
    ) -> Result<Bytes, Error> {
        let limit = limit.min(self.memory.lock().total / 2);
        let too_large = || {
            let message = format!("the request's body is over the limit of {limit} bytes");
            Error::new(413, "body_too_large", message)
        };
        let promised = unread.body.size_hint().exact();
        if promised.is_some_and(|length| length > limit as u64) {
            return Err(too_large());
        }
        let most = promised.map_or(limit, |length| length as usize);
        let (mut buffer, began) = (self.buffer(holder), Instant::now());
        unread.is_coming = true;
        loop {
            let earned = Duration::from_secs(buffer.bytes.len() as u64 / MIN_BYTES_PER_SECOND);
            let deadline = Instant::now().min(began + earned) + self.read_time;
            let frame = timeout_at(deadline, unread.body.frame()).await;
            let too_slow =
                |_| Error::new(408, "body_timeout", "the request's body came too slowly");
            let Some(frame) = frame.map_err(too_slow)? else {
                unread.is_coming = false;
                return Ok(Bytes::from_owner(buffer));
            };
            let frame = frame
                .map_err(|_| Error::invalid("the request's body is cut short or malformed"))?;
            if let Some(data) = frame.data_ref() {
                if buffer.bytes.len() + data.len() > limit {
                    return Err(too_large());
                }
                buffer.push(data, most)?;
            }
        }
    }

    fn buffer(&self, holder: &str) -> Buffer {
        Buffer {
            bytes: Vec::new(),
            charged: 0,
            holder: holder.to_owned(),
            memory: self.memory.clone(),
        }
    }
}

impl Buffer {
    /// Doubles when it is full, but not past `most`.
    fn push(&mut self, data: &[u8], most: usize) -> Result<(), Error> {
        let length = self.bytes.len() + data.len();
        if length > self.charged {
            let capacity = self.charged.saturating_mul(2).min(most).max(length);
            self.charge(capacity - self.charged)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    fn charge(&mut self, more: usize) -> Result<(), Error> {
        let mut memory = self.memory.lock();
        let held = memory.by_holder.get(&self.holder).unwrap_or(&0) + more;
        if memory.used + more + held > memory.total {
            let message = "the tenant's request bodies fill its share of the server's memory; \
                           send fewer large requests at once";
            let extra = json!({ "limit": "body_memory", "retry_after": 1 });
            return Err(Error::overloaded(message).with_extra(&extra));
        }
        memory.by_holder.insert(self.holder.clone(), held);
        memory.used += more;
        self.charged += more;
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut memory = self.memory.lock();
        memory.used -= self.charged;
        match memory.by_holder.get_mut(&self.holder) {
            Some(held) if *held > self.charged => *held -= self.charged,
            _ => drop(memory.by_holder.remove(&self.holder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_holder_gets_half_of_what_the_others_leave() {
        let bodies = Bodies::new(1000, Duration::ZERO);
        let fill = |holder| {
            let take = || {
                let mut buffer = bodies.buffer(holder);
                buffer.push(&[0; 10], 10).ok().map(|()| buffer)
            };
            std::iter::from_fn(take).collect::<Vec<_>>()
        };
        let (first, second, third) = (fill("a"), fill("b"), fill("c"));
        assert_eq!((first.len(), second.len(), third.len()), (50, 25, 12));
        drop((first, second, third));
        assert_eq!(bodies.held(), 0);
        assert!(bodies.memory.lock().by_holder.is_empty());
    }
}
