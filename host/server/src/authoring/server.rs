//! A server of a command's own, which keeps nothing and ends with it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, getpid, kill_process};
use tempfile::TempDir;

use crate::cli::{Client, Connection};
use crate::data_folder::TOKEN_VARIABLE;

/// Tells a server that it is a command's own, and names its data folder.
const OWNED_VARIABLE: &str = "SCONCE_OWNED_FOLDER";
const FOLDER_PREFIX: &str = "sconce-owned-";

/// The user's other settings are for the real server, and could lead this one to its store.
const KEPT_VARIABLES: [&str; 4] = [
    "SCONCE_CACHE_DIR",
    "SCONCE_CPU_LEVEL",
    "SCONCE_LOG",
    TOKEN_VARIABLE,
];

/// A running `sconce serve` with a temporary data folder.
pub struct OwnServer {
    /// Such as `http://127.0.0.1:8080`.
    pub url: String,
    child: Child,
    folder: TempDir,
}

impl OwnServer {
    /// Returns once it listens. It logs to `log`, and only what `SCONCE_LOG` asks for, or else
    /// `default_filter`.
    pub fn start(serve_args: &[OsString], log: Stdio, default_filter: &str) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(FOLDER_PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let mut command = Command::new(env::current_exe()?);
        command.env("SCONCE_LOG", default_filter);
        for (name, value) in env::vars_os() {
            if KEPT_VARIABLES.iter().any(|kept| name == *kept) {
                command.env(name, value);
            } else if name.to_string_lossy().starts_with("SCONCE_") {
                command.env_remove(name);
            }
        }
        let child = command
            .args(["serve", "--data-dir"])
            .arg(folder.path())
            .args(serve_args)
            .env(OWNED_VARIABLE, folder.path())
            // Ctrl-C is for the owner. This one must live to remove its folder.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn();
        let mut server = Self {
            url: String::new(),
            child: child.context("cannot start a server")?,
            folder,
        };
        let mut banner = String::new();
        if let Some(stdout) = server.child.stdout.take() {
            BufReader::new(stdout).read_line(&mut banner)?;
        }
        ensure!(!banner.is_empty(), "the server did not start");
        server.url = server.client()?.url().to_owned();
        Ok(server)
    }

    /// How commands find it.
    pub fn connection(&self) -> Connection {
        Connection::to(self.folder.path().to_owned())
    }

    /// The way to it, as its operator.
    pub fn client(&self) -> Result<Client> {
        self.connection().connect()
    }

    /// Its data folder, for `--data-dir`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Fails if it has stopped.
    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the server stopped ({status})"),
            None => Ok(()),
        }
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// If this process is a command's own server, has it end when that command does, even by SIGKILL.
/// The command holds the other end of its stdin.
pub fn end_with_owner() {
    let is_ours = |folder: &PathBuf| {
        let name = folder.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with(FOLDER_PREFIX)
    };
    let Some(folder) = env::var_os(OWNED_VARIABLE)
        .map(PathBuf::from)
        .filter(is_ours)
    else {
        return;
    };
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = fs::remove_dir_all(folder);
        // It has nothing to save, and its threads may be in the middle of anything.
        let _ = kill_process(getpid(), Signal::KILL);
    });
}
