//! The places where an operator has an API plugin served, each with terms of its own.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use sconce_sandbox::{Manifest, Mount};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Record, bad_plugin};
use crate::admin::ApiError;
use crate::http::{CorsOrigins, Port, Terms};
use crate::live::{Live, Result};

/// The most mounts of one plugin, and the most origins of one mount.
const MAX_MOUNTS: usize = 64;
const MAX_ORIGINS: usize = 256;
const MAX_PREFIX_BYTES: usize = 256;
const MAX_IDLE_SECONDS: u32 = 86_400;

/// `/prefix`, `:PORT` or `:PORT/prefix`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    port: Option<u16>,
    prefix: String,
}

/// A mount, as the admin API, the command line and the config file all write it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct MountSpec {
    /// /prefix, :PORT or :PORT/prefix. Port 0 is any free one
    #[schema(value_type = String)]
    pub at: Location,
    /// Serve only this tenant here, and take requests with no key as its
    #[arg(id = "for_tenant", long = "for-tenant", value_name = "NAME")]
    tenant: Option<String>,
    /// The origins whose pages may call it, or `*`. An empty list is none [default: the
    /// manifest's, or else the server's]
    #[arg(long = "cors-origin", value_name = "ORIGIN", value_delimiter = ',', num_args = 0..)]
    cors_origins: Option<Vec<String>>,
    /// Whether those pages may send credentials [default: the manifest's, or else false]
    #[arg(long, value_name = "BOOL")]
    cors_credentials: Option<bool>,
    /// How long a connection stays open after a request [default: the manifest's, or else
    /// --read-timeout]
    #[arg(long, value_name = "SECONDS")]
    idle_seconds: Option<u32>,
}

/// A mount that serves.
pub struct Mounted {
    /// With the manifest's defaults filled in.
    pub spec: MountSpec,
    pub mount: Mount,
    pub terms: Arc<Terms>,
    pub port: Option<Arc<Port>>,
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "a mount is /prefix, :PORT or :PORT/prefix, where a prefix has up to \
                 {MAX_PREFIX_BYTES} letters, digits and -._~/; found {text:?}"
            )
        };
        let trimmed = text.trim();
        let (port, prefix) = trimmed.split_at(trimmed.find('/').unwrap_or(trimmed.len()));
        let port = match port.strip_prefix(':') {
            Some(number) => Some(number.parse().map_err(|_| wrong())?),
            None if port.is_empty() && !prefix.is_empty() => None,
            None => return Err(wrong()),
        };
        let prefix = prefix.trim_end_matches('/').to_owned();
        let fits = prefix.len() <= MAX_PREFIX_BYTES && Mount::is_prefix(&prefix);
        (prefix.is_empty() || fits)
            .then_some(Self { port, prefix })
            .ok_or_else(wrong)
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.port, self.prefix.as_str()) {
            (Some(port), prefix) => write!(formatter, ":{port}{prefix}"),
            (None, "") => write!(formatter, "/"),
            (None, prefix) => write!(formatter, "{prefix}"),
        }
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl Location {
    /// Empty at the root.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Plugins on one port share a site, but each gets a free port of its own.
    pub(super) fn for_plugin(&self, name: &str) -> Mount {
        let site = match self.port {
            None => String::new(),
            Some(0) => format!("{name}:0"),
            Some(port) => format!(":{port}"),
        };
        let prefix = self.prefix.clone();
        Mount { site, prefix }
    }
}

impl MountSpec {
    /// With no terms of its own.
    pub fn new(at: Location) -> Self {
        Self {
            at,
            tenant: None,
            cors_origins: None,
            cors_credentials: None,
            idle_seconds: None,
        }
    }

    /// The tenant that it is tied to.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    fn with_defaults(&self, manifest: &Manifest) -> Self {
        let (own, defaults) = (self.clone(), manifest.mount.clone());
        Self {
            cors_origins: own.cors_origins.or(defaults.cors_origins),
            cors_credentials: own.cors_credentials.or(defaults.cors_credentials),
            idle_seconds: own.idle_seconds.or(defaults.idle_seconds),
            ..own
        }
    }

    /// `inherited` are the server's origins.
    fn terms(&self, inherited: &CorsOrigins) -> Result<Terms, String> {
        let wrong = |fault: &str| format!("the mount at {} is wrong: {fault}", self.at);
        let origins = match &self.cors_origins {
            None => inherited.clone(),
            Some(all) if all.len() > MAX_ORIGINS => {
                return Err(wrong(&format!("it may have {MAX_ORIGINS} origins")));
            }
            Some(all) => {
                let parsed = all.iter().map(|origin| CorsOrigins::parse(origin));
                CorsOrigins::new(&parsed.collect::<Result<Vec<_>, _>>().map_err(wrong)?)
            }
        };
        let is_fit = |seconds: u32| (1..=MAX_IDLE_SECONDS).contains(&seconds);
        if !self.idle_seconds.is_none_or(is_fit) {
            let fault = format!("`idle_seconds` must be from 1 to {MAX_IDLE_SECONDS}");
            return Err(wrong(&fault));
        }
        Ok(Terms {
            tenant: self.tenant.clone(),
            cors: origins.with_credentials(self.cors_credentials == Some(true)),
            idle_time: (self.idle_seconds).map(|seconds| Duration::from_secs(seconds.into())),
        })
    }
}

/// Refuses mounts that are wrong whatever their plugin is.
pub fn check_mounts(record: &Record) -> Result<()> {
    if record.mounts.iter().count() > MAX_MOUNTS {
        let message = format!("a plugin may have {MAX_MOUNTS} mounts");
        return Err(ApiError::invalid(message));
    }
    for (_, spec) in record.mounts.iter() {
        let terms = spec.terms(&CorsOrigins::new(&[]));
        terms.map_err(ApiError::invalid)?;
    }
    Ok(())
}

impl Live {
    /// Opens the ports that a record's mounts need, but for those that are open.
    pub(super) fn mount(&self, record: &Record, manifest: &Manifest) -> Result<Vec<Mounted>> {
        let mount = |(_, spec): (_, &MountSpec)| {
            let spec = spec.with_defaults(manifest);
            let mount = spec.at.for_plugin(&manifest.name);
            let terms = Arc::new(spec.terms(&self.access.cors).map_err(bad_plugin)?);
            let open = |number| self.ports.open(&mount.site, number);
            let port = spec.at.port.map(open).transpose().map_err(|cause| {
                let message = format!("cannot mount `{}` at {}: {cause}", manifest.name, spec.at);
                ApiError::new(422, "port_unavailable", message)
            })?;
            Ok(Mounted {
                spec,
                mount,
                terms,
                port,
            })
        };
        record.mounts.iter().map(mount).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_has_one_spelling() {
        for (written, kept) in [
            ("/", "/"),
            (" /old/v1/ ", "/old/v1"),
            (":08001", ":8001"),
            (":8001/", ":8001"),
            (":0/v1", ":0/v1"),
        ] {
            assert_eq!(written.parse::<Location>().unwrap().to_string(), kept);
        }
        for wrong in [
            "", "old", "8001", ":", ":70000", "/a//b", "/a/..", "/a b", "/{a}",
        ] {
            assert!(wrong.parse::<Location>().is_err(), "{wrong}");
        }
    }
}
