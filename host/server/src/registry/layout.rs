//! A plugin as an artifact, in the CNCF's Wasm OCI artifact layout.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciManifest};
use sconce_sandbox::PluginFile;
use serde_json::{Value, json};
use wasmparser::{Parser, Payload};

use super::sha256;
use crate::cli::printable;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
const TITLE: &str = "org.opencontainers.image.title";

/// What goes to a registry with a plugin's file.
pub struct Artifact {
    pub config: Vec<u8>,
    pub manifest: Vec<u8>,
}

impl Artifact {
    /// The same arguments give the same bytes, and so the same digest.
    pub fn new(file: &PluginFile, created: Timestamp) -> Result<Self> {
        let plugin = &file.manifest;
        let mut layer = descriptor(LAYER_TYPE, file.bytes());
        layer["annotations"] = json!({ TITLE: format!("{}.wasm", plugin.name) });
        let mut config = json!({
            "created": created.to_string(),
            "architecture": "wasm",
            // The layout's word for any core module, even one that uses no WASI.
            "os": "wasip1",
            "layerDigests": [layer["digest"]],
        });
        if Parser::is_component(file.bytes()) {
            config["os"] = "wasip2".into();
            config["component"] = imports_and_exports(file.bytes())?;
        }
        let config = config.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": descriptor(CONFIG_TYPE, &config),
            "layers": [layer],
            "annotations": {
                "org.opencontainers.image.created": created.to_string(),
                "org.opencontainers.image.version": plugin.version,
                "org.opencontainers.image.description": plugin.description,
            },
        });
        let manifest = manifest.to_string().into_bytes();
        Ok(Self { config, manifest })
    }
}

/// What a registry knows some bytes by.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

/// How a manifest refers to some bytes.
pub fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() })
}

/// The one layer of a manifest that is WebAssembly. Older tools, and oras by default, give it
/// other media types than the layout does.
pub fn plugin_layer(manifest: &[u8]) -> Result<OciDescriptor> {
    let parsed = serde_json::from_slice::<OciManifest>(manifest).ok();
    let OciManifest::Image(manifest) = parsed.context("it has no OCI manifest")? else {
        bail!("it is an index of other artifacts; name the plugin among them by its digest");
    };
    let is_wasm = |layer: &&OciDescriptor| {
        let title = layer.annotations.as_ref().and_then(|all| all.get(TITLE));
        layer.media_type.ends_with("wasm") || title.is_some_and(|title| title.ends_with(".wasm"))
    };
    let found = Vec::from_iter(manifest.layers.iter().filter(is_wasm));
    ensure!(
        found.len() == 1,
        "expected one layer of the type {LAYER_TYPE}, and found {} in an artifact of the type {}",
        found.len(),
        printable(
            manifest
                .artifact_type
                .as_ref()
                .unwrap_or(&manifest.config.media_type)
        )
    );
    Ok(found[0].clone())
}

/// Of the outermost component.
fn imports_and_exports(component: &[u8]) -> Result<Value> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0_usize);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.name);
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            _ => {}
        }
    }
    Ok(json!({ "exports": exports, "imports": imports }))
}
