//! A plugin that a command names: a file, or an artifact in a registry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use oci_client::{Reference, RegistryOperation};
use sconce_sandbox::{Limits, PluginFile};

use super::repository::{RegistryArgs, Repository};
use super::{Signatures, attached, bundle, layout};
use crate::cli::printable;

const SCHEME: &str = "oci://";

/// The arguments that name a plugin and its signatures.
#[derive(clap::Args)]
pub struct Source {
    /// A .wasm file, or such as registry.example/team/name:1.0 or ...name@sha256:HEX
    #[arg(value_name = "FILE|REFERENCE")]
    place: PathBuf,

    /// A file with a signature of it [default: FILE.sigstore.json, or those in the registry]
    #[arg(long, value_name = "FILE")]
    signature: Vec<PathBuf>,

    #[command(flatten)]
    registry: RegistryArgs,
}

/// What a server is sent.
pub struct Fetched {
    pub bytes: Vec<u8>,
    pub signatures: Signatures,
    /// Its pinned reference, if it came from a registry.
    pub origin: Option<String>,
}

impl Source {
    pub fn name(&self) -> String {
        self.place.display().to_string()
    }

    pub fn fetch(&self) -> Result<Fetched> {
        let mut bundles = Vec::new();
        for path in &self.signature {
            bundles.extend(bundle::read(path)?);
        }
        let (bytes, manifest, origin, attached) = match reference_in(&self.place)? {
            Some(reference) => {
                let repository =
                    Repository::open(&reference, &self.registry, RegistryOperation::Pull)?;
                let manifest = repository.named_manifest()?;
                let file = pull(&repository, &manifest, &self.registry.limits())?;
                let attached = attached::signatures(&repository, &manifest)?;
                let origin = repository.pinned(&manifest);
                (
                    file.bytes().to_vec(),
                    Some(manifest),
                    Some(origin),
                    attached,
                )
            }
            None => {
                let bytes = std::fs::read(&self.place);
                let bytes = bytes.with_context(|| format!("cannot read {}", self.name()))?;
                if bundles.is_empty() {
                    bundles = bundle::read_beside(&self.place)?;
                }
                (bytes, None, None, Vec::new())
            }
        };
        let given = bundles
            .iter()
            .map(|each| bundle::signature(each, manifest.as_deref()));
        let given: Vec<_> = given.collect::<Result<_>>()?;
        let (signatures, left_out) = Signatures::fitting(given.into_iter().chain(attached));
        if left_out > 0 {
            tracing::warn!(
                left_out,
                "the plugin has more signatures than a server keeps"
            );
        }
        Ok(Fetched {
            bytes,
            signatures,
            origin,
        })
    }
}

/// The plugin that a manifest describes.
pub fn pull(repository: &Repository, manifest: &[u8], limits: &Limits) -> Result<PluginFile> {
    let origin = repository.pinned(manifest);
    let layer = layout::plugin_layer(manifest);
    let layer = layer.with_context(|| format!("{origin} is not a plugin"))?;
    ensure!(
        layer.size.max(0) as u64 <= limits.module_bytes as u64,
        "{origin} has {} bytes, and the limit is {}; --max-size raises it",
        layer.size,
        limits.module_bytes
    );
    let file = PluginFile::new(repository.blob(&layer)?.into(), origin, limits);
    file.map_err(|error| anyhow!(printable(&error.to_string())))
}

/// The reference that an argument is, unless it is a file's path. A pinned one is never a path,
/// so that no file can stand in for it.
pub fn reference_in(place: &Path) -> Result<Option<Reference>> {
    let text = place.to_str().unwrap_or_default();
    let is_path = place.exists() || text.ends_with(".wasm");
    let is_reference =
        text.contains("://") || names_registry(text) && (text.contains("@sha256:") || !is_path);
    is_reference.then(|| reference(text)).transpose()
}

/// No registry is assumed, so that a mistyped file name cannot fetch a stranger's plugin.
pub fn reference(text: &str) -> Result<Reference> {
    let bare = text.strip_prefix(SCHEME).unwrap_or(text);
    let parsed = bare.parse().ok().filter(|_| names_registry(bare));
    parsed.with_context(|| {
        format!(
            "{text:?} is no reference; write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, with \
             the name in lower case and no https://"
        )
    })
}

fn names_registry(text: &str) -> bool {
    text.split_once('/').is_some_and(|(host, _)| {
        host == "localhost" || host.contains(['.', ':']) && !host.starts_with('.')
    })
}
