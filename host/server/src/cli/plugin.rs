//! `sconce plugin`.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::client::Call;
use super::table::text;
use super::{Client, Connection, Table};
use crate::live::{Location, MountSpec, setting};
use crate::{anchor, authoring, registry};

/// The arguments of `sconce plugin`.
#[derive(clap::Args)]
pub struct PluginArgs {
    #[command(subcommand)]
    command: Command,

    /// Act on this tenant's own plugins
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Authoring(authoring::Command),
    #[command(flatten)]
    Distribution(registry::Command),
    #[command(flatten)]
    OnServer(Action),
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a plugin, or a new version of one, from a file or a registry
    Add {
        #[command(flatten)]
        source: registry::Source,
        /// Try it on this percent of requests, and roll back if it fails more than the old one
        #[arg(long, value_name = "PERCENT", value_parser = percent)]
        canary: Option<u8>,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the plugins, and the folder's files that were refused
    List,
    /// Show a plugin's recent log lines and failures
    Logs(super::logs::LogsArgs),
    /// Change a plugin's settings
    Configure {
        #[command(flatten)]
        plugin: Named,
        /// Such as keep_alive_ms=0. KEY=null brings back the default
        #[arg(required = true, value_name = "KEY=JSON", value_parser = setting)]
        settings: Vec<(String, Value)>,
    },
    /// Let a plugin use capabilities that it asks for. This may come before the plugin
    Grant(Grants),
    /// Take grants back
    Revoke(Grants),
    /// Serve an API plugin under a prefix or on a port, and not at the root
    Mount {
        #[command(flatten)]
        plugin: Named,
        #[command(flatten)]
        spec: MountSpec,
    },
    /// Take one of a plugin's mounts away
    Unmount {
        #[command(flatten)]
        plugin: Named,
        /// As it was mounted
        at: Location,
    },
    /// Have a disabled or failed plugin take requests again
    Enable(Named),
    /// Give a plugin no more requests, and keep all else
    Disable(Named),
    /// Go back to the version that served before
    Rollback {
        #[command(flatten)]
        plugin: Named,
        /// Go to this kept version instead, by the number that `inspect` shows
        #[arg(long, value_name = "NUMBER")]
        to: Option<u32>,
    },
    /// Remove a plugin. A built-in one of its name comes back as it was shipped
    Remove(Named),
    /// Change the share of a plugin's canary
    Canary {
        #[command(flatten)]
        plugin: Named,
        /// Of all requests
        #[arg(value_parser = percent)]
        percent: u8,
        /// Make this kept version the canary
        #[arg(long, value_name = "NUMBER")]
        number: Option<u32>,
    },
    /// Give a plugin's canary every request
    Promote(Named),
    /// End a plugin's canary, and keep the old version
    Abort(Named),
}

/// What a plugin is given as it is added.
#[derive(Clone, clap::Args)]
pub struct Terms {
    /// Change a setting in the same step
    #[arg(long, value_name = "KEY=JSON", value_parser = setting)]
    set: Vec<(String, Value)>,
    /// Grant a capability in the same step, such as key-value
    #[arg(long, value_name = "GRANT", value_parser = grant)]
    pub grant: Vec<String>,
    /// Mount it in the same step, at /prefix, :PORT or :PORT/prefix
    #[arg(long, value_name = "PLACE")]
    mount: Vec<Location>,
}

impl Terms {
    /// The call that adds a file on these terms.
    pub fn upload<'a>(&self, client: &'a Client, file: Vec<u8>) -> Call<'a> {
        let Self { set, grant, mount } = self;
        let mounts = Vec::from_iter(mount.iter().cloned().map(MountSpec::new));
        (client.post(&["plugins"]))
            .query("settings", (!set.is_empty()).then(|| object(set)))
            .query("grants", (!grant.is_empty()).then(|| json!(grant)))
            .query("mounts", (!mounts.is_empty()).then(|| json!(mounts)))
            .bytes(file)
    }
}

#[derive(clap::Args)]
struct Named {
    /// The plugin
    name: String,
}

#[derive(clap::Args)]
struct Grants {
    /// The plugin
    name: String,
    /// key-value, jobs, files=NAME:FOLDER, http=ORIGIN or http-private=ORIGIN
    #[arg(required = true, value_name = "GRANT", value_parser = grant)]
    grants: Vec<String>,
}

fn percent(text: &str) -> Result<u8> {
    let number = text.trim_end_matches('%').parse().ok();
    let number = number.filter(|number| (1..100).contains(number));
    number.context("expected a whole number from 1 to 99")
}

/// Reads a `--grant`.
fn grant(text: &str) -> Result<String> {
    Ok(anchor::grant(text, &std::env::current_dir()?))
}

/// Runs the command.
pub fn run(args: PluginArgs) -> Result<()> {
    let tenant = args.tenant;
    let action = match args.command {
        Command::Authoring(command) => return authoring::run(command, &args.connection, tenant),
        Command::Distribution(command) => return registry::run(&command, &args.connection),
        Command::OnServer(action) => action,
    };
    let client = args.connection.connect()?;
    let patch = |name: &str, edit: Value| client.patch(&["plugins", name]).json(&edit);
    let canary_path = |name| {
        ensure!(tenant.is_none(), "a tenant's own plugin has no canary");
        Ok(["plugins", name, "canary"])
    };
    let call = match &action {
        Action::Add {
            source,
            canary,
            terms,
        } => {
            let plugin = source.fetch()?;
            let signatures = (plugin.signatures.count() > 0).then(|| json!(plugin.signatures));
            (terms.upload(&client, plugin.bytes))
                .query("canary", *canary)
                .query("signatures", signatures)
                .query("origin", plugin.origin)
        }
        Action::List => client.get(&["plugins"]),
        Action::Logs(args) => return super::logs::run(args, &client, tenant.as_deref()),
        Action::Configure { plugin, settings } => {
            patch(&plugin.name, json!({ "settings": object(settings) }))
        }
        Action::Grant(Grants { name, grants }) => patch(name, json!({ "grant": grants })),
        Action::Revoke(Grants { name, grants }) => patch(name, json!({ "revoke": grants })),
        Action::Mount { plugin, spec } => patch(&plugin.name, json!({ "mount": [spec] })),
        Action::Unmount { plugin, at } => patch(&plugin.name, json!({ "unmount": [at] })),
        Action::Enable(plugin) => patch(&plugin.name, json!({ "enabled": true })),
        Action::Disable(plugin) => patch(&plugin.name, json!({ "enabled": false })),
        Action::Rollback { plugin, to } => {
            let call = client.post(&["plugins", &plugin.name, "rollback"]);
            call.json(&json!({ "to": to }))
        }
        Action::Remove(plugin) => client.delete(&["plugins", &plugin.name]),
        Action::Canary {
            plugin,
            percent,
            number,
        } => {
            let call = client.put(&canary_path(&plugin.name)?);
            call.json(&json!({ "percent": percent, "number": number }))
        }
        Action::Promote(plugin) => {
            client.post(&[&canary_path(&plugin.name)?[..], &["promote"]].concat())
        }
        Action::Abort(plugin) => client.delete(&canary_path(&plugin.name)?),
    };
    let answer = call.query("tenant", tenant.as_ref()).send()?;
    show(&client, &action, &answer)
}

/// The `--set`s as one object.
fn object(settings: &[(String, Value)]) -> Value {
    Map::from_iter(settings.iter().cloned()).into()
}

fn show(client: &Client, action: &Action, answer: &Value) -> Result<()> {
    match action {
        Action::List => client.show(answer, listing),
        Action::Remove(Named { name }) if answer.is_null() => {
            client.show(answer, |_| format!("Removed the plugin {name}."))
        }
        _ => client.show(answer, summary),
    }
}

/// Such as `ask 1.0 (number 2, upload) is serving.`
pub fn summary(plugin: &Value) -> String {
    let [name, version, source, state] =
        ["name", "version", "source", "state"].map(|key| text(&plugin[key]));
    let mut line = match &plugin["number"] {
        Value::Null => format!("{name} has no file yet"),
        number => format!("{name} {version} (number {number}, {source}) is {state}"),
    };
    if plugin["kind"] == "api" && plugin["mount"].is_string() {
        line += &format!(" under {}", text(&plugin["mount"]));
    }
    for mount in plugin["mounts"].as_array().into_iter().flatten() {
        line += &format!("; it is mounted at {}", text(&mount["at"]));
        if mount["address"].is_string() {
            line += &format!(" ({})", text(&mount["address"]));
        }
    }
    if let Some(canary) = canary(plugin) {
        line += &format!("; the canary is {canary}");
    }
    line + "."
}

fn canary(plugin: &Value) -> Option<String> {
    let canary = Some(&plugin["canary"]).filter(|canary| !canary.is_null())?;
    let [new, old] = [&canary["new"], &canary["old"]];
    let [new, old] = [new, old].map(|side| format!("{}/{}", side["failed"], side["requests"]));
    let (version, percent) = (text(&canary["version"]), &canary["percent"]);
    Some(format!(
        "{version} at {percent}%, failed {new} against {old}"
    ))
}

fn listing(list: &Value) -> String {
    let mut plugins = list["plugins"].clone();
    let mut problems = String::new();
    for plugin in plugins.as_array_mut().into_iter().flatten() {
        plugin["canary"] = canary(plugin).into();
        if plugin["problem"].is_string() {
            let (name, problem) = (text(&plugin["name"]), text(&plugin["problem"]));
            problems += &format!("\n{name} has failed: {problem}");
        }
    }
    for refused in list["problems"].as_array().into_iter().flatten() {
        let (file, problem) = (text(&refused["file"]), text(&refused["problem"]));
        problems += &match file.as_str() {
            "" => format!("\nThe plugins folder: {problem}"),
            file => format!("\n{file} was refused: {problem}"),
        };
    }
    let columns = [
        "name", "kind", "version", "number", "source", "state", "canary",
    ];
    format!("{}{problems}", Table::of(&plugins, &columns))
}
