//! Who may use the server, and the record of what they did.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use ipnet::IpNet;
use sconce_sandbox::{Error, Sandbox};
use sconce_store::{KEY_PREFIX, KeyDigest, Store, digest};
use subtle::ConstantTimeEq;

use crate::audit::AuditLog;
use crate::data_folder::{DataFolder, FOLDER_VARIABLE};
use crate::http::{Bodies, CorsOrigins, HostCheck, HttpLimits, Proxies, Sender};
use crate::metrics::Metrics;
use crate::model_args::bytes;
use crate::tenants::{Identity, Tenants};

const DEFAULT_BODY_MEMORY: usize = 512 << 20;

/// The flags for the data folder and for who may use the server.
#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// Where tenants, keys, plugins and usage are kept [default: `sconce` in the user's data folder]
    #[arg(long, env = FOLDER_VARIABLE, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// When a request needs an API key
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    auth: Auth,

    /// A further name that clients or a proxy may call this server by
    #[arg(long, value_name = "NAME", value_parser = HostCheck::parse_name)]
    allow_host: Vec<String>,

    /// A proxy whose X-Forwarded-For and X-Forwarded-Host are believed, such as 10.0.0.0/8
    #[arg(long, value_name = "RANGE", value_parser = Proxies::parse_range)]
    trusted_proxy: Vec<IpNet>,

    /// An origin whose web pages may call this server, such as https://app.example.com, or `*`
    #[arg(long, value_name = "ORIGIN", value_parser = CorsOrigins::parse)]
    cors_origin: Vec<String>,

    /// Memory for all request bodies together [default: 512MiB, or four of the largest]
    #[arg(long, value_name = "SIZE")]
    body_memory: Option<ByteSize>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Auth {
    /// Always, except straight from loopback before the first key is made
    #[default]
    Auto,
    /// Always
    Required,
    /// Never: a request with no key is the tenant `default`
    Optional,
}

/// All that decides whether a request is served, and that counts it.
pub struct Access {
    /// What is kept across restarts.
    pub store: Store,
    /// The tenants, with their keys and their usage.
    pub tenants: Arc<Tenants>,
    /// What was done through the admin API.
    pub audit: Arc<AuditLog>,
    /// The server-wide series.
    pub metrics: Arc<Metrics>,
    /// Which names and web pages may reach the server.
    pub host_check: HostCheck,
    /// Whose word is taken about who sent a request.
    pub proxies: Proxies,
    /// Which other origins' pages may call it.
    pub cors: CorsOrigins,
    /// The memory that request bodies share.
    pub bodies: Bodies,
    /// `Auto` only on loopback.
    auth: Auth,
    admin_digest: KeyDigest,
    _folder_lock: File,
}

impl Access {
    /// Reads the tenants and their keys from the folder's store.
    pub async fn open(
        args: &AccessArgs,
        data: DataFolder,
        address: SocketAddr,
        sandbox: &Arc<Sandbox>,
        limits: &HttpLimits,
    ) -> Result<Self> {
        let tenants = Tenants::load(data.store.clone(), sandbox.clone()).await;
        let is_local = address.ip().is_loopback();
        let access = Self {
            tenants: Arc::new(tenants.context("cannot read the tenants")?),
            audit: Arc::new(AuditLog::new(data.store.clone(), &data.admin_token)),
            metrics: Arc::new(Metrics::for_server()),
            host_check: HostCheck::new(address.ip(), &args.allow_host),
            proxies: Proxies::new(&args.trusted_proxy),
            cors: CorsOrigins::new(&args.cors_origin),
            bodies: Bodies::new(body_memory(args, sandbox, limits)?, limits.read_time),
            auth: match args.auth {
                Auth::Auto if !is_local => Auth::Required,
                auth => auth,
            },
            admin_digest: digest(data.admin_token.as_bytes()),
            store: data.store,
            _folder_lock: data.lock,
        };
        if access.needs_key() {
            if !access.tenants.has_issued_keys() {
                tracing::warn!(
                    "requests need an API key, and there is none yet: make one with \
                     `sconce key add default`, or serve without keys with --auth optional"
                );
            }
        } else if !is_local {
            tracing::warn!(%address, "keys are optional: anyone who can reach this address can use the server");
        } else if access.cors.allows_any() {
            tracing::warn!(
                "any origin is allowed and no key is needed: any web page can use the server"
            );
        }
        Ok(access)
    }

    /// Whether a request with no key, and through no proxy, would now be refused.
    pub fn needs_key(&self) -> bool {
        match self.auth {
            Auth::Auto => self.tenants.has_issued_keys(),
            Auth::Required => true,
            Auth::Optional => false,
        }
    }

    /// Whether one of a request's credentials is the admin token.
    pub fn is_admin(&self, credentials: &[&[u8]]) -> bool {
        let matches = |secret: &&[u8]| bool::from(digest(secret).ct_eq(&self.admin_digest));
        credentials.iter().any(matches)
    }

    /// The tenant that a request with these credentials runs for, at a mount that may be `tied`
    /// to one.
    pub fn identify(
        &self,
        credentials: &[&[u8]],
        sender: &Sender,
        tied: Option<&str>,
    ) -> Result<Identity, Error> {
        let forbidden = |message: &str| Error::new(403, "forbidden", message);
        if let Some(identity) = self.tenants.holder_of(credentials) {
            if tied.is_some_and(|tied| tied != identity.tenant.name()) {
                return Err(forbidden(
                    "this mount serves one tenant, and not this key's",
                ));
            }
            return Ok(identity);
        }
        // Many clients insist on sending some key. Only one in our own form was meant as one.
        let is_ours = |secret: &&[u8]| secret.starts_with(KEY_PREFIX.as_bytes());
        if !credentials.iter().any(is_ours) {
            if let Some(name) = tied {
                let tenant = self.tenants.named(name).map_err(|_| {
                    forbidden("this mount's tenant does not exist; the operator must add it")
                });
                return tenant.map(Identity::keyless);
            }
            if !self.needs_key() {
                // It came from loopback, but its client may be anywhere.
                if self.auth == Auth::Auto && sender.is_forwarded {
                    let message = "this request came through a proxy or a tunnel, so it needs an \
                                   API key. The operator makes one with `sconce key add default`, \
                                   or serves without keys with --auth optional";
                    return Err(Error::new(401, "invalid_api_key", message));
                }
                return Ok(Identity::keyless(self.tenants.anonymous()));
            }
        }
        let message = if credentials.is_empty() {
            "this server needs an API key; send it as `Authorization: Bearer KEY` or as \
             `x-api-key: KEY`. The operator makes one with `sconce key add TENANT`"
        } else if self.is_admin(credentials) {
            "that is the admin token, which works only under /admin/; make an API key with \
             `sconce key add TENANT`"
        } else {
            "the API key is unknown or has been revoked; check it, or ask the operator for another"
        };
        Err(Error::new(401, "invalid_api_key", message))
    }

    /// Writes what is still in memory. Call it once, when no more requests are served.
    pub async fn close(&self) {
        self.tenants.ledger().close().await;
        self.audit.flush().await;
        self.store.close().await;
    }
}

fn body_memory(args: &AccessArgs, sandbox: &Sandbox, limits: &HttpLimits) -> Result<usize> {
    let Some(given) = args.body_memory else {
        let largest = limits.body_bytes.max(sandbox.limits().module_bytes);
        return Ok(largest.saturating_mul(4).max(DEFAULT_BODY_MEMORY));
    };
    ensure!(
        bytes(given) / 2 >= limits.body_bytes,
        "one tenant may hold half of --body-memory ({given}), which is less than --max-body ({}); \
         raise the first or lower the second",
        ByteSize(limits.body_bytes as u64)
    );
    Ok(bytes(given))
}
