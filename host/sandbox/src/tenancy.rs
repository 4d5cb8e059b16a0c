//! What the sandbox asks of the server about a tenant, and what it tells it.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use sconce_engine::Owner;

use crate::{Account, Error, Guard, Plugin};

/// The tenant that a request runs for. These are called on the request's own path, some of them
/// once a token, so none may block.
pub trait Tenancy: Send + Sync {
    /// What plugins and log lines call it.
    fn name(&self) -> &str;

    /// What all of the tenant's requests share.
    fn account(&self) -> &Arc<Account>;

    /// Who the tenant is to an engine. Its key-value data is kept under the same owner's name.
    fn owner(&self) -> Owner;

    /// Awaited just before a generation is first admitted, for limits that other servers share.
    fn before_generation(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Refuses a generation if the tenant has nothing left after `pending_tokens`: the prompts of
    /// its earlier generations that are admitted but not yet recorded. It is asked again now and
    /// then while a request runs several generations, so it must change nothing.
    fn admit_generation(&self, model: &str, pending_tokens: u64) -> Result<(), Error>;

    /// Adds work that has just been done. An error ends the generation.
    fn record_usage(&self, model: &str, usage: Usage) -> Result<(), Error>;

    /// Resolves if the request must end at once.
    fn stopped(&self) -> BoxFuture<'_, Error>;

    /// An instance has ended.
    fn plugin_ran(&self, run: &PluginRun<'_>);

    /// A request has ended. Usage may still follow, from generations that are being cancelled.
    fn request_ended(&self, end: &RequestEnd<'_>);
}

/// Hears how each plugin run of one request went. It is dropped after the last of them.
pub trait Watcher: Send + Sync {
    /// `failed` is as in [`PluginRun`].
    fn ran(&self, plugin: &Plugin, failed: bool);
}

/// Work that the host has counted, whatever a plugin reports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Generations that an engine began.
    pub generations: u64,
    /// The tokens of their prompts.
    pub prompt_tokens: u64,
    /// How many of those came from the prefix cache.
    pub cached_tokens: u64,
    /// The tokens drawn.
    pub output_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.generations += more.generations;
        self.prompt_tokens += more.prompt_tokens;
        self.cached_tokens += more.cached_tokens;
        self.output_tokens += more.output_tokens;
    }
}

/// The life of one instance.
pub struct PluginRun<'a> {
    /// What it was an instance of.
    pub plugin: &'a Plugin,
    /// How long it computed.
    pub cpu: Duration,
    /// It trapped, passed a limit, broke the contract or gave a 5xx of its own making.
    pub failed: bool,
    /// Each guard that stopped it or refused it something, once.
    pub guards: &'a [Guard],
}

/// How a request to an API plugin ended.
pub struct RequestEnd<'a> {
    /// The API plugin.
    pub plugin: &'a Plugin,
    /// The route's pattern, such as `GET /v1/models/{*id}`.
    pub route: &'a str,
    /// What the client was sent, or 499 if it left before that.
    pub status: u16,
    /// Why the host stepped in, if it did.
    pub error: Option<&'a Error>,
    /// The model of its first generation.
    pub model: Option<&'a str>,
    /// Over all its generations.
    pub usage: Usage,
    /// How long its first generation waited for the engine.
    pub queued: Option<Duration>,
    /// From its start to the first token drawn.
    pub first_token: Option<Duration>,
    /// From its start to its end.
    pub elapsed: Duration,
}

/// A tenancy for trial runs: it admits everything and records nothing.
pub struct Unmetered {
    name: String,
    account: Arc<Account>,
}

impl Unmetered {
    /// Computing time is still charged to `account`.
    pub fn new(name: &str, account: Arc<Account>) -> Arc<Self> {
        let name = name.to_owned();
        Arc::new(Self { name, account })
    }
}

impl Tenancy for Unmetered {
    fn name(&self) -> &str {
        &self.name
    }

    fn account(&self) -> &Arc<Account> {
        &self.account
    }

    fn owner(&self) -> Owner {
        Owner {
            name: self.name.clone(),
            ..Owner::default()
        }
    }

    fn admit_generation(&self, _: &str, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn record_usage(&self, _: &str, _: Usage) -> Result<(), Error> {
        Ok(())
    }

    fn stopped(&self) -> BoxFuture<'_, Error> {
        Box::pin(std::future::pending())
    }

    fn plugin_ran(&self, _: &PluginRun<'_>) {}

    fn request_ended(&self, _: &RequestEnd<'_>) {}
}
