//! An inference server whose protocols, templates and sampling are WebAssembly plugins.

mod access;
mod admin;
mod anchor;
mod audit;
mod authoring;
mod bench;
mod cli;
mod config;
mod data_folder;
mod devices;
mod doctor;
mod http;
mod jobs;
mod live;
mod logging;
mod metrics;
mod model_args;
mod observe;
mod pull;
mod serve;
mod spelling;
mod tenants;
mod values;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use logging::LogFormat;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// How log lines are written to stderr. SCONCE_LOG sets their level, such as `debug`
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Serve models over HTTP
    Serve(Box<serve::ServeArgs>),
    /// Download models, or update and repair them
    Pull(pull::PullArgs),
    /// Write plugins, and add, change and roll back those of a running server
    Plugin(cli::plugin::PluginArgs),
    /// Choose which plugins serve a model or a tenant
    Binding(Box<cli::binding::BindingArgs>),
    /// Load, name and unload the models of a running server
    Model(cli::model::ModelArgs),
    /// Add, change and remove the tenants of a running server
    Tenant(Box<cli::tenant::TenantArgs>),
    /// Make and revoke API keys
    Key(cli::key::KeyArgs),
    /// Show the tokens used, by day, tenant and model
    Usage(cli::usage::UsageArgs),
    /// Show what was done through the admin API, the newest first
    Audit(cli::audit::AuditArgs),
    /// Show a request's way through the plugins, or list the newest traces
    Trace(cli::trace::TraceArgs),
    /// Measure the engine's speed, or a model's perplexity
    Bench(Box<bench::BenchArgs>),
    /// Show the devices, and check the GPU kernels on them
    Doctor(doctor::DoctorArgs),
}

fn main() -> ExitCode {
    // The server runs itself this way to compile. These are no commands for people.
    match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(sconce_sandbox::COMPILER_COMMAND) => return sconce_sandbox::run_compiler(),
        Some(sconce_sandbox::GRAMMAR_COMMAND) => return sconce_sandbox::run_grammar_trial(),
        _ => {}
    }
    authoring::end_with_owner();
    let outcome = run();
    sconce_engine::wait_for_dropped_engines();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Returning the error would print it with a backtrace.
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let (cli, tables) = config::parse::<Cli>(&Vec::from_iter(std::env::args_os()))?;
    logging::start(cli.log_format)?;
    match cli.command {
        Command::Serve(args) => serve::run(*args, tables),
        Command::Pull(args) => pull::run(&args),
        Command::Plugin(args) => cli::plugin::run(args),
        Command::Binding(args) => cli::binding::run(*args),
        Command::Model(args) => cli::model::run(args),
        Command::Tenant(args) => cli::tenant::run(*args),
        Command::Key(args) => cli::key::run(args),
        Command::Usage(args) => cli::usage::run(args),
        Command::Audit(args) => cli::audit::run(args),
        Command::Trace(args) => cli::trace::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Doctor(args) => doctor::run(&args),
    }
}
