//! Structured logs on stderr.

use std::io::{IsTerminal, stderr};

use anyhow::{Result, anyhow};
use tracing_subscriber::EnvFilter;

const FILTER_VARIABLE: &str = "SCONCE_LOG";

/// How log lines are written.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Sends this process's logs to stderr.
pub fn start(format: LogFormat) -> Result<()> {
    let given = std::env::var(FILTER_VARIABLE).unwrap_or_default();
    // A bare level is for Sconce alone: at their lower levels, libraries log the text they handle.
    let directives = match given.trim() {
        "" => "warn,sconce=info".to_owned(),
        level @ ("info" | "debug" | "trace") => format!("warn,sconce={level}"),
        directives => directives.to_owned(),
    };
    let filter = EnvFilter::try_new(directives)
        .map_err(|error| anyhow!("{FILTER_VARIABLE} is not a log filter: {error}"))?;
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false)
        .with_writer(stderr);
    match format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}
