//! `sconce serve`: from flags to a running server.

mod banner;
mod limit_args;
mod plugins;

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use sconce_sandbox::{Sandbox, ServedModel};
use tokio::runtime::Runtime;

use crate::http::{self, App, HostCheck, StopSignals};
use crate::model_args::ModelArgs;
use limit_args::LimitArgs;
use plugins::PluginArgs;

/// The flags of `sconce serve`.
#[derive(clap::Args)]
pub struct ServeArgs {
    /// A Hugging Face id, a folder, a .gguf file or script:FILE. The first is the default model
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,

    /// The address to listen on. Anyone who can reach it can use the server
    #[arg(long, default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// A further name that clients or a proxy may call this server by
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,

    #[command(flatten)]
    model_args: ModelArgs,

    #[command(flatten)]
    plugin_args: PluginArgs,

    #[command(flatten)]
    limit_args: LimitArgs,
}

/// Serves until a signal says to stop.
pub fn run(args: ServeArgs) -> Result<()> {
    args.model_args.set_portable_threads();
    // What fails cheaply comes first, so that nobody waits for a download to learn of it.
    let listener = bind(&args.host, args.port)?;
    let address = listener.local_addr()?;
    let limits = args.limit_args.sandbox();
    let files = args.plugin_args.read(&limits)?;
    let sandbox = Sandbox::new(limits, args.plugin_args.cache_dir().as_deref())?;

    let compiling = std::thread::spawn({
        let sandbox = sandbox.clone();
        move || plugins::compile(&sandbox, files)
    });
    let models = load_models(&args.models, &args.model_args)?;
    let plugins = compiling
        .join()
        .map_err(|_| anyhow!("the plugin compiler crashed"))??;

    let app = Arc::new(App {
        sandbox,
        plugins: Arc::new(plugins),
        models: models.into(),
        host_check: HostCheck::new(address.ip(), &args.allow_host),
        limits: args.limit_args.http(),
    });
    let runtime = runtime().context("cannot start the server's threads")?;
    let outcome = runtime.block_on(async {
        sconce_sandbox::probe(&app.scope("start-up")).await?;
        let signals = StopSignals::new().context("cannot listen for signals")?;
        if !address.ip().is_loopback() {
            tracing::warn!(%address, "not on loopback, and there are no keys: anyone who can reach this address can use the server");
        }
        banner::print(address, &app.plugins);
        http::serve(listener, app.clone(), signals).await
    });
    // A long text may still be with the tokenizer, and nobody is left to want it.
    runtime.shutdown_background();
    outcome
}

fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let bare_host = host.trim_start_matches('[').trim_end_matches(']');
    TcpListener::bind((bare_host, port)).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "port {port} on {host} is already in use; stop what is using it, or choose another \
             with --port"
        ),
        _ => anyhow!("cannot listen on {host}, port {port}: {error}; check --host and --port"),
    })
}

fn load_models(specs: &[String], args: &ModelArgs) -> Result<Vec<Arc<ServedModel>>> {
    let options = args.load_options()?;
    let mut models: Vec<Arc<ServedModel>> = Vec::new();
    for spec in specs {
        let began = Instant::now();
        let running = args.start(spec, &options)?;
        let name = &running.info.name;
        ensure!(
            models.iter().all(|model| model.name() != name),
            "two models are named `{name}`, so requests could not tell them apart; rename or \
             leave out {spec}"
        );
        tracing::info!(
            model = name,
            format = running.info.format,
            context_length = running.engine.context_length(),
            mib = running.bytes >> 20,
            backend = options.backend.to_string(),
            ms = began.elapsed().as_millis() as u64,
            "model loaded"
        );
        models.push(Arc::new(ServedModel::new(
            running.info,
            running.tokenizer,
            running.engine,
        )));
    }
    Ok(models)
}

/// Plugins and sockets share the cores with the kernels, so they get few threads. With only one,
/// a token goes from the engine to the socket on a single wake-up.
fn runtime() -> std::io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = (cores / 4).clamp(1, 8);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(threads + 1)
        .thread_name("sconce-server")
        .enable_all()
        .build()
}
