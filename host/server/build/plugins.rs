//! Runs cargo on the plugins' workspace, from inside another cargo. The tests use this too.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::toolchain::{TARGET, run};

/// The outer build's settings are for the host's target. These say only where crates come from
/// and how many jobs may run.
const KEPT_PREFIXES: [&str; 7] = [
    "CARGO_HOME",
    "CARGO_HTTP_",
    "CARGO_MAKEFLAGS",
    "CARGO_NET_",
    "CARGO_REGISTRIES_",
    "CARGO_REGISTRY_",
    "CARGO_SOURCE_",
];
const DROPPED_PREFIXES: [&str; 6] = [
    "CARGO_",
    "CLIPPY_",
    "RUSTC_",
    "RUSTDOC",
    "RUSTFLAGS",
    "__CARGO",
];

/// The file that a package compiles to.
pub fn file_name(package: &str) -> String {
    format!("{}.wasm", package.replace('-', "_"))
}

/// Builds packages of `workspace`, and returns the folder that has their `.wasm` files.
pub fn build(
    rustc: &Path,
    workspace: &Path,
    target_dir: &Path,
    packages: &[&str],
) -> Result<PathBuf, String> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    for (name, _) in env::vars_os() {
        let begins = |prefix: &&str| name.to_string_lossy().starts_with(prefix);
        if DROPPED_PREFIXES.iter().any(begins) && !KEPT_PREFIXES.iter().any(begins) {
            cargo.env_remove(name);
        }
    }
    cargo
        .current_dir(workspace)
        .env("RUSTC", rustc)
        // Empty, so that it also overrides the flags in a user's cargo configuration.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        // A shared `build-dir` is locked by the outer cargo, which is waiting for this one.
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .args(["build", "--release", "--target", TARGET, "--target-dir"])
        .arg(target_dir);
    for package in packages {
        cargo.args(["--package", package]);
    }
    run(&mut cargo).map_err(|failure| format!("cannot build the plugins: {failure}"))?;
    Ok(target_dir.join(TARGET).join("release"))
}
