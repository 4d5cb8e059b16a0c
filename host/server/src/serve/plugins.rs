//! Which plugins serve: the built-in ones, a folder's, and the operator's changes to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use sconce_sandbox::{Limits, Plugin, PluginFile, PluginSet, Sandbox};
use serde_json::Value;

use crate::http::HOST_PATHS;

/// Each built-in plugin's package and file.
const BUILT_INS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_ins.rs"));

type ByName = BTreeMap<String, PluginFile>;

/// The flags that choose and configure plugins.
#[derive(clap::Args)]
#[command(next_help_heading = "Plugins")]
pub struct PluginArgs {
    /// A folder of .wasm plugins. Each is added, or replaces the built-in one of its name
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,

    /// Leave a plugin out
    #[arg(long, value_name = "NAME")]
    disable_plugin: Vec<String>,

    /// Change one of a plugin's settings, such as openai.keep_alive_ms=0
    #[arg(long, value_name = "NAME.KEY=JSON", value_parser = Setting::parse)]
    plugin_config: Vec<Setting>,

    /// Where compiled plugins are kept [default: `sconce` in the user's cache folder]
    #[arg(long, env = "SCONCE_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

#[derive(Clone)]
struct Setting {
    plugin: String,
    key: String,
    value: Value,
}

impl Setting {
    fn parse(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=');
        let parts = parts.and_then(|(name, json)| Some((name.split_once('.')?, json)));
        let ((plugin, key), json) = parts.ok_or("expected NAME.KEY=JSON")?;
        let value = serde_json::from_str(json).map_err(|error| {
            format!("the value is not JSON ({error}); a string needs its double quotes")
        })?;
        let (plugin, key) = (plugin.to_owned(), key.to_owned());
        Ok(Self { plugin, key, value })
    }
}

impl PluginArgs {
    /// `None` if the user has no cache folder.
    pub fn cache_dir(&self) -> Option<PathBuf> {
        self.cache_dir
            .clone()
            .or_else(|| Some(dirs::cache_dir()?.join("sconce")))
    }

    /// Reads and configures the plugins that are to serve.
    pub fn read(&self, limits: &Limits) -> Result<Vec<PluginFile>> {
        let mut files = ByName::new();
        for &(package, bytes) in BUILT_INS {
            let file = PluginFile::new(bytes.into(), format!("the built-in {package}"), limits)?;
            files.insert(file.manifest.name.clone(), file);
        }
        if let Some(folder) = &self.plugins {
            files.extend(read_folder(folder, limits)?);
        }
        for Setting { plugin, key, value } in &self.plugin_config {
            let file = named(&mut files, plugin).context("cannot apply --plugin-config")?;
            file.manifest.config.insert(key.clone(), value.clone());
        }
        for name in &self.disable_plugin {
            named(&mut files, name).context("cannot apply --disable-plugin")?;
        }
        files.retain(|name, _| !self.disable_plugin.contains(name));
        Ok(files.into_values().collect())
    }
}

/// Compiles the plugins and checks that they can serve together.
pub fn compile(sandbox: &Sandbox, files: Vec<PluginFile>) -> Result<PluginSet> {
    let mut plugins = Vec::new();
    for file in files {
        let origin = file.origin().to_owned();
        let plugin = Plugin::compile(sandbox, file)?;
        let manifest = plugin.manifest();
        tracing::debug!(
            plugin = manifest.name,
            version = manifest.version,
            origin,
            "plugin loaded"
        );
        plugins.push(plugin);
    }
    Ok(PluginSet::new(plugins, HOST_PATHS)?)
}

fn named<'a>(files: &'a mut ByName, name: &str) -> Result<&'a mut PluginFile> {
    let known = files.keys().cloned().collect::<Vec<_>>().join(", ");
    let unknown = || anyhow!("there is no plugin named `{name}`; the plugins are: {known}");
    files.get_mut(name).ok_or_else(unknown)
}

fn read_folder(folder: &Path, limits: &Limits) -> Result<ByName> {
    let mut paths = std::fs::read_dir(folder)
        .and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>, _>>()
        })
        .with_context(|| format!("cannot read the plugins folder {}", folder.display()))?;
    paths.retain(|path| is_plugin(path));
    paths.sort();
    let mut files = ByName::new();
    for path in paths {
        let file = PluginFile::read(&path, limits)?;
        let name = file.manifest.name.clone();
        if let Some(first) = files.insert(name.clone(), file) {
            let (first, second) = (first.origin(), path.display());
            bail!("{first} and {second} are both the plugin `{name}`; remove one of them");
        }
        tracing::info!(plugin = name, file = ?path, "plugin found");
    }
    if files.is_empty() {
        tracing::warn!(?folder, "the plugins folder has no .wasm files");
    }
    Ok(files)
}

/// Hidden files are what editors and macOS leave beside the real ones.
fn is_plugin(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    name.ends_with(".wasm") && !name.starts_with('.')
}
