//! The version of `wit/` that a plugin was built for.

use std::fmt;

use serde::{Serialize, Serializer};

const PACKAGE: &str = "sconce:plugin/";

/// A version of the contract. A minor one adds to it, and a major one breaks it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contract([u32; 3]);

impl Contract {
    /// The one that this host implements.
    pub const HOST: Self = Self([1, 0, 0]);

    /// The version in the name of an import or an export, such as `sconce:plugin/http@1.0.0`.
    pub(super) fn named_in(name: &str) -> Option<Self> {
        let (_, version) = name.strip_prefix(PACKAGE)?.split_once('@')?;
        let mut numbers = [0; 3];
        let parts = version.split(['#', '-', '+']).next()?.split('.');
        for (number, part) in numbers.iter_mut().zip(parts) {
            *number = part.parse().ok()?;
        }
        Some(Self(numbers))
    }

    /// Wasmtime alone would link a newer minor version for as long as it used nothing new, though
    /// it may count on JSON keys that this host ignores.
    pub(super) fn check_runs_on(self, host: Self) -> Result<(), String> {
        let (Self([major, minor, _]), Self([host_major, host_minor, _])) = (self, host);
        let fix = if (major, minor) > (host_major, host_minor) {
            "upgrade Sconce, or build the plugin again with this version of it"
        } else if major < host_major {
            "build the plugin again with this version of Sconce"
        } else {
            return Ok(());
        };
        Err(format!(
            "was built for version {self} of the plugin contract, and this Sconce has version \
             {host}; {fix}"
        ))
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(formatter, "{major}.{minor}.{patch}")
    }
}

impl Serialize for Contract {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_version_is_that_of_the_wit() {
        let package = format!("package sconce:plugin@{};", Contract::HOST);
        assert!(include_str!("../../../../wit/worlds.wit").contains(&package));
    }

    #[test]
    fn only_our_own_names_have_a_version() {
        for (name, expected) in [
            ("sconce:plugin/http@1.12.3", Some([1, 12, 3])),
            ("sconce:plugin/handler@1.2.0#handle", Some([1, 2, 0])),
            ("sconce:plugin/http@2.0.0-rc.1", Some([2, 0, 0])),
            ("sconce:plugin/http@2", Some([2, 0, 0])),
            ("sconce:plugin/http@x", None),
            ("sconce:plugin/http", None),
            ("wasi:io/streams@0.2.6", None),
        ] {
            assert_eq!(Contract::named_in(name), expected.map(Contract), "{name}");
        }
    }

    #[test]
    fn a_host_runs_its_major_version_up_to_its_minor_one() {
        let host = Contract([2, 3, 1]);
        for plugin in [[2, 0, 0], [2, 2, 9], [2, 3, 0], [2, 3, 7]] {
            assert_eq!(Contract(plugin).check_runs_on(host), Ok(()));
        }
        for plugin in [[1, 9, 0], [2, 4, 0], [2, 10, 0], [3, 0, 0]].map(Contract) {
            let refusal = plugin.check_runs_on(host).unwrap_err();
            assert!(refusal.contains(&plugin.to_string()) && refusal.contains("2.3.1"));
            assert_eq!(refusal.contains("upgrade"), plugin > host);
        }
    }
}
