//! What a manifest asks for, what an operator grants, and what a plugin has from the two.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::address::is_private_literal;
use super::denied;
use crate::{Error, LoadError, Manifest};

const MAX_FOLDER_NAME_BYTES: usize = 64;

/// An entry of a manifest's `capabilities`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Capability {
    /// `key-value`.
    KeyValue,
    /// `jobs`.
    Jobs,
    /// `files=NAME`: a folder, which the plugin calls by this name.
    Files(String),
    /// `http=ORIGIN`, or `http` for whichever origins the operator lists.
    Http(Option<String>),
}

/// An operator's leave to use a capability.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Grant(Leave);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Leave {
    KeyValue,
    Jobs,
    Files { name: String, folder: PathBuf },
    Http { origin: String, private: bool },
}

impl TryFrom<String> for Capability {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once('=') {
            None if text == "key-value" => Ok(Self::KeyValue),
            None if text == "jobs" => Ok(Self::Jobs),
            None if text == "http" => Ok(Self::Http(None)),
            Some(("files", name)) => folder_name(name).map(Self::Files),
            Some(("http", url)) => Ok(Self::Http(Some(origin(&parse_origin(url)?)))),
            _ => Err(format!(
                "it asks for the capability {text:?}, and this host has only `key-value`, \
                 `jobs`, `files=NAME`, `http` and `http=ORIGIN`"
            )),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KeyValue => write!(formatter, "key-value"),
            Self::Jobs => write!(formatter, "jobs"),
            Self::Files(name) => write!(formatter, "files={name}"),
            Self::Http(Some(origin)) => write!(formatter, "http={origin}"),
            Self::Http(None) => write!(formatter, "http"),
        }
    }
}

impl From<Capability> for String {
    fn from(capability: Capability) -> Self {
        capability.to_string()
    }
}

impl Capability {
    fn is_met_by(&self, grant: &Grant) -> bool {
        match (self, &grant.0) {
            (Self::KeyValue, Leave::KeyValue) | (Self::Http(None), Leave::Http { .. }) => true,
            (Self::Jobs, Leave::Jobs) => true,
            (Self::Files(asked), Leave::Files { name, .. }) => asked == name,
            (Self::Http(Some(asked)), Leave::Http { origin, .. }) => asked == origin,
            _ => false,
        }
    }

    /// The grant to suggest, with capitals for what the operator must choose.
    fn suggestion(&self) -> String {
        match self {
            Self::Files(name) => format!("files={name}:/FOLDER"),
            Self::Http(None) => "http=https://HOST".to_owned(),
            whole => whole.to_string(),
        }
    }
}

impl FromStr for Grant {
    type Err = LoadError;

    fn from_str(text: &str) -> Result<Self, LoadError> {
        let leave = match text.split_once('=') {
            None if text == "key-value" => Ok(Leave::KeyValue),
            None if text == "jobs" => Ok(Leave::Jobs),
            Some(("files", rest)) => parse_files(rest),
            Some(("http", url)) => parse_http(url, false),
            Some(("http-private", url)) => parse_http(url, true),
            _ => Err(
                "expected `key-value`, `jobs`, `files=NAME:/FOLDER`, `http=ORIGIN` or \
                      `http-private=ORIGIN`"
                    .to_owned(),
            ),
        };
        let wrong = |fault| LoadError::new(format!("the grant {text:?} is wrong: {fault}"));
        leave.map(Self).map_err(wrong)
    }
}

impl TryFrom<String> for Grant {
    type Error = LoadError;

    fn try_from(text: String) -> Result<Self, LoadError> {
        text.parse()
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Leave::KeyValue => write!(formatter, "key-value"),
            Leave::Jobs => write!(formatter, "jobs"),
            Leave::Files { name, folder } => write!(formatter, "files={name}:{}", folder.display()),
            Leave::Http { origin, private } => {
                let suffix = if *private { "-private" } else { "" };
                write!(formatter, "http{suffix}={origin}")
            }
        }
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.to_string()
    }
}

fn parse_files(text: &str) -> Result<Leave, String> {
    match text.split_once(':') {
        Some((name, folder)) if Path::new(folder).is_absolute() => Ok(Leave::Files {
            name: folder_name(name)?,
            folder: folder.into(),
        }),
        _ => Err("expected `files=NAME:/FOLDER`, with the folder's whole path".to_owned()),
    }
}

fn parse_http(text: &str, private: bool) -> Result<Leave, String> {
    let url = parse_origin(text)?;
    let origin = origin(&url);
    // A literal address never reaches the resolver, which checks the others.
    if !private && is_private_literal(&url) {
        return Err(format!(
            "that address is not public; to allow it, write `http-private={origin}`"
        ));
    }
    Ok(Leave::Http { origin, private })
}

fn folder_name(name: &str) -> Result<String, String> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if (1..=MAX_FOLDER_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "a folder's name must be 1 to {MAX_FOLDER_NAME_BYTES} of a-z, 0-9, - and _"
    ))
}

/// A host with no scheme means HTTPS.
pub(crate) fn parse_origin(text: &str) -> Result<Url, String> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    let url = Url::parse(&format!("{scheme}{text}")).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.host_str().is_some_and(|host| host.bytes().all(plain))
            && url.as_str() == format!("{}/", origin(url))
    });
    url.ok_or_else(|| {
        "an origin is a scheme, one host and perhaps a port, such as `https://api.example.com`"
            .to_owned()
    })
}

pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// The grants that a plugin's manifest asked for.
#[derive(Default)]
pub(crate) struct Grants(Vec<Grant>);

impl Grants {
    pub(crate) fn new(manifest: &Manifest, mut grants: Vec<Grant>) -> Result<Self, LoadError> {
        grants.retain(|grant| manifest.asked().any(|asked| asked.is_met_by(grant)));
        let unmet = |asked: &&Capability| !grants.iter().any(|grant| asked.is_met_by(grant));
        let unmet: Vec<_> = manifest.capabilities.iter().filter(unmet).collect();
        let Some(first) = unmet.first() else {
            return Ok(Self(grants));
        };
        let flag = |asked: &&Capability| format!("--grant {}", asked.suggestion());
        let flags = unmet.iter().map(flag).collect::<Vec<_>>().join(" ");
        let name = &manifest.name;
        Err(LoadError::new(format!(
            "the plugin `{name}` asks for capabilities that it has not been granted; an operator \
             grants them with `{flags}` on `sconce plugin add`, or one by one as in \
             `sconce plugin grant {name} {first}` or `sconce serve --grant {name}={first}`",
            first = first.suggestion()
        )))
    }

    pub(super) fn key_value(&self) -> Result<(), Error> {
        let granted = self.0.contains(&Grant(Leave::KeyValue)).then_some(());
        granted.ok_or_else(|| not_granted("key-value storage"))
    }

    pub(crate) fn jobs(&self) -> Result<(), Error> {
        let granted = self.0.contains(&Grant(Leave::Jobs)).then_some(());
        granted.ok_or_else(|| not_granted("jobs"))
    }

    /// Of two grants for one name, the later holds.
    pub(super) fn folder(&self, wanted: &str) -> Result<&Path, Error> {
        let found = self.0.iter().rev().find_map(|grant| match &grant.0 {
            Leave::Files { name, folder } if name == wanted => Some(folder.as_path()),
            _ => None,
        });
        found.ok_or_else(|| not_granted("a folder of that name"))
    }

    /// Whether the URL's host may have a private address, if its origin is granted at all.
    pub(super) fn may_be_private(&self, url: &Url) -> Result<bool, Error> {
        let wanted = matches!(url.scheme(), "http" | "https").then(|| origin(url));
        let found = self.0.iter().rev().find_map(|grant| match &grant.0 {
            Leave::Http { origin, private } if Some(origin) == wanted.as_ref() => Some(*private),
            _ => None,
        });
        found.ok_or_else(|| not_granted("requests to that scheme, host and port"))
    }
}

fn not_granted(what: &str) -> Error {
    denied(format!(
        "this plugin is not granted {what}; its manifest must ask under `capabilities`, and an \
         operator must grant it"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grants(asked: &[&str], given: &[&str]) -> Result<Grants, LoadError> {
        let keys = json!({ "name": "a", "version": "1", "kind": "sampler", "capabilities": asked });
        let manifest = Manifest::parse(keys.to_string().as_bytes()).unwrap();
        let given = given.iter().map(|text| text.parse().unwrap());
        Grants::new(&manifest, given.collect())
    }

    #[test]
    fn grants_are_written_in_one_form() {
        for (given, expected) in [
            ("http=API.example.com", "http=https://api.example.com"),
            ("http=https://a.example:443/", "http=https://a.example"),
            ("http-private=http://[::1]:9", "http-private=http://[::1]:9"),
            ("files=docs:/srv/a:b=c", "files=docs:/srv/a:b=c"),
        ] {
            assert_eq!(given.parse::<Grant>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_grant_that_could_be_misread_is_refused() {
        for (given, expected) in [
            ("http=https://a.example/only/here", "an origin is"),
            ("http=https://user@a.example", "an origin is"),
            ("http=*.example", "an origin is"),
            ("http=ftp://a.example", "an origin is"),
            ("http=http://127.0.0.1", "http-private=http://127.0.0.1"),
            ("http=http://0x7f.1", "http-private=http://127.0.0.1"),
            ("files=docs:relative", "whole path"),
            ("http", "expected `key-value`"),
        ] {
            let message = given.parse::<Grant>().unwrap_err().to_string();
            assert!(message.contains(expected), "{given}: {message}");
        }
    }

    #[test]
    fn a_plugin_has_only_what_is_both_asked_and_granted() {
        let given = ["key-value", "http=a.example", "http=b.example"];
        let has = grants(&["http=a.example"], &given).unwrap();
        let reaches = |url: &str| has.may_be_private(&url.parse().unwrap()).is_ok();
        assert!(has.key_value().is_err() && has.folder("docs").is_err());
        assert!(reaches("https://A.example:443/x?y"));
        for url in [
            "https://b.example",
            "http://a.example",
            "https://a.example:444",
            "https://a.example@b.example",
            "https://a.example.b.example",
            "blob:https://a.example/x",
        ] {
            assert!(!reaches(url), "{url}");
        }
        let unmet = grants(&["files=docs", "key-value", "http"], &["key-value"]);
        let message = unmet.err().unwrap().to_string();
        assert!(message.contains("`--grant files=docs:/FOLDER --grant http=https://HOST`"));
    }
}
