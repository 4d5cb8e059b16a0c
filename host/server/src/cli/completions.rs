//! `sconce completions`.

use anyhow::Result;
use clap_complete::Shell;

/// The arguments of `sconce completions`.
#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read it
    shell: Shell,
}

/// Prints the script that completes `command`.
pub fn run(args: &CompletionsArgs, mut command: clap::Command) -> Result<()> {
    // The generator would panic if its output were closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "sconce", &mut script);
    super::client::print(&String::from_utf8_lossy(&script))
}
