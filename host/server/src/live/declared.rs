//! What flags and the config file say of plugins, bindings and models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use sconce_sandbox::{Binding, Capability, Grant, Manifest};
use serde_json::Value;

use super::plugins::Record;
use super::{Location, ModelSpec, MountSpec, Target};
use crate::config::{Placed, Tables};
use crate::model_args::{bytes, positive};
use crate::registry::TrustedKeys;

/// The flags for what can also be changed live.
#[derive(clap::Args)]
pub struct LiveArgs {
    /// Memory for all models' weights and KV caches together [default: what is free at the start]
    #[arg(long, value_name = "SIZE", help_heading = "Models")]
    memory: Option<ByteSize>,

    /// A further name for a model, such as fast=SmolLM2-135M-Instruct
    #[arg(long, value_name = "ALIAS=NAME", value_parser = pair, help_heading = "Models")]
    alias: Vec<(String, String)>,

    /// The model for requests that name none [default: the first]
    #[arg(long, value_name = "NAME", help_heading = "Models")]
    default_model: Option<String>,

    /// A folder of .wasm plugins to watch. Each is added, or replaces the one of its name
    #[arg(long, value_name = "DIR", help_heading = "Plugins")]
    plugins: Option<PathBuf>,

    /// A file of public keys. With any, only plugins that one of them has signed are admitted
    #[arg(long, value_name = "FILE", help_heading = "Plugins")]
    trusted_key: Vec<PathBuf>,

    /// Leave a plugin out
    #[arg(long, value_name = "NAME", help_heading = "Plugins")]
    disable_plugin: Vec<String>,

    /// Change one of a plugin's settings, such as openai.keep_alive_ms=0
    #[arg(long, value_name = "NAME.KEY=JSON", value_parser = plugin_setting)]
    #[arg(help_heading = "Plugins")]
    plugin_config: Vec<(String, (String, Value))>,

    /// Let a plugin use a capability that it asks for, such as notes=key-value
    #[arg(long, value_name = "NAME=GRANT", value_parser = plugin_grant, help_heading = "Plugins")]
    grant: Vec<(String, Grant)>,

    /// Serve an API plugin under /prefix, on :PORT or at :PORT/prefix, and not at the root
    #[arg(long, value_name = "NAME=PLACE", value_parser = plugin_mount, help_heading = "Plugins")]
    mount: Vec<(String, Location)>,

    /// The plugins of its own that one tenant may have
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = positive())]
    #[arg(help_heading = "Limits")]
    tenant_plugins: usize,

    /// The uploads and other changes that one tenant may make to its plugins in a minute
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = positive())]
    #[arg(help_heading = "Limits")]
    tenant_plugin_changes: usize,
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (left, right) = text.split_once('=').ok_or("expected an `=` in it")?;
    Ok((left.to_owned(), right.to_owned()))
}

/// Parses `KEY=JSON`.
pub fn setting(text: &str) -> Result<(String, Value), String> {
    let (key, json) = pair(text)?;
    let value = serde_json::from_str(&json).map_err(|error| {
        format!("the value is not JSON ({error}); a string needs its double quotes")
    })?;
    Ok((key, value))
}

fn plugin_setting(text: &str) -> Result<(String, (String, Value)), String> {
    let (name, value) = setting(text)?;
    let (plugin, key) = name.split_once('.').ok_or("expected NAME.KEY=JSON")?;
    Ok((plugin.to_owned(), (key.to_owned(), value)))
}

fn plugin_grant(text: &str) -> Result<(String, Grant), String> {
    let (plugin, grant) = pair(text)?;
    let grant = grant.parse::<Grant>().map_err(|error| error.to_string())?;
    Ok((plugin, grant))
}

fn plugin_mount(text: &str) -> Result<(String, Location), String> {
    let (plugin, at) = pair(text)?;
    Ok((plugin, at.parse()?))
}

/// What is declared for one plugin.
#[derive(Clone, Default)]
pub struct DeclaredPlugin {
    /// The first flag or table that names it.
    pub place: String,
    enabled: Option<bool>,
    settings: BTreeMap<String, Value>,
    grants: BTreeMap<String, bool>,
    mounts: BTreeMap<String, MountSpec>,
}

impl DeclaredPlugin {
    /// Declares the default grants of a plugin that ships with the server: `key-value` and `jobs`,
    /// if it asks for them. They reach nothing outside the server, and are grants like any other.
    pub fn grant_storage(&mut self, manifest: &Manifest) {
        let is_inward = |asked: &&_| matches!(asked, Capability::KeyValue | Capability::Jobs);
        let asked = manifest.asked().filter(is_inward);
        self.grants
            .extend(asked.map(|asked| (asked.to_string(), true)));
    }

    pub fn apply(self, record: &mut Record) {
        record.enabled.declare(self.enabled);
        record.settings.declare(self.settings);
        record.grants.declare(self.grants);
        record.mounts.declare(self.mounts);
    }
}

/// The flags laid over the config file's tables.
pub struct Declared {
    pub(super) folder: Option<PathBuf>,
    pub(super) trusted_keys: TrustedKeys,
    pub(super) plugins: BTreeMap<String, DeclaredPlugin>,
    pub(super) bindings: BTreeMap<Target, Placed<Binding>>,
    /// A model from the command line has no place.
    pub(super) models: Vec<Placed<ModelSpec>>,
    pub(super) aliases: Placed<BTreeMap<String, String>>,
    pub(super) default_model: Placed<Option<String>>,
    pub(super) memory: Option<usize>,
    pub(super) tenant_plugins: usize,
    pub(super) tenant_plugin_changes: usize,
}

impl Declared {
    /// `--tokenizer` is for the first model alone, since it would garble any other.
    pub fn with_tokenizer(mut self, tokenizer: Option<String>) -> Result<Self> {
        match (self.models.first_mut(), tokenizer) {
            (Some(first), Some(tokenizer)) => first.value.tokenizer = Some(tokenizer),
            (None, Some(_)) => bail!("--tokenizer is for the first model, and none is named"),
            (_, None) => {}
        }
        Ok(self)
    }

    /// `sources` are the command line's models.
    pub fn new(sources: Vec<String>, args: LiveArgs, tables: Tables) -> Result<Self> {
        let place_of = |key: &str| {
            let in_file = tables.flag_places.get(key).cloned();
            in_file.unwrap_or_else(|| format!("--{}", key.replace('_', "-")))
        };
        let mut plugins = BTreeMap::new();
        for (name, Placed { place, value }) in tables.plugins {
            let plugin = named(&mut plugins, name, &place);
            plugin.enabled = value.enabled;
            plugin.settings.extend(value.settings);
            let grants = value.grants.into_iter();
            plugin.grants = grants.map(|grant| (grant.into_inner(), true)).collect();
            for spec in value.mounts {
                if let Some(twin) = plugin.mounts.insert(spec.at.to_string(), spec) {
                    bail!("{place}: it has two mounts at {}", twin.at);
                }
            }
        }
        for (name, (key, value)) in args.plugin_config {
            let plugin = named(&mut plugins, name, &place_of("plugin_config"));
            plugin.settings.insert(key, value);
        }
        for (name, grant) in args.grant {
            let plugin = named(&mut plugins, name, &place_of("grant"));
            plugin.grants.insert(grant.to_string(), true);
        }
        for (name, at) in args.mount {
            let plugin = named(&mut plugins, name, &place_of("mount"));
            let known = plugin.mounts.entry(at.to_string());
            known.or_insert(MountSpec::new(at));
        }
        for name in args.disable_plugin {
            named(&mut plugins, name, &place_of("disable_plugin")).enabled = Some(false);
        }

        let mut bindings = BTreeMap::<Target, Placed<Binding>>::new();
        for Placed { place, value } in tables.bindings {
            let (target, value) = value.split();
            if let Some(first) = bindings.get(&target) {
                bail!(
                    "{place}: {target} has a binding already, at {}",
                    first.place
                );
            }
            bindings.insert(target, Placed { place, value });
        }

        // A table for a model that the command line names too gives that model its settings.
        let mut tabled = tables.models;
        let mut models = Vec::new();
        for source in sources {
            let value = ModelSpec::new(source);
            let same = tabled
                .iter()
                .position(|table| table.value.has_source_of(&value));
            let place = tables
                .flag_places
                .get("models")
                .cloned()
                .unwrap_or_default();
            models.push(same.map_or(Placed { place, value }, |index| tabled.remove(index)));
        }
        models.extend(tabled);

        Ok(Self {
            folder: args.plugins,
            trusted_keys: TrustedKeys::read(&args.trusted_key).context(place_of("trusted_key"))?,
            plugins,
            bindings,
            models,
            aliases: Placed {
                place: place_of("alias"),
                value: args.alias.into_iter().collect(),
            },
            default_model: Placed {
                place: place_of("default_model"),
                value: args.default_model,
            },
            memory: args.memory.map(bytes),
            tenant_plugins: args.tenant_plugins,
            tenant_plugin_changes: args.tenant_plugin_changes,
        })
    }
}

fn named<'a>(
    plugins: &'a mut BTreeMap<String, DeclaredPlugin>,
    name: String,
    place: &str,
) -> &'a mut DeclaredPlugin {
    plugins.entry(name).or_insert_with(|| DeclaredPlugin {
        place: place.to_owned(),
        ..DeclaredPlugin::default()
    })
}
