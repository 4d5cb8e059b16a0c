//! A signature, with all that ties it to a plugin's file. It can be checked with no registry.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{bundle, layout, sha256};

/// What one version keeps. They reach the server in a request's query, and are in its record.
const MAX_SIGNATURES: usize = 16;
const MAX_JSON_BYTES: usize = 32 << 10;

/// A DSSE envelope's payload is an in-toto statement.
pub const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

/// The statement that vouches for its subject. Others, such as a scan's result, only describe it.
pub const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";

/// Bytes, which are base64 in JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Base64(pub Vec<u8>);

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    /// Protobuf's JSON, which bundles are in, allows either alphabet, with or without padding.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.replace('-', "+").replace('_', "/");
        let bytes = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('='));
        bytes.map(Self)
    }
}

/// What was signed, and so what the payload is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The file, as by `cosign sign-blob`. The payload is its SHA-256.
    File,
    /// A statement in a DSSE envelope, as by `cosign sign`.
    Dsse,
    /// What `cosign sign` wrote before its version 3.
    SimpleSigning,
}

/// None of it is believed until a key confirms it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub format: Format,
    /// ECDSA's two numbers, in DER.
    pub value: Base64,
    #[serde(default)]
    pub payload: Base64,
    /// The OCI manifest that the payload names, and that in turn names the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Base64>,
}

impl Signature {
    /// The SHA-256 that a key must have signed, for this to vouch for the file with that `digest`.
    /// There is none if it is about something else.
    pub fn signed_digest(&self, digest: &str) -> Option<Vec<u8>> {
        let payload = &self.payload.0;
        let json = || serde_json::from_slice::<Value>(payload).ok();
        match self.format {
            Format::File => {
                // The older forms do not say what they are of.
                let bytes = from_hex(digest)?;
                (payload.is_empty() || *payload == bytes).then_some(bytes)
            }
            Format::Dsse => {
                let (statement, subject) = (json()?, self.subject(digest)?);
                let mut subjects = statement["subject"].as_array()?.iter();
                let vouches = statement["predicateType"] == SIGNING_PREDICATE
                    && subjects.any(|each| each["digest"]["sha256"] == subject);
                vouches.then(|| Sha256::digest(dsse_message(payload)).to_vec())
            }
            Format::SimpleSigning => {
                let (claim, subject) = (json()?, format!("sha256:{}", self.subject(digest)?));
                let vouches = claim["critical"]["type"] == SIMPLE_SIGNING_TYPE
                    && claim["critical"]["image"]["docker-manifest-digest"] == subject;
                vouches.then(|| Sha256::digest(payload).to_vec())
            }
        }
    }

    /// The SHA-256 that the payload must name.
    fn subject(&self, digest: &str) -> Option<String> {
        let Some(Base64(manifest)) = &self.manifest else {
            return Some(digest.to_owned());
        };
        let layer = layout::plugin_layer(manifest).ok()?;
        (layer.digest == format!("sha256:{digest}")).then(|| sha256(manifest))
    }
}

/// What DSSE has a key sign, for a statement.
pub fn dsse_message(statement: &[u8]) -> Vec<u8> {
    let lengths = (STATEMENT_TYPE.len(), statement.len());
    let head = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", lengths.0, lengths.1);
    [head.as_bytes(), statement].concat()
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// The signatures of one file, the newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signatures(Vec<Signature>);

impl Signatures {
    /// As many as the limits allow, each once. Also returns how many were left out.
    pub fn fitting(all: impl IntoIterator<Item = Signature>) -> (Self, usize) {
        let (mut kept, mut bytes, mut left_out) = (Vec::new(), 0, 0);
        for signature in all {
            if kept.contains(&signature) {
                continue;
            }
            let size = serde_json::to_vec(&signature).map_or(0, |json| json.len());
            if kept.len() < MAX_SIGNATURES && bytes + size <= MAX_JSON_BYTES {
                bytes += size;
                kept.push(signature);
            } else {
                left_out += 1;
            }
        }
        (Self(kept), left_out)
    }

    /// Reads a list whose items are Sigstore bundles, or in the form that this type is written in.
    pub fn from_json(items: &[Value]) -> Result<Self> {
        let read = |item: &Value| match item.get("format") {
            Some(_) => Ok(Signature::deserialize(item)?),
            None => bundle::signature(item, None),
        };
        let all: Vec<_> = items.iter().map(read).collect::<Result<_>>()?;
        let (signatures, left_out) = Self::fitting(all);
        ensure!(
            left_out == 0,
            "a file may have {MAX_SIGNATURES} signatures, of {MAX_JSON_BYTES} bytes in all"
        );
        Ok(signatures)
    }

    /// Those in the file beside a plugin's, if there is one.
    pub fn beside(plugin: &Path) -> Result<Self> {
        let path = bundle::path_beside(plugin);
        Self::from_json(&bundle::read_beside(plugin)?)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// Takes further signatures of the same file. The oldest make room for them.
    pub fn add(&mut self, newer: &Self) {
        if !self.has_all(newer) {
            *self = Self::fitting(newer.iter().chain(self.iter()).cloned()).0;
        }
    }

    pub fn has_all(&self, other: &Self) -> bool {
        other.iter().all(|signature| self.0.contains(signature))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Signature> {
        self.0.iter()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
