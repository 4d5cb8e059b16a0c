//! The compilers that plugins need, and the cache that they are kept in.

// Its `find` is the build script's.
#[allow(dead_code)]
#[path = "../../build/toolchain.rs"]
pub mod toolchain;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::say;

/// The folder that the server keeps compiled plugins in too.
pub fn cache() -> Result<PathBuf> {
    let folder = toolchain::setting("SCONCE_CACHE_DIR").or_else(toolchain::cache_dir);
    let folder = folder.context("this user has no cache folder; set SCONCE_CACHE_DIR")?;
    Ok(std::path::absolute(folder)?)
}

/// Has `folder` to this process alone, until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    let take = || -> io::Result<File> {
        fs::create_dir_all(folder.parent().unwrap_or(folder))?;
        let file = File::create(folder.with_added_extension("lock"))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let folder = folder.display();
            say(format!("Waiting for another build that is using {folder}"));
        }
        file.lock()?;
        Ok(file)
    };
    take().with_context(|| {
        let folder = folder.display();
        format!("cannot use {folder} (SCONCE_CACHE_DIR chooses another cache)")
    })
}

/// Returns a tool's folder, which `fill` makes unless it is whole already. It is filled in place,
/// since some tools cannot be moved. `name` has the tool's version, and `what` is for people.
pub fn install(name: &str, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = cache()?.join("tools").join(name);
    let whole = folder.join(".installed");
    let _lock = lock(&folder)?;
    if whole.exists() {
        return Ok(folder);
    }
    say(format!("Installing {what} in {}", folder.display()));
    let attempt = || {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        fill(&folder)?;
        anyhow::Ok(fs::write(&whole, "")?)
    };
    attempt().with_context(|| format!("cannot install {what}"))?;
    Ok(folder)
}

/// Runs a tool to its end, with all that it prints on our stderr.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(io::stderr())).map(drop)
}

/// Runs a tool to its end and returns its stdout. It complains on our stderr.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = Path::new(command.get_program()).to_owned();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = output.output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "{} failed ({}); its messages are above",
        program.file_name().unwrap_or_default().display(),
        output.status
    );
    Ok(output.stdout)
}
