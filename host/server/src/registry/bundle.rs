//! Sigstore bundles: the form that signatures have in files and in registries.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Deserializer, Value, json};
use sha2::{Digest, Sha256};

use super::keys::SigningKey;
use super::signature::{
    Base64, Format, SIGNING_PREDICATE, STATEMENT_TYPE, Signature, dsse_message,
};
use super::{read_text, sha256};

/// Of the bundles that are written here.
pub const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";

/// How the media type of every version begins.
pub const FAMILY: &str = "application/vnd.dev.sigstore.bundle";

/// What follows a plugin's file name in that of its signatures.
pub const SUFFIX: &str = ".sigstore.json";

/// Where the signatures of a plugin's file are.
pub fn path_beside(plugin: &Path) -> PathBuf {
    let mut path = plugin.as_os_str().to_owned();
    path.push(SUFFIX);
    path.into()
}

/// The bundles beside a plugin's file, if there are any.
pub fn read_beside(plugin: &Path) -> Result<Vec<Value>> {
    let path = path_beside(plugin);
    if !path.exists() {
        return Ok(Vec::new());
    }
    // Opening a pipe would wait for a writer.
    ensure!(path.is_file(), "{} is not a file", path.display());
    read(&path)
}

/// A file's bundles, which follow one another. What cosign wrote before bundles becomes one.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    let text = read_text(path)?;
    let values = match text.starts_with('{') {
        true => Deserializer::from_str(&text).into_iter::<Value>().collect(),
        false => Ok(vec![json!({ "base64Signature": text })]),
    };
    let checked = |mut value: Value| {
        if let Some(signature) = value.get("base64Signature") {
            value = json!({
                "mediaType": MEDIA_TYPE,
                "verificationMaterial": { "publicKey": {} },
                "messageSignature": { "signature": signature },
            });
        }
        signature(&value, None).map(|_| value)
    };
    let values = values.map_err(anyhow::Error::from);
    let bundles: Result<_> = values.and_then(|values| values.into_iter().map(checked).collect());
    bundles.with_context(|| format!("{} is no file of signatures", path.display()))
}

/// A bundle's signature. `manifest` is the OCI manifest that it was attached to. Its certificate,
/// log entries and timestamps have no say.
pub fn signature(bundle: &Value, manifest: Option<&[u8]>) -> Result<Signature> {
    let bytes = |value: &Value, name: &str| {
        let bytes = Base64::deserialize(value).ok();
        let bytes = bytes.filter(|bytes| !bytes.0.is_empty());
        bytes.with_context(|| format!("a bundle's `{name}` is missing, or is not base64"))
    };
    let (message, envelope) = (&bundle["messageSignature"], &bundle["dsseEnvelope"]);
    if message.is_object() {
        let digest = &message["messageDigest"];
        ensure!(
            digest.is_null() || digest["algorithm"] == "SHA2_256",
            "a signature must be of a SHA-256, by an ECDSA key on the curve P-256"
        );
        Ok(Signature {
            format: Format::File,
            value: bytes(&message["signature"], "signature")?,
            payload: bytes(&digest["digest"], "digest").unwrap_or_default(),
            manifest: None,
        })
    } else if envelope["payloadType"] == STATEMENT_TYPE {
        Ok(Signature {
            format: Format::Dsse,
            value: bytes(&envelope["signatures"][0]["sig"], "sig")?,
            payload: bytes(&envelope["payload"], "payload")?,
            manifest: manifest.map(|manifest| Base64(manifest.to_vec())),
        })
    } else {
        bail!("expected a Sigstore bundle, with a `messageSignature` or a `dsseEnvelope`")
    }
}

/// Signs as `cosign sign-blob` does.
pub fn sign_file(key: &SigningKey, file: &[u8]) -> Result<Value> {
    let digest = Base64(Sha256::digest(file).to_vec());
    let content = json!({
        "messageDigest": { "algorithm": "SHA2_256", "digest": digest },
        "signature": Base64(key.sign(file)?),
    });
    Ok(wrap(key, "messageSignature", content))
}

/// Signs an OCI manifest as `cosign sign` does.
pub fn sign_manifest(key: &SigningKey, manifest: &[u8]) -> Result<Value> {
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{ "digest": { "sha256": sha256(manifest) } }],
        "predicateType": SIGNING_PREDICATE,
    });
    let statement = statement.to_string().into_bytes();
    let signature = Base64(key.sign(&dsse_message(&statement))?);
    let content = json!({
        "payload": Base64(statement),
        "payloadType": STATEMENT_TYPE,
        "signatures": [{ "sig": signature }],
    });
    Ok(wrap(key, "dsseEnvelope", content))
}

fn wrap(key: &SigningKey, kind: &str, content: Value) -> Value {
    let hint = Base64(key.public.id.to_vec());
    let mut bundle = json!({
        "mediaType": MEDIA_TYPE,
        "verificationMaterial": { "publicKey": { "hint": hint } },
    });
    bundle[kind] = content;
    bundle
}
