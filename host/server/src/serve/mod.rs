//! `sconce serve`: from flags to a running server.

pub mod banner;
mod limit_args;

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow};
use sconce_sandbox::Sandbox;
use tokio::runtime::Runtime;

use crate::access::{Access, AccessArgs};
use crate::config::Tables;
use crate::data_folder::DataFolder;
use crate::http::{self, App, Ports, StopSignals, Tls, TlsArgs};
use crate::jobs::{JobArgs, Queues, Runner};
use crate::live::{Declared, Live, LiveArgs};
use crate::model_args::ModelArgs;
use crate::observe::{Observer, TelemetryArgs};
use crate::values::PluginValues;
use limit_args::LimitArgs;

/// The flags of `sconce serve`. Each is also a key of the config file.
#[derive(clap::Args)]
pub struct ServeArgs {
    /// A Hugging Face id, a folder, a .gguf or .onnx file, or script:FILE. The first is the default
    #[arg(value_name = "MODEL")]
    models: Vec<String>,

    /// A TOML file that sets any of these flags, and more. The command line wins
    #[arg(long, env = "SCONCE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The address to listen on
    #[arg(long, env = "SCONCE_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// Where compiled plugins are kept [default: `sconce` in the user's cache folder]
    #[arg(long, env = "SCONCE_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    #[command(flatten)]
    access_args: AccessArgs,

    #[command(flatten)]
    tls_args: TlsArgs,

    #[command(flatten)]
    model_args: ModelArgs,

    #[command(flatten)]
    live_args: LiveArgs,

    #[command(flatten)]
    limit_args: LimitArgs,

    #[command(flatten)]
    job_args: JobArgs,

    #[command(flatten)]
    telemetry_args: TelemetryArgs,
}

/// Serves until a signal says to stop.
pub fn run(args: ServeArgs, tables: Tables) -> Result<()> {
    args.model_args.set_portable_threads();
    let runtime = runtime().context("cannot start the server's threads")?;
    let outcome = runtime.block_on(serve(args, tables));
    // A long text may still be with the tokenizer, and nobody is left to want it.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: ServeArgs, tables: Tables) -> Result<()> {
    // What fails cheaply comes first, so that nobody waits for a download to learn of it.
    let declared = Declared::new(args.models, args.live_args, tables)?;
    let declared = declared.with_tokenizer(args.model_args.tokenizer.clone())?;
    let tls = Tls::new(args.tls_args)?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let listener = bind(&args.host, args.port)?;
    let address = listener.local_addr()?;
    // Commands on this machine cannot know the certificate's name, and need no TLS to reach it.
    let plain = tls.as_ref().map(|_| bind("127.0.0.1", 0)).transpose()?;
    let for_commands = plain.as_ref().unwrap_or(&listener).local_addr()?;
    let data = DataFolder::open(&args.access_args, for_commands).await?;
    let cache_dir = args
        .cache_dir
        .or_else(|| Some(dirs::cache_dir()?.join("sconce")));
    let values = Arc::new(PluginValues::new(data.store.clone()));
    let queues = Arc::new(Queues::new(data.store.clone(), args.job_args));
    let limits = args.limit_args.sandbox();
    let sandbox = Sandbox::new(limits, cache_dir.as_deref(), values, queues.clone())?;
    let limits = args.limit_args.http();
    let access = Access::open(&args.access_args, data, address, &sandbox, &limits).await?;
    let access = Arc::new(access);
    let (ports, doors) = Ports::new(listener, tls)?;
    if let Some(plain) = plain {
        ports.add_plain(plain)?;
    }
    let models = args.model_args;
    let live = Live::start(sandbox.clone(), access.clone(), ports, models, declared).await?;

    let signals = StopSignals::new().context("cannot listen for signals")?;
    let app = Arc::new(App {
        observer: Observer::start(
            &args.telemetry_args,
            access.tenants.clone(),
            sandbox.clone(),
        ),
        sandbox,
        live,
        access,
        limits,
        is_draining: AtomicBool::new(false),
    });
    let jobs = Runner::start(app.clone(), queues).await?;
    banner::print(scheme, address, &app.live, app.access.needs_key());
    let outcome = http::serve(doors, app.clone(), signals).await;
    jobs.stop().await;
    app.access.close().await;
    app.observer.close().await;
    // Otherwise their engines would still be freeing a GPU while the process exits.
    std::mem::forget(app.live.models());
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
