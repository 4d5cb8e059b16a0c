//! Finds a Rust compiler for WebAssembly, and installs one if need be. The tests use this too.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What plugins are compiled for.
pub const TARGET: &str = "wasm32-unknown-unknown";

/// The first release, from the one that the host needs, for which conda-forge has [`TARGET`].
const PRIVATE_VERSION: &str = "1.96.0";

/// Returns the path of a `rustc` that has [`TARGET`]. `report` is told of anything installed.
pub fn find(report: impl Fn(&str)) -> Result<PathBuf, String> {
    if let Some(rustc) = setting("SCONCE_WASM_RUSTC") {
        let fault = format!(
            "SCONCE_WASM_RUSTC ({}) is no rustc with {TARGET}",
            rustc.display()
        );
        return has_target(&rustc).then_some(rustc).ok_or(fault);
    }
    let current = setting("RUSTC").unwrap_or_else(|| "rustc".into());
    let private = cache_dir().map(|cache| cache.join(format!("sconce/rust-{PRIVATE_VERSION}")));
    let mut known = std::iter::once(current.clone()).chain(private.as_deref().map(rustc_in));
    if let Some(rustc) = known.find(|rustc| has_target(rustc)) {
        return Ok(rustc);
    }

    let mut failures = String::new();
    if env::var("CARGO_NET_OFFLINE").is_ok_and(|value| !matches!(&*value, "" | "false" | "0")) {
        return Err(advice(
            "\n\nNothing was installed, because CARGO_NET_OFFLINE is set.",
        ));
    }
    if !env::var("RUSTUP_AUTO_INSTALL").is_ok_and(|value| value == "0") && is_on_path("rustup") {
        match run(Command::new("rustup").args(["target", "add", TARGET])) {
            Ok(_) if has_target(&current) => {
                report(&format!(
                    "added the target {TARGET} with rustup, to build the plugins"
                ));
                return Ok(current);
            }
            Ok(_) => failures += "\n\nrustup added the target, but not to the rustc in use.",
            Err(failure) => failures += &format!("\n\n{failure}"),
        }
    }
    if let Some(prefix) = private.filter(|_| is_on_path("micromamba")) {
        match install_private(&prefix) {
            Ok(()) => {
                let place = prefix.display();
                report(&format!(
                    "installed Rust {PRIVATE_VERSION} in {place}, to build the plugins"
                ));
                return Ok(rustc_in(&prefix));
            }
            Err(failure) => failures += &format!("\n\n{failure}"),
        }
    }
    Err(advice(&failures))
}

/// A path from the environment. An empty one is not set.
pub fn setting(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Runs a command to its end. Returns what it printed, or a message with its complaints.
pub fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let complaints = String::from_utf8_lossy(&output.stderr);
    Err(format!(
        "{program} failed ({}):\n{complaints}",
        output.status
    ))
}

fn advice(details: &str) -> String {
    format!(
        "Sconce's plugins need a Rust compiler for {TARGET}. Run:\n\n    rustup target add \
         {TARGET}\n\nor set SCONCE_WASM_RUSTC to a rustc that has it, or SCONCE_PREBUILT_PLUGINS \
         to a folder of built plugins.{details}"
    )
}

fn has_target(rustc: &Path) -> bool {
    let libraries = run(Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]));
    let entries = libraries
        .ok()
        .and_then(|folder| fs::read_dir(folder.trim()).ok());
    let mut entries = entries.into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().starts_with("libstd-"))
}

fn is_on_path(program: &str) -> bool {
    run(Command::new(program).arg("--version")).is_ok()
}

fn rustc_in(prefix: &Path) -> PathBuf {
    prefix.join(if cfg!(windows) {
        "Library/bin/rustc.exe"
    } else {
        "bin/rustc"
    })
}

fn cache_dir() -> Option<PathBuf> {
    if cfg!(windows) {
        setting("LOCALAPPDATA")
    } else if cfg!(target_os = "macos") {
        Some(setting("HOME")?.join("Library/Caches"))
    } else {
        let chosen = setting("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        chosen.or_else(|| Some(setting("HOME")?.join(".cache")))
    }
}

/// The toolchain is made under another name and then renamed, so an interrupted install is never
/// taken for a whole one. rustc finds its libraries from its own path, so it can be moved.
fn install_private(prefix: &Path) -> Result<(), String> {
    let describe = |error| format!("cannot install into {}: {error}", prefix.display());
    let (partial, lock) = (
        prefix.with_added_extension("partial"),
        prefix.with_added_extension("lock"),
    );
    fs::create_dir_all(prefix.parent().unwrap_or(prefix)).map_err(describe)?;
    let lock = File::create(lock).map_err(describe)?;
    lock.lock().map_err(describe)?;
    if has_target(&rustc_in(prefix)) {
        // Another build installed it while this one waited.
        return Ok(());
    }
    for leftover in [&partial, prefix]
        .into_iter()
        .filter(|folder| folder.exists())
    {
        fs::remove_dir_all(leftover).map_err(describe)?;
    }
    run(Command::new("micromamba")
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
        ])
        .arg("--prefix")
        .arg(&partial)
        .arg(format!("rust={PRIVATE_VERSION}"))
        .arg(format!("rust-std-{TARGET}={PRIVATE_VERSION}")))?;
    fs::rename(&partial, prefix).map_err(describe)
}
