//! One cargo target folder for every project, so that dependencies are compiled once.
//!
//! Cargo knows a local crate by its name and its place in its workspace, and calls it fresh if its
//! files are older than the last build. So of two projects of one name, such as two clones, one
//! could get the other's code. A crate that was last built from elsewhere is cleaned first.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Cargo;
use crate::authoring::{say, tools};

/// The folder, for one project's use until this is dropped.
pub struct SharedTarget {
    /// For `--target-dir`.
    pub folder: PathBuf,
    _lock: File,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    id: String,
    /// A local one has none.
    source: Option<String>,
    manifest_path: PathBuf,
    /// The library is the first.
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

impl SharedTarget {
    /// Waits for other builds, and removes what cargo could mistake for this project's.
    pub fn claim(cargo: &Cargo) -> Result<Self> {
        let folder = tools::cache()?.join("cargo");
        let lock = tools::lock(&folder)?;
        if !folder.exists() {
            let folder = folder.display();
            say(format!(
                "Compiling the SDK's dependencies in {folder}, once for all your plugins"
            ));
        }
        let mut metadata = cargo.command("metadata");
        metadata.args(["--format-version=1", "--filter-platform", cargo.target]);
        let metadata: Metadata = serde_json::from_slice(&tools::output(&mut metadata)?)
            .context("cannot read cargo's metadata")?;

        let (origins, kit) = (
            folder.join(cargo.target).join("origins"),
            cargo.project.kit(),
        );
        // The SDK's version has the digest of its files, so any copy is as good as another.
        let is_own = |package: &&Package| {
            package.source.is_none() && !package.manifest_path.starts_with(&kit)
        };
        for package in metadata.packages.iter().filter(is_own) {
            let Some(library) = package.targets.first() else {
                continue;
            };
            let (note, origin) = (origins.join(&library.name), origin(&package.manifest_path));
            if fs::read_to_string(&note).is_ok_and(|last| last == origin) {
                continue;
            }
            let mut clean = cargo.command_in("clean", &folder);
            tools::run(clean.args(["--quiet", "--package", &package.id]))?;
            fs::create_dir_all(&origins)
                .and_then(|()| fs::write(&note, origin))
                .with_context(|| format!("cannot write {}", note.display()))?;
        }
        Ok(Self {
            folder,
            _lock: lock,
        })
    }
}

/// Differs for another folder, even one that was moved or unpacked to the same path.
fn origin(manifest: &Path) -> String {
    let folder = manifest.parent().and_then(|folder| folder.metadata().ok());
    let identity = folder.map(|folder| (folder.ino(), folder.created().ok()));
    format!("{} {identity:?}", manifest.display())
}
