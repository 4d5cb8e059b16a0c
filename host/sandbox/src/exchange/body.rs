//! A response as the HTTP server reads it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep};

use super::SharedOutbox;
use super::outbox::{End, Taken};

/// The body of a plugin's response. Dropping it early stops the plugin and its generations.
pub struct ResponseBody {
    first: Option<Bytes>,
    /// `None` when `first` is the whole body.
    rest: Option<Reader>,
}

impl ResponseBody {
    pub(super) fn whole(bytes: Bytes) -> Self {
        let first = Some(bytes).filter(|bytes| !bytes.is_empty());
        Self { first, rest: None }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = match (self.first.take(), &mut self.rest) {
            (Some(first), _) => Some(Ok(first)),
            (None, Some(reader)) => ready!(reader.poll_chunk(context)),
            (None, None) => None,
        };
        Poll::Ready(chunk.map(|bytes| bytes.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.first.as_ref().map_or(0, Bytes::len) as u64),
            Some(_) => SizeHint::default(),
        }
    }
}

/// The connection's end of an outbox.
pub(super) struct Reader {
    outbox: SharedOutbox,
    keep_alive: Option<Pin<Box<Sleep>>>,
    flushed_before_cut: bool,
}

impl Reader {
    pub(super) fn new(outbox: SharedOutbox) -> Self {
        Self {
            outbox,
            keep_alive: None,
            flushed_before_cut: false,
        }
    }

    /// Waits for the first bytes, which settle the status.
    pub(super) async fn into_response(mut self) -> http::Response<ResponseBody> {
        let first = std::future::poll_fn(|context| self.poll_chunk(context)).await;
        let first = first.and_then(Result::ok);
        let (head, whole) = self.outbox.take_head();
        let rest = (!whole).then_some(self);
        head.with_body(ResponseBody { first, rest })
    }

    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        loop {
            match self.outbox.take(context.waker()) {
                Taken::Bytes(bytes) => return Poll::Ready(Some(Ok(bytes))),
                Taken::End(End::Whole | End::Streamed) => return Poll::Ready(None),
                Taken::End(End::Cut) if self.flushed_before_cut => {
                    return Poll::Ready(Some(Err(io::Error::other("the plugin was stopped"))));
                }
                Taken::End(End::Cut) => {
                    // An error discards what the server has buffered, and a pause sends it.
                    self.flushed_before_cut = true;
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Taken::Wait(None) => return Poll::Pending,
                Taken::Wait(Some(due)) => ready!(self.poll_timer(due, context)),
            }
        }
    }

    /// May fire before `due`. That way the timer is set once an interval, not once a token.
    fn poll_timer(&mut self, due: Instant, context: &mut Context<'_>) -> Poll<()> {
        let new_timer = || Box::pin(tokio::time::sleep_until(due));
        let timer = self.keep_alive.get_or_insert_with(new_timer);
        if timer.is_elapsed() || timer.deadline() > due {
            timer.as_mut().reset(due);
        }
        timer.as_mut().poll(context)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.outbox.close();
    }
}
