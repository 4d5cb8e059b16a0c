//! `sconce pull`: downloads models ahead of their use.

use std::io::Write;

use anyhow::{Result, anyhow};
use serde_json::json;

/// The arguments of `sconce pull`.
#[derive(clap::Args)]
pub struct PullArgs {
    /// A Hugging Face id, as `sconce serve` takes it
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<String>,

    /// Get this tokenizer in place of each model's own
    #[arg(long, value_name = "SOURCE")]
    tokenizer: Option<String>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Prints where each model is, a line for each.
pub fn run(args: &PullArgs) -> Result<()> {
    let mut all = Vec::new();
    for model in &args.models {
        let pulled = sconce_models::pull(model, args.tokenizer.as_deref());
        let path = pulled.map_err(|error| anyhow!("{error}"))?;
        if !args.json {
            writeln!(std::io::stdout(), "{}", path.display())?;
        }
        all.push(json!({ "model": model, "path": path.to_string_lossy() }));
    }
    if args.json {
        crate::cli::show(true, &json!({ "models": all }), |_| "")?;
    }
    Ok(())
}
