//! Finds a Rust compiler for WebAssembly, and installs one if need be. `sconce plugin build` and
//! the tests use this too.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What plugins are compiled for.
pub const TARGET: &str = "wasm32-unknown-unknown";

const OLDEST_VERSION: &str = env!("CARGO_PKG_RUST_VERSION");

/// The first release, from the one that the host needs, for which conda-forge has [`TARGET`].
const PRIVATE_VERSION: &str = "1.96.0";

/// Returns the path of a `rustc` that has [`TARGET`]. `report` is told of anything installed.
pub fn find(report: impl Fn(&str)) -> Result<PathBuf, String> {
    find_for(TARGET, cache_dir().as_deref(), report)
}

/// The same for any target. A private toolchain is kept in `cache`.
pub fn find_for(
    target: &str,
    cache: Option<&Path>,
    report: impl Fn(&str),
) -> Result<PathBuf, String> {
    if let Some(rustc) = setting("SCONCE_WASM_RUSTC") {
        let fault = format!(
            "SCONCE_WASM_RUSTC ({}) is no rustc with {target}",
            rustc.display()
        );
        return has_target(&rustc, target).then_some(rustc).ok_or(fault);
    }
    let current = setting("RUSTC").unwrap_or_else(|| "rustc".into());
    let current = Some(current).filter(|rustc| is_recent(rustc));
    // conda-forge has no WASI target.
    let cache = cache.filter(|_| target == TARGET);
    let private = cache.map(|cache| cache.join(format!("rust-{PRIVATE_VERSION}")));
    let mut known = (current.clone().into_iter()).chain(private.as_deref().map(rustc_in));
    if let Some(rustc) = known.find(|rustc| has_target(rustc, target)) {
        return Ok(rustc);
    }

    let mut failures = String::new();
    if env::var("CARGO_NET_OFFLINE").is_ok_and(|value| !matches!(&*value, "" | "false" | "0")) {
        return Err(advice(
            target,
            "\n\nNothing was installed, because CARGO_NET_OFFLINE is set.",
        ));
    }
    let may_use_rustup = !env::var("RUSTUP_AUTO_INSTALL").is_ok_and(|value| value == "0");
    if let Some(current) = current.filter(|_| may_use_rustup && is_on_path("rustup")) {
        match run(Command::new("rustup").args(["target", "add", target])) {
            Ok(_) if has_target(&current, target) => {
                report(&format!(
                    "Added the target {target} with rustup, to build plugins"
                ));
                return Ok(current);
            }
            Ok(_) => failures += "\n\nrustup added the target, but not to the rustc in use.",
            Err(failure) => failures += &format!("\n\n{failure}"),
        }
    }
    if let Some(prefix) = private.filter(|_| is_on_path("micromamba")) {
        let place = prefix.display();
        report(&format!(
            "Installing Rust {PRIVATE_VERSION} from conda-forge in {place}, to build plugins"
        ));
        match install_private(&prefix) {
            Ok(()) => return Ok(rustc_in(&prefix)),
            Err(failure) => failures += &format!("\n\n{failure}"),
        }
    }
    Err(advice(target, &failures))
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

fn advice(target: &str, details: &str) -> String {
    format!(
        "plugins need Rust {OLDEST_VERSION} or later, with the target {target}. With rustup \
         (https://rustup.rs), run:\n\n    rustup update && rustup target add {target}\n\nor set \
         SCONCE_WASM_RUSTC to a rustc that has it.{details}"
    )
}

fn is_recent(rustc: &Path) -> bool {
    // From `1.95`, or from `rustc 1.95.0 (59807616e 2026-04-14)`.
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    let version = run(Command::new(rustc).arg("--version"));
    version.is_ok_and(|version| minor(&version) >= minor(OLDEST_VERSION))
}

fn has_target(rustc: &Path, target: &str) -> bool {
    let libraries = run(Command::new(rustc).args(["--print", "target-libdir", "--target", target]));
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

/// `sconce` in the user's cache folder.
pub fn cache_dir() -> Option<PathBuf> {
    let users = if cfg!(windows) {
        setting("LOCALAPPDATA")
    } else if cfg!(target_os = "macos") {
        Some(setting("HOME")?.join("Library/Caches"))
    } else {
        let chosen = setting("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        chosen.or_else(|| Some(setting("HOME")?.join(".cache")))
    };
    Some(users?.join("sconce"))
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
    if has_target(&rustc_in(prefix), TARGET) {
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
