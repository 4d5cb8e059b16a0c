//! Plugins in JavaScript, through jco. `plugins/js/build.js` does the building.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::interpreter::{self, Interpreter};
use super::language::Language;
use super::project::Project;
use super::{kit, tools};

/// Only the tool's own folder needs it.
const LOCK_FILE: &str = "package-lock.json";

/// The versions are those that the bundler runs on.
const NODE: Interpreter = Interpreter {
    program: "node",
    wanted: "Node.js 20.19, or 22.12 or later",
    accepts: |major, minor| (major == 20 && minor >= 19) || (major, minor) >= (22, 12),
};

/// The language.
pub const JS: Language = Language {
    name: "js",
    marker: "plugin.js",
    kit: || {
        let mut files = kit::folder("plugins/js", "js");
        files.remove(&format!("js/{LOCK_FILE}"));
        Ok(files)
    },
    finish: |_| Ok(()),
    compile,
};

fn compile(project: &Project) -> Result<Vec<u8>> {
    let mut script = NODE.command()?;
    script.arg(project.kit().join("js/build.js")).arg(jco()?);
    interpreter::build(&mut script, project)
}

/// A folder with exactly the packages of the lock file.
fn jco() -> Result<PathBuf> {
    let mut files = kit::folder("plugins/js", "");
    files.retain(|name, _| ["package.json", LOCK_FILE].contains(&name.as_str()));
    let package: Value = serde_json::from_slice(kit::file("plugins/js/package.json")?)?;
    let version = package["dependencies"]["@bytecodealliance/jco"].as_str();
    let version = version.context("the kit names no version of jco")?;
    let name = format!("jco-{version}-{}", kit::digest(&files));
    tools::install(&name, &format!("jco {version}"), |folder| {
        kit::write(folder, &files)?;
        let mut npm = Command::new("npm");
        npm.args(["ci", "--include=optional", "--ignore-scripts"])
            .args(["--no-audit", "--no-fund", "--loglevel=error"]);
        tools::run(npm.current_dir(folder))
    })
}
