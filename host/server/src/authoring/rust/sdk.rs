//! The Rust SDK, taken out of its workspace.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use toml::{Table, Value};

use crate::authoring::kit::{self, Files};
use crate::authoring::project::Project;

/// In the kit as in the repository, since the SDK finds the WIT by a relative path.
const FOLDER: &str = "plugins/sdk";
const MANIFEST: &str = "plugins/sdk/Cargo.toml";
const PACKAGE: &str = "sconce-sdk";

/// The SDK's files, with a manifest that stands alone.
pub fn files() -> Result<Files> {
    let mut files = kit::folder(FOLDER, FOLDER);
    files.insert(
        MANIFEST.to_owned(),
        manifest()?.to_string().into_bytes().into(),
    );
    Ok(files)
}

/// Starts a project on the versions that the SDK was tested with.
pub fn write_lock_file(project: &Project) -> Result<()> {
    let mut lock = embedded("plugins/Cargo.lock")?;
    let all = lock.remove("package").context("the lock file is empty")?;
    let all: Vec<Table> = all.try_into()?;
    let sdk = manifest()?;
    let mut needed = BTreeSet::new();
    let mut wanted = vec![PACKAGE];
    while let Some(entry) = wanted.pop() {
        // A name, with its version if there are several.
        let mut words = entry.split(' ');
        let (name, version) = (words.next(), words.next());
        let index = all.iter().position(|package| {
            package["name"].as_str() == name
                && version.is_none_or(|version| package["version"].as_str() == Some(version))
        });
        if let Some(index) = index.filter(|&index| needed.insert(index)) {
            let dependencies = all[index].get("dependencies").and_then(Value::as_array);
            wanted.extend(dependencies.into_iter().flatten().filter_map(Value::as_str));
        }
    }
    let mut packages = Vec::from_iter(needed.into_iter().map(|index| all[index].clone()));
    for package in &mut packages {
        if package["name"].as_str() == Some(PACKAGE) {
            package["version"] = sdk["package"]["version"].clone();
        }
    }
    // Cargo adds the project itself, and keeps these.
    lock.insert("package".to_owned(), packages.into());
    let path = project.dir.join("Cargo.lock");
    fs::write(&path, lock.to_string()).with_context(|| format!("cannot write {}", path.display()))
}

fn manifest() -> Result<Table> {
    let workspace = &embedded("plugins/Cargo.toml")?["workspace"];
    let mut manifest = embedded(MANIFEST)?;
    manifest.retain(|key, _| !matches!(key, "dev-dependencies" | "lints"));
    for section in ["package", "dependencies"] {
        let entries = manifest.get_mut(section).and_then(Value::as_table_mut);
        for (key, value) in entries.into_iter().flatten() {
            if value.get("workspace").is_some() {
                *value = workspace[section][key].clone();
            }
        }
    }
    // A kit's files all have one date, so it is by this that cargo sees a new SDK.
    let mut sources = kit::folder(FOLDER, FOLDER);
    sources.extend(kit::folder("wit", "wit"));
    let version = &mut manifest["package"]["version"];
    let number = version.as_str().unwrap_or_default();
    *version = format!("{number}+{}", kit::digest(&sources)).into();
    // A later compiler's warnings about the SDK would be nothing that the author could fix.
    manifest.extend("lints.rust.warnings = 'allow'".parse::<Table>()?);
    Ok(manifest)
}

fn embedded(path: &str) -> Result<Table> {
    Ok(toml::from_slice(kit::file(path)?)?)
}
