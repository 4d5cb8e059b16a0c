//! The signatures that a registry holds for an artifact, where cosign keeps them.

use anyhow::{Context, Result};
use oci_client::manifest::{
    OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageIndex,
    OciImageManifest,
};
use serde_json::{Value, json};

use super::keys::SigningKey;
use super::layout::{descriptor, digest};
use super::repository::Repository;
use super::signature::{Base64, Format, SIGNING_PREDICATE, Signature};
use super::{MAX_SMALL_FILE_BYTES, bundle, layout};

/// How many attachments are read, the newest first.
const MAX_ATTACHMENTS: usize = 64;

const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
const EMPTY: &[u8] = b"{}";

const CONTENT: &str = "dev.sigstore.bundle.content";
const PREDICATE: &str = "dev.sigstore.bundle.predicateType";
const SIMPLE_SIGNATURE: &str = "dev.cosignproject.cosign/signature";

/// The signatures of a manifest or of its file, the newest first. Anything else that is attached,
/// or that is malformed, is passed over.
pub fn signatures(repository: &Repository, manifest: &[u8]) -> Result<Vec<Signature>> {
    let mut all = bundled(repository, manifest)?;
    all.extend(simply_signed(repository, manifest)?);
    Ok(all)
}

/// Signs a manifest, unless this key has.
pub fn sign(repository: &Repository, manifest: &[u8], key: &SigningKey) -> Result<()> {
    let layer = layout::plugin_layer(manifest)?;
    let file = layer.digest.trim_start_matches("sha256:");
    let is_ours = |known: &Signature| {
        let signed = known.signed_digest(file);
        known.format == Format::Dsse
            && signed.is_some_and(|signed| key.public.has_signed(&signed, &known.value.0))
    };
    if bundled(repository, manifest)?.iter().any(is_ours) {
        return Ok(());
    }
    attach(repository, manifest, &bundle::sign_manifest(key, manifest)?)
}

/// Stores a bundle as a referrer of a manifest.
pub fn attach(repository: &Repository, manifest: &[u8], bundle: &Value) -> Result<()> {
    let annotations = match bundle.get("dsseEnvelope") {
        Some(_) => json!({ CONTENT: "dsse-envelope", PREDICATE: SIGNING_PREDICATE }),
        None => json!({ CONTENT: "message-signature" }),
    };
    let bundle = bundle.to_string().into_bytes();
    let referrer = json!({
        "schemaVersion": 2,
        "mediaType": OCI_IMAGE_MEDIA_TYPE,
        "artifactType": bundle::MEDIA_TYPE,
        "config": descriptor(EMPTY_TYPE, EMPTY),
        "layers": [descriptor(bundle::MEDIA_TYPE, &bundle)],
        "subject": descriptor(OCI_IMAGE_MEDIA_TYPE, manifest),
        "annotations": annotations,
    });
    let referrer = referrer.to_string().into_bytes();
    let own_digest = digest(&referrer);
    repository.put_blob(EMPTY)?;
    repository.put_blob(&bundle)?;
    repository.put_manifest(&own_digest, OCI_IMAGE_MEDIA_TYPE, &referrer)?;

    let listed = repository.referrers(&digest(manifest))?;
    if listed
        .iter()
        .flatten()
        .any(|each| each.digest == own_digest)
    {
        return Ok(());
    }
    let mut entry = descriptor(OCI_IMAGE_MEDIA_TYPE, &referrer);
    entry["artifactType"] = bundle::MEDIA_TYPE.into();
    entry["annotations"] = annotations;
    list_referrer(repository, manifest, entry)
}

/// A registry with no referrers API leaves it to clients to keep that list, under a tag.
fn list_referrer(repository: &Repository, manifest: &[u8], entry: Value) -> Result<()> {
    let tag = tag_of(manifest);
    let mut index = match repository.manifest(&tag)? {
        Some(known) => serde_json::from_slice(&known).unwrap_or_default(),
        None => {
            json!({ "schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": [] })
        }
    };
    let entries = index.get_mut("manifests").and_then(Value::as_array_mut);
    let entries = entries.with_context(|| format!("the tag {tag} is no index; delete it"))?;
    entries.retain(|known| known["digest"] != entry["digest"]);
    entries.push(entry);
    repository.put_manifest(
        &tag,
        OCI_IMAGE_INDEX_MEDIA_TYPE,
        index.to_string().as_bytes(),
    )
}

fn bundled(repository: &Repository, manifest: &[u8]) -> Result<Vec<Signature>> {
    let mut entries = match repository.referrers(&digest(manifest))? {
        Some(entries) => entries,
        None => {
            let index = repository.manifest(&tag_of(manifest))?.unwrap_or_default();
            let index = serde_json::from_slice::<OciImageIndex>(&index);
            index.map(|index| index.manifests).unwrap_or_default()
        }
    };
    // cosign lists its own under the type of their empty config.
    let may_be_bundle = |kind: &str| kind == EMPTY_TYPE || kind.starts_with(bundle::FAMILY);
    entries.retain(|entry| entry.artifact_type.as_deref().is_none_or(may_be_bundle));

    let mut all = Vec::new();
    for entry in entries.iter().rev().take(MAX_ATTACHMENTS) {
        let Some(referrer) = image_manifest(repository, &entry.digest)? else {
            continue;
        };
        let annotations = referrer.annotations.unwrap_or_default();
        let vouches = (annotations.get(PREDICATE)).is_none_or(|kind| kind == SIGNING_PREDICATE);
        let is_bundle = |layer: &&OciDescriptor| layer.media_type.starts_with(bundle::FAMILY);
        let layer = referrer.layers.iter().find(is_bundle);
        if let Some(layer) = layer.filter(|layer| vouches && is_small(layer)) {
            let bundle: Value =
                serde_json::from_slice(&repository.blob(layer)?).unwrap_or_default();
            all.extend(bundle::signature(&bundle, Some(manifest)).ok());
        }
    }
    Ok(all)
}

/// Before its version 3, cosign kept each signature as a layer under one tag.
fn simply_signed(repository: &Repository, manifest: &[u8]) -> Result<Vec<Signature>> {
    let holder = image_manifest(repository, &format!("{}.sig", tag_of(manifest)))?;
    let layers = holder.map(|holder| holder.layers).unwrap_or_default();
    let mut all = Vec::new();
    for layer in layers.iter().rev().take(MAX_ATTACHMENTS) {
        let annotations = layer.annotations.as_ref();
        let value =
            annotations.and_then(|all| Base64::try_from(all.get(SIMPLE_SIGNATURE)?.clone()).ok());
        if let Some(value) = value.filter(|_| is_small(layer)) {
            all.push(Signature {
                format: Format::SimpleSigning,
                value,
                payload: Base64(repository.blob(layer)?),
                manifest: Some(Base64(manifest.to_vec())),
            });
        }
    }
    Ok(all)
}

fn image_manifest(repository: &Repository, name: &str) -> Result<Option<OciImageManifest>> {
    let bytes = repository.manifest(name)?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

fn is_small(layer: &OciDescriptor) -> bool {
    layer.size <= MAX_SMALL_FILE_BYTES as i64
}

fn tag_of(manifest: &[u8]) -> String {
    digest(manifest).replace(':', "-")
}
