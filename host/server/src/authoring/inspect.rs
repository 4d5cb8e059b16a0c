//! `sconce plugin inspect`.

use std::path::Path;

use anyhow::Result;
use sconce_sandbox::{Contract, Manifest, PluginFile};
use serde_json::{Value, json};

use super::limits;
use super::other::OTHER;
use super::project::{MANIFEST_FILE, Project};
use crate::cli::plugin::summary;
use crate::cli::{Connection, Table};
use crate::registry::sha256;

/// The arguments of `sconce plugin inspect`.
#[derive(clap::Args)]
pub struct InspectArgs {
    /// A plugin on the server, a .wasm file or a project. Write ./NAME for a project that has the
    /// name of a plugin
    #[arg(default_value = ".", value_name = "NAME|PATH")]
    what: String,
}

/// Runs the command.
pub fn run(args: &InspectArgs, connection: &Connection, tenant: Option<String>) -> Result<()> {
    let path = Path::new(&args.what);
    if Manifest::check_name(&args.what).is_ok() {
        let could_be_project =
            path.join(MANIFEST_FILE).is_file() && !connection.is_named() && tenant.is_none();
        match connection.connect() {
            Err(_) if could_be_project => {}
            client => {
                let client = client?;
                let call = client.get(&["plugins", &args.what]).query("tenant", tenant);
                return client.show(&call.send()?, on_server);
            }
        }
    }
    let plugin = match path.is_dir() {
        true => of_project(&Project::open(path)?)?,
        false => of_file(path)?,
    };
    connection.show(&plugin, |plugin| {
        let keys = ["name", "version", "language", "path", "bytes", "digest"];
        let mut fields = Vec::from_iter(keys.map(|key| (key, &plugin[key])));
        fields.retain(|(_, value)| !value.is_null());
        table(fields, plugin)
    })
}

/// What a `.wasm` file says of itself.
pub fn of_file(path: &Path) -> Result<Value> {
    let file = PluginFile::read(path, &limits())?;
    let mut plugin = describe(&file.manifest, file.contract, path);
    plugin["bytes"] = file.bytes().len().into();
    plugin["digest"] = sha256(file.bytes()).into();
    Ok(plugin)
}

/// What a build would give. None of the project's code runs, as it would in a build.
fn of_project(project: &Project) -> Result<Value> {
    let mut contract = Some(Contract::HOST);
    if project.language.name == OTHER.name && project.dir.join(OTHER.marker).exists() {
        let (code, origin) = ((OTHER.compile)(project)?, OTHER.marker.to_owned());
        contract = PluginFile::assemble(&code, &project.manifest_json, origin, &limits())?.contract;
    }
    let mut plugin = describe(&project.manifest, contract, &project.dir);
    plugin["language"] = project.language.name.into();
    Ok(plugin)
}

/// With the keys that the admin API has for the same things.
fn describe(manifest: &Manifest, contract: Option<Contract>, path: &Path) -> Value {
    json!({
        "name": manifest.name,
        "version": manifest.version,
        "kind": manifest.kind,
        "contract": contract,
        "manifest": manifest,
        "path": path.to_string_lossy(),
    })
}

fn on_server(plugin: &Value) -> String {
    let keys = ["grants", "mounts", "settings", "previous", "problem"];
    let fields = table(keys.map(|key| (key, &plugin[key])).into(), plugin);
    let columns = ["number", "version", "source", "added_at", "digest"];
    let versions = Table::of(&plugin["versions"], &columns);
    let mut text = format!("{}\n\n{fields}\n{versions}", summary(plugin));
    let mut kept = plugin["versions"].as_array().into_iter().flatten();
    if kept.any(|version| version["signatures"] != 0 || version["origin"].is_string()) {
        let columns = ["number", "signatures", "signed_by", "origin"];
        text += &format!("\n{}", Table::of(&plugin["versions"], &columns));
    }
    text
}

/// These fields, and then those that a plugin has wherever it is.
fn table<'a>(mut fields: Vec<(&str, &'a Value)>, plugin: &'a Value) -> Table {
    let manifest = &plugin["manifest"];
    fields.extend(["kind", "contract"].map(|key| (key, &plugin[key])));
    let keys = [
        "description",
        "routes",
        "order",
        "only_with",
        "capabilities",
        "optional_capabilities",
    ];
    fields.extend(keys.map(|key| (key, &manifest[key])));
    fields.push(("defaults", &manifest["config"]));
    let fields = fields.into_iter().map(|(key, value)| (key, value.clone()));
    Table::fields(&fields.collect())
}
