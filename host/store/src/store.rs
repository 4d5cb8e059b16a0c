//! The handle to either database, and the little in which they differ.

use std::sync::Arc;
use std::time::Duration;

use sqlx::{Any, AnyConnection, AnyPool, Transaction};

use crate::Result;
use crate::postgres::{self, Link};

/// How long a close waits for a PostgreSQL that does not answer.
const CLOSE_TIME: Duration = Duration::from_secs(2);

/// A handle to the database. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    pub(crate) reads: AnyPool,
    pub(crate) writes: AnyPool,
    /// Only PostgreSQL has one.
    pub(crate) link: Option<Arc<Link>>,
    pub(crate) is_exclusive: bool,
}

impl Store {
    /// Whether other servers may be using it too.
    pub fn is_shared(&self) -> bool {
        self.link.is_some()
    }

    /// Whether the last [`Store::beat`] did not reach the database. Until one does, every other
    /// method fails at once.
    pub fn is_down(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.is_down())
    }

    /// Whether the disk was too full to open it in the way that lets other processes read it.
    pub fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }

    /// Waits for running statements, and leaves a SQLite database as one file.
    pub async fn close(&self) {
        let closing = async {
            self.reads.close().await;
            self.writes.close().await;
        };
        match self.link {
            Some(_) => drop(tokio::time::timeout(CLOSE_TIME, closing).await),
            None => closing.await,
        }
    }

    /// A serving method's statements run in this, so that none waits for a database that is gone.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match &self.link {
            Some(link) => link.watch_over(Box::pin(work)).await,
            None => work.await,
        }
    }

    /// A transaction whose reads all see the same moment.
    pub(crate) async fn snapshot(&self) -> Result<Transaction<'static, Any>> {
        Ok(match self.link {
            Some(_) => self.reads.begin_with(postgres::SNAPSHOT).await?,
            None => self.reads.begin().await?,
        })
    }

    /// Milliseconds since the Unix epoch, by the one clock that all replicas share.
    pub(crate) async fn clock(&self, db: &mut AnyConnection) -> Result<i64> {
        Ok(match self.link {
            Some(_) => sqlx::query_scalar(postgres::CLOCK).fetch_one(db).await?,
            None => now_millis(),
        })
    }
}

/// Seconds since the Unix epoch.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub(crate) fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// This many unguessable bytes, in hexadecimal.
pub fn random_hex(bytes: usize) -> String {
    let byte = |_| format!("{:02x}", rand::random::<u8>());
    (0..bytes).map(byte).collect()
}

/// Text from outside, without the one character that PostgreSQL's `TEXT` cannot hold.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
