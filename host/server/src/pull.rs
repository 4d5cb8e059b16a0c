//! `sconce pull`: downloads models ahead of their use.

use std::io::Write;

use anyhow::{Result, anyhow};

/// The arguments of `sconce pull`.
#[derive(clap::Args)]
pub struct PullArgs {
    /// A Hugging Face id, as `sconce serve` takes it
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<String>,

    /// Get this tokenizer in place of each model's own
    #[arg(long, value_name = "SOURCE")]
    tokenizer: Option<String>,
}

/// Prints where each model is, a line for each.
pub fn run(args: &PullArgs) -> Result<()> {
    for model in &args.models {
        let pulled = sconce_models::pull(model, args.tokenizer.as_deref());
        let path = pulled.map_err(|error| anyhow!("{error}"))?;
        writeln!(std::io::stdout(), "{}", path.display())?;
    }
    Ok(())
}
