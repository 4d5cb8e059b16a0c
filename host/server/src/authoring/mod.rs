//! The commands for those who write plugins, and have this binary and no checkout.

pub mod build;
mod dev;
mod inspect;
mod interpreter;
mod js;
mod kit;
mod language;
mod new;
mod other;
mod project;
mod python;
mod rust;
mod server;
mod test;
mod tools;

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use sconce_sandbox::Limits;

pub use server::{OwnServer, end_with_owner};

use crate::cli::Connection;

/// The part of `sconce plugin` that can do without a running server.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a small working plugin, with a test, in a new folder
    New(new::NewArgs),
    /// Build a project into one .wasm file, and check it as a server would
    Build(build::BuildArgs),
    /// Run a plugin's cases against a scripted model, and then the checks for its kind
    Test(test::TestArgs),
    /// Rebuild a project and swap it in on every save, and show its logs
    Dev(dev::DevArgs),
    /// Show the manifest, routes, capabilities and contract version of a plugin, file or project
    Inspect(inspect::InspectArgs),
}

/// Runs the command. `tenant` is the owner of the plugin on a server.
pub fn run(command: Command, connection: &Connection, tenant: Option<String>) -> Result<()> {
    match command {
        Command::New(args) => new::run(&args, connection),
        Command::Build(args) => build::run(&args, connection),
        Command::Test(args) => test::run(&args, connection),
        Command::Dev(args) => dev::run(&args, connection, tenant),
        Command::Inspect(args) => inspect::run(&args, connection, tenant),
    }
}

/// Those of a server with no flags.
fn limits() -> Limits {
    Limits::default()
}

/// Tells the author what is going on. Stdout is kept for results.
fn say(news: impl Display) {
    let _ = writeln!(std::io::stderr(), "{news}");
}
