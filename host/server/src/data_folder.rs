//! The folder that holds the store, and through which commands find the running server.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use sconce_store::{Store, random_hex};
use tokio::signal::unix::{SignalKind, signal};

use crate::access::AccessArgs;

/// Names the folder, for the server and for the commands.
pub const FOLDER_VARIABLE: &str = "SCONCE_DATA_DIR";

/// Stands in for the token's file, for the server and for the commands.
pub const TOKEN_VARIABLE: &str = "SCONCE_ADMIN_TOKEN";

/// How a token that the server made begins.
pub const TOKEN_PREFIX: &str = "sconce-admin-";

const MIN_TOKEN_CHARS: usize = 16;

/// The store of a server that is in no fleet.
pub const STORE_FILE: &str = "store.db";
const USAGE_FILE: &str = "unstored-usage.json";
const TOKEN_FILE: &str = "admin-token";

/// Has the server's address, and is locked for as long as the server runs.
const URL_FILE: &str = "server-url";

/// A command that looks for a server holds the lock for an instant.
const LOCK_TRIES: u32 = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

/// A data folder that this process alone is using.
pub struct DataFolder {
    /// The database in it, or the one that a fleet shares.
    pub store: Store,
    /// What the admin API asks for.
    pub admin_token: String,
    /// Where a replica leaves the usage that an outage has kept from the store.
    pub leftovers: Option<PathBuf>,
    /// Dropping it frees the folder.
    pub lock: File,
}

impl DataFolder {
    /// Takes the folder for a server on this address, making what is not there yet.
    pub async fn open(
        args: &AccessArgs,
        shared: Option<Store>,
        address: SocketAddr,
    ) -> Result<Self> {
        let folder = locate(args.data_dir.clone())?;
        survive_file_size_limits().context("cannot listen for signals")?;
        let unusable = || unusable(&folder);
        let mut lock = take(&folder).await?;
        let url = format!("http://{}\n", reachable(address));
        overwrite(&mut lock, &url).with_context(unusable)?;

        warn_if_shared(&folder);
        let admin_token = match variable(TOKEN_VARIABLE) {
            Some(token) => checked(token, TOKEN_VARIABLE)?,
            None => {
                let path = folder.join(TOKEN_FILE);
                if shared.is_some() {
                    tracing::warn!(
                        ?path,
                        "the admin token is this replica's own; {TOKEN_VARIABLE} sets one for all"
                    );
                }
                let token = read_or_make_token(&path).with_context(unusable)?;
                checked(token, &path.display().to_string())?
            }
        };
        let store = match shared {
            Some(store) => store,
            None => open_store(&folder).await?,
        };
        if store.is_exclusive() {
            tracing::warn!(
                ?folder,
                "the disk is full; changes fail until there is room"
            );
        }
        Ok(Self {
            leftovers: store.is_shared().then(|| folder.join(USAGE_FILE)),
            store,
            admin_token,
            lock,
        })
    }
}

/// Makes a folder if need be, and keeps every server out of it until the result is dropped.
pub async fn take(folder: &Path) -> Result<File> {
    let unusable = || unusable(folder);
    create_private_folder(folder).with_context(unusable)?;
    let lock = open_private(&folder.join(URL_FILE)).with_context(unusable)?;
    if !try_to_lock(&lock).await.with_context(unusable)? {
        let url = fs::read_to_string(folder.join(URL_FILE)).unwrap_or_default();
        bail!(
            "another server, at {}, is using the data folder {}; stop it, or give this one a \
             folder of its own with --data-dir",
            url.trim(),
            folder.display()
        );
    }
    Ok(lock)
}

/// Opens or creates the store of a folder that has been taken.
pub async fn open_store(folder: &Path) -> Result<Store> {
    // SQLite gives its other files the permissions of this one.
    let path = folder.join(STORE_FILE);
    open_private(&path).with_context(|| unusable(folder))?;
    let store = Store::open(&path).await;
    store.with_context(|| format!("cannot open {}", path.display()))
}

fn unusable(folder: &Path) -> String {
    let folder = folder.display();
    format!("cannot use the data folder {folder} (--data-dir chooses another)")
}

/// The folder that was given, or else the one that the environment names, or else the default one.
pub fn locate(given: Option<PathBuf>) -> Result<PathBuf> {
    let named = std::env::var_os(FOLDER_VARIABLE).filter(|path| !path.is_empty());
    let folder = given
        .or(named.map(Into::into))
        .or_else(|| Some(dirs::data_dir()?.join("sconce")));
    folder.context("this user has no data folder; give one with --data-dir")
}

/// The URL of the server that is using a folder, if one is.
pub fn find_url(folder: &Path) -> Result<Option<String>> {
    let path = folder.join(URL_FILE);
    let url = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        // Without the lock the address is stale, and whatever listens there must not get the token.
        Ok(file) if file.try_lock_shared().is_ok() => None,
        file => Some(file.and_then(io::read_to_string)),
    };
    let url = url.transpose();
    let url = url.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(url.map(|url| trimmed(&url)))
}

/// The URL and the admin token of the server that is using a folder.
pub fn find_server(folder: &Path) -> Result<(String, String)> {
    let unreadable = |file: &str| format!("cannot read {}", folder.join(file).display());
    let Some(url) = find_url(folder)? else {
        bail!(
            "no server is running with the data folder {}; start one with `sconce serve`, name \
             its folder with --data-dir, or set SCONCE_URL and {TOKEN_VARIABLE}",
            folder.display()
        );
    };
    let token = match variable(TOKEN_VARIABLE) {
        Some(token) => token,
        None => fs::read_to_string(folder.join(TOKEN_FILE)).with_context(|| {
            format!(
                "{TOKEN_VARIABLE} is not set, and {}",
                unreadable(TOKEN_FILE)
            )
        })?,
    };
    Ok((url, trimmed(&token)))
}

/// An environment variable that is set to more than white space.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(trimmed(&value)).filter(|value| !value.is_empty())
}

/// The address by which this machine reaches a server that listens on `address`.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}

/// Without what an editor adds.
fn trimmed(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim().to_owned()
}

fn checked(token: String, source: &str) -> Result<String> {
    ensure!(
        token.len() >= MIN_TOKEN_CHARS && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the admin token in {source} must be at least {MIN_TOKEN_CHARS} characters of ASCII, \
         with no spaces; change it, or remove it to have one made"
    );
    Ok(token)
}

fn read_or_make_token(path: &Path) -> io::Result<String> {
    match fs::read_to_string(path).map(|text| trimmed(&text)) {
        Ok(token) if !token.is_empty() => return Ok(token),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let token = format!("{TOKEN_PREFIX}{}", random_hex(24));
    let mut file = open_private(path)?;
    overwrite(&mut file, &format!("{token}\n"))?;
    file.sync_all()?;
    Ok(token)
}

async fn try_to_lock(file: &File) -> io::Result<bool> {
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(false)
}

/// In place, which needs no free space.
fn overwrite(file: &mut File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.mode(0o700).recursive(true).create(path)
}

/// A folder that was there before is left as it is, since it may be used for more than this.
fn warn_if_shared(folder: &Path) {
    for (path, forbidden) in [(folder.to_owned(), 0o022), (folder.join(TOKEN_FILE), 0o006)] {
        if path
            .metadata()
            .is_ok_and(|found| found.mode() & forbidden != 0)
        {
            tracing::warn!(
                ?path,
                "other users could take over this server; `chmod go-rwx` stops that"
            );
        }
    }
}

/// Opens or creates a file that only this user can read.
pub fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false);
    options.mode(0o600).open(path)
}

/// A write past `ulimit -f` would kill the process. With a handler it fails, as on a full disk.
fn survive_file_size_limits() -> io::Result<()> {
    // The handler outlives its stream.
    signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop)
}
