//! `sconce plugin dev`.

mod logs;
mod sources;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sconce_sandbox::{Capability, Kind, Manifest, PluginFile};
use serde_json::{Value, json};

use super::project::Project;
use super::server::OwnServer;
use super::{build, kit, limits, say};
use crate::cli::plugin::{Terms, summary};
use crate::cli::{Connection, printable_json};
use crate::serve::banner::curl_line;
use sources::Sources;

const POLL: Duration = Duration::from_millis(150);

/// Looking at a large project takes at most one part of the time in this many.
const POLL_SHARE: u32 = 20;

/// The one in the docs' examples.
const USUAL_PORT: u16 = 8080;

/// The arguments of `sconce plugin dev`.
#[derive(clap::Args)]
pub struct DevArgs {
    /// The folder with plugin.json
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Start a server of its own with this model [default: use the running server, or else start
    /// one with a scripted model]
    #[arg(long, value_name = "MODEL")]
    model: Vec<OsString>,

    /// Start a server of its own on this port [default: 8080, or else a free one]
    #[arg(long)]
    port: Option<u16>,

    #[command(flatten)]
    terms: Terms,

    /// Start a server of its own with these flags of `sconce serve`
    #[arg(last = true, value_name = "SERVE_FLAGS")]
    serve_flags: Vec<OsString>,
}

/// Where the plugin goes.
#[derive(Clone)]
struct Destination {
    connection: Connection,
    tenant: Option<String>,
    prints_json: bool,
}

struct Session<'a> {
    args: &'a DevArgs,
    destination: Destination,
    own_server: Option<OwnServer>,
    /// The names that the plugin has had, whose logs are shown.
    followed: BTreeSet<String>,
    /// The name that it serves under, and the request that was last suggested.
    serving: Option<String>,
    suggested: Option<String>,
}

/// Runs until the process is stopped, or its own server is.
pub fn run(args: &DevArgs, connection: &Connection, tenant: Option<String>) -> Result<()> {
    let dir = Project::locate(&args.dir)?;
    let mut session = Session::open(args, connection, tenant)?;
    loop {
        // Before the build, so that a save during it is not missed.
        let built = Sources::of(&dir);
        if let Err(error) = session.swap(&dir) {
            let message = format!("{error:#}");
            let text = format!("error: {message}\nNothing was swapped. Save a file to try again.");
            session.emit("failed", &json!({ "message": message }), &text);
        }
        session.wait_for_save(&dir, &built)?;
    }
}

impl<'a> Session<'a> {
    fn open(args: &'a DevArgs, connection: &Connection, tenant: Option<String>) -> Result<Self> {
        let asks_for_own =
            !args.model.is_empty() || args.port.is_some() || !args.serve_flags.is_empty();
        let is_named = connection.is_named() || tenant.is_some();
        ensure!(
            !(asks_for_own && is_named),
            "--model, --port and flags after -- start a server, but --data-dir, --tenant or \
             SCONCE_URL names a running one; leave one or the other out"
        );
        let running = match connection.connect() {
            client if is_named => Some(client?),
            client => client.ok().filter(|_| !asks_for_own),
        };
        let prints_json = connection.prints_json();
        let (connection, own_server) = match running {
            Some(client) => {
                // A wrong token or tenant is found now, and not after a build.
                client
                    .get(&["plugins"])
                    .query("tenant", tenant.as_ref())
                    .send()?;
                let url = client.url();
                let text = format!(
                    "Using the running server at {url}. The last version stays there when you stop."
                );
                emit(prints_json, "server", &json!({ "url": url }), &text);
                (connection.clone(), None)
            }
            None => {
                let server = start_server(args)?;
                let (url, folder) = (&server.url, server.folder().to_string_lossy());
                let text = format!(
                    "Started a server at {url}. Other commands reach it with --data-dir {folder}"
                );
                let facts = json!({ "url": url, "data_dir": folder });
                emit(prints_json, "server", &facts, &text);
                (server.connection(), Some(server))
            }
        };
        Ok(Self {
            destination: Destination {
                connection,
                tenant,
                prints_json,
            },
            args,
            own_server,
            followed: BTreeSet::new(),
            serving: None,
            suggested: None,
        })
    }

    fn swap(&mut self, dir: &Path) -> Result<()> {
        let began = Instant::now();
        let file = PluginFile::read(&build::build(dir)?, &limits())?;
        let manifest = &file.manifest;
        if self.followed.insert(manifest.name.clone()) {
            logs::follow(&self.destination, &manifest.name);
        }
        // Anew each time, since a server that was restarted may be on another port.
        let client = self.destination.connection.connect()?;
        let mut terms = self.args.terms.clone();
        if self.own_server.is_some() {
            let is_contained =
                |asked: &&Capability| matches!(asked, Capability::KeyValue | Capability::Jobs);
            terms.grant.extend(
                manifest
                    .asked()
                    .filter(is_contained)
                    .map(Capability::to_string),
            );
            // Under its old name it would keep its routes.
            if let Some(old) = self.serving.take_if(|old| *old != manifest.name) {
                client.delete(&["plugins", &old]).send()?;
            }
        }
        let upload = terms.upload(&client, file.bytes().to_vec());
        let tenant = self.destination.tenant.as_ref();
        let plugin = upload.query("tenant", tenant).send()?;
        self.serving = Some(manifest.name.clone());

        let seconds = began.elapsed().as_secs_f64();
        let mut text = format!("{} That took {seconds:.1} s.", summary(&plugin));
        let suggestion = suggestion(client.url(), manifest, &plugin);
        if let Some(line) = suggestion.as_ref().filter(|_| suggestion != self.suggested) {
            text += &format!("\nTry it:\n  {line}");
        }
        self.suggested = suggestion;
        self.emit("swapped", &plugin, &text);
        Ok(())
    }

    /// Returns once the sources differ from those that were built, and have stopped changing.
    fn wait_for_save(&mut self, dir: &Path, built: &Sources) -> Result<()> {
        let mut last = None;
        loop {
            if let Some(server) = &mut self.own_server {
                server.check_alive()?;
            }
            let began = Instant::now();
            let now = Sources::of(dir);
            if now != *built && last.as_ref() == Some(&now) {
                return Ok(());
            }
            last = Some(now);
            thread::sleep(POLL.max(began.elapsed() * POLL_SHARE));
        }
    }

    fn emit(&self, event: &str, facts: &Value, text: &str) {
        emit(self.destination.prints_json, event, facts, text);
    }
}

fn start_server(args: &DevArgs) -> Result<OwnServer> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut words = args.model.clone();
    if words.is_empty() {
        let script = folder.path().join("script.json");
        std::fs::write(&script, kit::file("plugins/scaffold/script.json")?)?;
        words.push(format!("script:{}", script.display()).into());
        say("Starting a server with a scripted model; --model names a real one.");
    }
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = args.port.or_else(|| Some(USUAL_PORT).filter(is_free));
    words.extend(["--port".into(), port.unwrap_or(0).to_string().into()]);
    words.extend(args.serve_flags.iter().cloned());
    // The plugin's lines come through the admin API, and would be shown twice.
    OwnServer::start(&words, Stdio::inherit(), "off")
}

/// The manifest's example, at the first place where the plugin is served.
fn suggestion(url: &str, manifest: &Manifest, plugin: &Value) -> Option<String> {
    let is_served = manifest.kind == Kind::Api && plugin["state"] == "serving";
    let example = manifest.examples.first().filter(|_| is_served)?;
    let mount = &plugin["mounts"][0];
    let at = mount["at"].as_str().or(plugin["mount"].as_str());
    let prefix = at
        .and_then(|at| at.get(at.find('/')?..))
        .unwrap_or_default();
    let base = match (mount["address"].as_str(), url.split_once("://")) {
        (Some(address), Some((scheme, _))) => format!("{scheme}://{address}"),
        _ => url.to_owned(),
    };
    Some(curl_line(&(base + prefix.trim_end_matches('/')), example))
}

/// Prints the text, or with `--json` a line that has the facts under the event's name.
fn emit(as_json: bool, event: &str, facts: &Value, text: &str) {
    let mut stdout = std::io::stdout().lock();
    let _ = match as_json {
        true => writeln!(
            stdout,
            "{}",
            printable_json(&json!({ event: facts }).to_string())
        ),
        false => writeln!(stdout, "{text}"),
    };
}
