//! Where an API plugin's routes are served.

use serde::{Deserialize, Serialize};

use crate::LoadError;

/// One place for all of a plugin's routes. The default is the root of the server's own port.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mount {
    /// The server's name for a further port. Empty for its own.
    pub site: String,
    /// Such as `/t/acme`; empty at the root.
    pub prefix: String,
}

/// A manifest's `mount`: what holds wherever an operator mounts the plugin, unless that mount
/// says otherwise.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MountDefaults {
    /// It serves nowhere until it is mounted, since its routes may be another's.
    pub required: Option<bool>,
    /// The origins whose pages may call it.
    pub cors_origins: Option<Vec<String>>,
    /// Whether those pages may send credentials.
    pub cors_credentials: Option<bool>,
    /// How long a connection stays open after a request.
    pub idle_seconds: Option<u32>,
}

impl Mount {
    /// A tenant's own plugin is never at the root, where it could take the operator's routes.
    pub(super) fn check(&self, plugin: &str, is_own: bool) -> Result<(), LoadError> {
        let prefix = &self.prefix;
        if Self::is_prefix(prefix) || (prefix.is_empty() && !is_own) {
            return Ok(());
        }
        Err(LoadError::new(format!(
            "the plugin `{plugin}` must be mounted under a prefix such as `/a/b`, not {prefix:?}"
        )))
    }

    /// Whether a client could send this as it is, at the start of a path.
    pub fn is_prefix(text: &str) -> bool {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        let is_segment = |part: &str| !matches!(part, "" | "." | "..") && part.bytes().all(plain);
        text.strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(is_segment))
    }
}
