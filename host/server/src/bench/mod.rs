//! `sconce bench`: the engine's speed on fixed workloads.

mod perplexity;
mod workloads;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use sconce_models::Task;
use serde_json::json;

use self::workloads::WORKLOADS;
use crate::devices::Room;
use crate::model_args::{ModelArgs, Running, positive};

#[derive(clap::Args)]
pub struct BenchArgs {
    /// A Hugging Face id, a folder, or a .gguf or .onnx file
    model: String,

    /// The workloads to run, separated by commas [default: all but decode_64]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.map(|workload| workload.name)))]
    workloads: Vec<String>,

    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = positive())]
    runs: usize,

    /// Measure the perplexity of this text file instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workloads", "runs"])]
    perplexity: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    models: ModelArgs,
}

/// Prints the tokens per second of each workload, or the perplexity.
pub fn run(args: BenchArgs) -> Result<()> {
    args.models.set_portable_threads();
    let models = args.models.without_shortcuts();
    let Running {
        info,
        tokenizer,
        engine,
        backend,
        ..
    } = models.start(&args.model, &models.devices()?, &Room::default())?;
    ensure!(
        info.tasks.contains(&Task::Generate),
        "{} does not generate",
        info.name
    );
    let (vocab_size, max_running) = (tokenizer.vocab_size(), models.max_running);

    let mut out = std::io::stdout();
    let (name, format, backend) = (info.name, info.format, backend.to_string());
    let mut report = json!({"model": name, "format": format, "backend": backend});
    if let Some(path) = args.perplexity {
        let (perplexity, tokens) = perplexity::of_file(&engine, &tokenizer, &path)?;
        (report["perplexity"], report["tokens"]) = (json!(perplexity), json!(tokens));
        match args.json {
            true => writeln!(out, "{report}")?,
            false => writeln!(out, "perplexity {perplexity:.4} over {tokens} tokens")?,
        }
        return Ok(());
    }
    if !args.json {
        writeln!(out, "{name} ({format}) on {backend}, tokens per second")?;
    }
    for workload in WORKLOADS {
        let name = workload.name;
        let is_named = args.workloads.iter().any(|chosen| chosen == name);
        if !(is_named || (args.workloads.is_empty() && workload.is_default())) {
            continue;
        }
        ensure!(
            workload.sequences <= max_running,
            "{name} needs --max-running {} or more",
            workload.sequences
        );
        let rate = workload.rate(&engine, vocab_size, args.runs);
        let rate =
            rate.with_context(|| format!("cannot run {name}; choose others with --workloads"))?;
        report[name] = json!((rate * 10.0).round() / 10.0);
        if !args.json {
            writeln!(out, "{name:<18}{rate:>9.1}")?;
        }
    }
    if args.json {
        writeln!(out, "{report}")?;
    }
    Ok(())
}
