//! A store on a PostgreSQL server, which replicas share.

use std::net::ToSocketAddrs;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, ConnectOptions, Connection};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::timeout;

use crate::{Error, Result, Store};

/// For reads, and as many for writes, which may all be waiting for a lock. Beats have one more.
const CONNECTIONS: u32 = 3;

/// How long the database may take to answer at all.
pub(crate) const ANSWER_TIME: Duration = Duration::from_secs(5);

/// How long one method may take, even while beats get through.
const CALL_TIME: Duration = Duration::from_secs(60);

/// The locks are written for this isolation. A replica that freezes loses those that it holds.
const SESSION: &str = "SET default_transaction_isolation = 'read committed'; \
                       SET idle_in_transaction_session_timeout = '30s'";

pub(crate) const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
pub(crate) const CLOCK: &str =
    "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

/// The driver would log any other, with its value.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// Where a PostgreSQL database is. Neither it nor an error about it shows the password.
#[derive(Clone)]
pub struct Database(AnyConnectOptions);

impl FromStr for Database {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::Unfit(
                "expected postgres://USER:PASSWORD@HOST:PORT/NAME, with any of @ / ? # & % inside \
                 a part percent-encoded, such as %40 for @"
                    .to_owned(),
            )
        };
        let options: AnyConnectOptions = text.trim().parse().map_err(|_| malformed())?;
        let url = &options.database_url;
        // After a bare `/` or `?` in a password, the rest of it would pass for a name.
        let has_spilled = url.path().contains('@')
            || url.query().is_some_and(|query| query.contains('@'))
            || url.fragment().is_some();
        if !matches!(url.scheme(), "postgres" | "postgresql") || !url.has_authority() || has_spilled
        {
            return Err(malformed());
        }
        if url
            .query_pairs()
            .any(|(key, _)| !PARAMETERS.contains(&&*key))
        {
            let known = PARAMETERS.join(", ");
            let fault = format!("the URL has a parameter that is not one of {known}; remove it");
            return Err(Error::Unfit(fault));
        }
        Ok(Self(options))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = &self.0.database_url;
        let port = url.port().map(|port| format!(":{port}"));
        let (host, port) = (url.host_str().unwrap_or_default(), port.unwrap_or_default());
        write!(formatter, "postgres://{host}{port}{}", url.path())
    }
}

impl Database {
    /// A connection outside the pool, which would try again and then hide the cause.
    pub(crate) async fn connect(&self) -> Result<AnyConnection> {
        sqlx::any::install_default_drivers();
        let connecting = async {
            self.look_up().await?;
            self.0.connect().await
        };
        let connecting = timeout(ANSWER_TIME, connecting).await;
        Ok(connecting.map_err(|_| silence(ANSWER_TIME))??)
    }

    /// Tries the name on a thread of its own. The driver would use one of the runtime's few, and
    /// with DNS down, would keep them all from inference.
    async fn look_up(&self) -> io::Result<()> {
        let url = &self.0.database_url;
        let is_replaced = url.query_pairs().any(|(key, _)| key.starts_with("host"));
        let is_name = |host: &&str| !is_replaced && !host.is_empty() && !host.starts_with('%');
        let Some(host) = url.domain().filter(is_name).map(str::to_owned) else {
            return Ok(());
        };
        let (sender, answer) = oneshot::channel();
        thread::Builder::new().spawn(move || drop(sender.send((host, 0).to_socket_addrs())))?;
        answer.await.map_err(io::Error::other)?.map(drop)
    }
}

/// What is known of the way to the database.
pub(crate) struct Link {
    pub database: Database,
    /// Their own, so that a busy pool does not look like an outage.
    pub beats: Mutex<Option<AnyConnection>>,
    /// Its cause, while there is one.
    pub outage: watch::Sender<Option<String>>,
}

impl Link {
    pub fn is_down(&self) -> bool {
        self.outage.borrow().is_some()
    }

    /// Gives `work` up once a beat finds the database gone.
    pub async fn watch_over<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut outage = self.outage.subscribe();
        let lost = async {
            let cause = outage.wait_for(Option::is_some).await;
            cause.ok().and_then(|cause| cause.clone())
        };
        tokio::select! {
            biased;
            cause = lost => Err(Error::Unreachable(cause.unwrap_or_default())),
            done = timeout(CALL_TIME, work) => done.map_err(|_| silence(CALL_TIME))?,
        }
    }
}

impl Store {
    /// Connects, and brings the schema up to date. Replicas that do so at once take turns.
    pub async fn connect(database: &Database) -> Result<Self> {
        let store = Self::connect_as_it_is(database).await?;
        store.upgrade().await?;
        Ok(store)
    }

    /// Leaves the schema alone, since replicas of another release may be using it.
    pub async fn connect_as_it_is(database: &Database) -> Result<Self> {
        database.connect().await?.close().await?;
        let pool = AnyPoolOptions::new()
            .max_connections(CONNECTIONS)
            .after_connect(|connection, _| {
                Box::pin(async move { sqlx::raw_sql(SESSION).execute(connection).await.map(drop) })
            })
            // The pool's own check has no deadline, so a silent connection would keep its place.
            .after_release(|connection, _| {
                Box::pin(async move {
                    let answer = timeout(ANSWER_TIME, connection.ping()).await;
                    Ok(matches!(answer, Ok(Ok(()))))
                })
            });
        let link = Link {
            database: database.clone(),
            beats: Mutex::default(),
            outage: watch::Sender::new(None),
        };
        Ok(Self {
            reads: pool.clone().connect_lazy_with(database.0.clone()),
            writes: pool.connect_lazy_with(database.0.clone()),
            link: Some(Arc::new(link)),
            is_exclusive: false,
        })
    }
}

pub(crate) fn silence(time: Duration) -> Error {
    Error::Unreachable(format!("no answer within {} s", time.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        for (url, shown) in [
            (
                "postgres://u:hunter2@db:5433/main",
                "postgres://db:5433/main",
            ),
            (" postgresql://u:hun@ter2@db/a\r\n", "postgres://db/a"),
            ("postgres://db/a?password=hunter2", "postgres://db/a"),
        ] {
            assert_eq!(url.parse::<Database>().unwrap().to_string(), shown);
        }
        for wrong in [
            "postgres://u:12/hunter2@db/main",
            "postgres://u:12?hunter2@db/main",
            "postgres://u:12#hunter2@db/main",
            "postgres://u:hunter2/db",
            "postgres:u:hunter2",
            "postgres://db/main?pasword=hunter2",
            "postgres://db/main?password=a&hunter2",
            "mysql://u:hunter2@db/main",
            "host=db password=hunter2",
        ] {
            let error = wrong.parse::<Database>().err().expect(wrong).to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
