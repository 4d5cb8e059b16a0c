//! Builds the built-in plugins, and lists them for `src/live/plugins/files.rs` to embed.

mod kit;
mod plugins;
mod toolchain;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

/// Each folder in these is a built-in plugin, whose package is `sconce-FOLDER`.
const KINDS: [&str; 4] = ["api", "formatter", "sampler", "template"];

/// Built and copied as the others are, but only `sconce plugin test` embeds and loads it.
const DRIVER: &str = "sconce-driver";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), String> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").ok_or("no CARGO_MANIFEST_DIR")?);
    let root = package
        .ancestors()
        .nth(2)
        .ok_or("the package is not in its repository")?;
    let target_dir = shared_target_dir(&out_dir);
    // The tests build their own plugins in the same place.
    println!(
        "cargo::rustc-env=SCONCE_PLUGIN_TARGET_DIR={}",
        target_dir.display()
    );
    println!("cargo::rerun-if-env-changed=SCONCE_PREBUILT_PLUGINS");
    println!("cargo::rerun-if-env-changed=SCONCE_WASM_RUSTC");

    kit::list(root, &out_dir)?;
    let workspace = root.join("plugins");
    let packages = built_ins(&workspace)?;
    let packages: Vec<&str> = (packages.iter().map(String::as_str).chain([DRIVER])).collect();
    let (folder, inputs) = match toolchain::setting("SCONCE_PREBUILT_PLUGINS") {
        Some(folder) => {
            let file = |package: &&str| folder.join(plugins::file_name(package));
            let files = packages.iter().map(file).collect();
            (folder, files)
        }
        None => {
            let rustc = toolchain::find(|news| println!("cargo::warning={news}"));
            let rustc = rustc.map_err(|advice| {
                format!("{advice}\n\nSCONCE_PREBUILT_PLUGINS may name a folder of built plugins.")
            })?;
            let folder = plugins::build(&rustc, &workspace, &target_dir, &packages)?;
            let mut inputs = sources(&folder, &packages)?;
            inputs.extend([workspace.join("Cargo.toml"), workspace.join("Cargo.lock")]);
            (folder, inputs)
        }
    };
    for input in inputs {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    embed(&folder, &packages, &out_dir)
}

fn built_ins(workspace: &Path) -> Result<BTreeSet<String>, String> {
    let mut packages = BTreeSet::new();
    for kind in KINDS.map(|kind| workspace.join(kind)) {
        let entries = fs::read_dir(&kind)
            .map_err(|error| format!("cannot read {}: {error}", kind.display()))?;
        for entry in entries.flatten() {
            if entry.path().join("plugin.json").exists() {
                packages.insert(format!("sconce-{}", entry.file_name().display()));
            }
        }
    }
    Ok(packages)
}

/// A folder beside the profiles' own, so that `check`, `clippy` and `build` compile plugins once.
fn shared_target_dir(out_dir: &Path) -> PathBuf {
    let build = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    let target = build.and_then(|build| build.ancestors().nth(2));
    target.unwrap_or(out_dir).join("sconce-plugins")
}

/// Every local file that went into the plugins, from cargo's dep-info, and their manifests.
fn sources(folder: &Path, packages: &[&str]) -> Result<BTreeSet<PathBuf>, String> {
    let mut sources = BTreeSet::new();
    for package in packages {
        let path = folder.join(plugins::file_name(package)).with_extension("d");
        let rule = fs::read_to_string(&path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        // A rule in make's syntax: `TARGET: FILE FILE`, with spaces in names escaped.
        for file in rule.replace("\\ ", "\0").split_whitespace().skip(1) {
            let file = PathBuf::from(file.replace('\0', " "));
            if file.ends_with("src/lib.rs") {
                sources.extend(
                    file.ancestors()
                        .nth(2)
                        .map(|package| package.join("Cargo.toml")),
                );
            }
            sources.insert(file);
        }
    }
    Ok(sources)
}

/// Copies the plugins, since the tests may build in the shared folder while rustc reads them.
fn embed(folder: &Path, packages: &[&str], out_dir: &Path) -> Result<(), String> {
    let mut list = String::new();
    for package in packages {
        let name = plugins::file_name(package);
        let source = folder.join(&name);
        // Not `fs::copy`, which would make the copy of a read-only file impossible to replace.
        fs::read(&source)
            .and_then(|bytes| fs::write(out_dir.join(&name), bytes))
            .map_err(|error| format!("cannot copy {}: {error}", source.display()))?;
        if *package != DRIVER {
            let _ = writeln!(list, "({package:?}, include_bytes!({name:?})),");
        }
    }
    fs::write(out_dir.join("built_ins.rs"), format!("&[\n{list}]\n"))
        .map_err(|error| format!("cannot write to {}: {error}", out_dir.display()))
}
