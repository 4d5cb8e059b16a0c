//! Rust, through cargo.

mod sdk;
mod shared_target;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::language::Language;
use super::project::Project;
use super::say;
use super::tools::{self, toolchain};
use shared_target::SharedTarget;

/// A crate that depends on the kit's SDK.
pub const RUST: Language = Language {
    name: "rust",
    marker: "Cargo.toml",
    kit: sdk::files,
    finish: sdk::write_lock_file,
    compile,
};

/// The first is the default.
const TARGETS: [&str; 2] = [toolchain::TARGET, "wasm32-wasip2"];

/// How to run cargo on one project.
struct Cargo<'a> {
    project: &'a Project,
    rustc: PathBuf,
    target: &'static str,
}

impl Cargo<'_> {
    fn command(&self, name: &str) -> Command {
        // A private toolchain's own, since the user may have an older one or none.
        let beside = self.rustc.with_file_name("cargo");
        let mut cargo = match beside.is_absolute() && beside.is_file() {
            true => Command::new(beside),
            false => Command::new("cargo"),
        };
        cargo
            .current_dir(&self.project.dir)
            .env("RUSTC", &self.rustc)
            .arg(name);
        cargo
    }

    /// A command that acts on the release build in `target_dir`.
    fn command_in(&self, name: &str, target_dir: &Path) -> Command {
        let mut cargo = self.command(name);
        cargo
            .args(["--release", "--target", self.target, "--target-dir"])
            .arg(target_dir);
        cargo
    }
}

fn compile(project: &Project) -> Result<Vec<u8>> {
    let manifest = project.dir.join(RUST.marker);
    let target = target(&manifest)?;
    let rustc = toolchain::find_for(target, Some(&tools::cache()?), |news| say(news));
    let mut rustc = rustc.map_err(|advice| anyhow!(advice))?;
    if rustc.components().count() > 1 {
        // Cargo runs in another folder.
        rustc = std::path::absolute(rustc)?;
    }
    let cargo = Cargo {
        project,
        rustc,
        target,
    };
    let shared = SharedTarget::claim(&cargo)?;
    let mut build = cargo.command_in("build", &shared.folder);
    let messages = tools::output(build.arg("--message-format=json-render-diagnostics"))?;
    let module = artifact(&messages, &manifest).with_context(|| {
        format!(
            "cargo wrote no .wasm file; under `[lib]` in {}, set `crate-type = [\"cdylib\"]`",
            manifest.display()
        )
    })?;
    fs::read(&module).with_context(|| format!("cannot read {}", module.display()))
}

/// The one that `package.metadata.sconce.target` names. Cargo reports a file that does not parse.
fn target(manifest: &Path) -> Result<&'static str> {
    let text = fs::read_to_string(manifest).unwrap_or_default();
    let keys: Value = toml::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    let named = &keys["package"]["metadata"]["sconce"]["target"];
    let known = TARGETS.into_iter().find(|target| named == target);
    ensure!(
        known.is_some() || named.is_null(),
        "`package.metadata.sconce.target` in {} must be {}, but is {named}",
        manifest.display(),
        TARGETS.join(" or ")
    );
    Ok(known.unwrap_or(TARGETS[0]))
}

/// The module that cargo's messages name for the package of `manifest`.
fn artifact(messages: &[u8], manifest: &Path) -> Option<PathBuf> {
    let lines = messages.split(|&byte| byte == b'\n');
    lines
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok())
        .filter(|message| message["manifest_path"].as_str() == manifest.to_str())
        .filter(|message| message["executable"].is_null())
        .find_map(|message| {
            let mut files = message["filenames"]
                .as_array()?
                .iter()
                .filter_map(Value::as_str);
            files
                .find(|file| file.ends_with(".wasm"))
                .map(PathBuf::from)
        })
}
