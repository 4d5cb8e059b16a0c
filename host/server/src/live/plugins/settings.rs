//! Holds a setting to its plugin's manifest, as it is given.
//!
//! One that is stored is not checked again, so an upgrade or a rollback may leave it unread.

use sconce_sandbox::Manifest;
use serde_json::Value;

use super::{Edit, Entry, Source, Subject};
use crate::admin::ApiError;
use crate::live::{Live, Result};
use crate::spelling::nearest;

/// How much of a key an error repeats.
const MAX_QUOTED_CHARS: usize = 100;

/// Refuses a setting that none of the versions that would read it takes.
pub fn check_setting(readers: &[&Manifest], key: &str, value: &Value) -> Result<()> {
    let faults = readers.iter().map(|manifest| fault(manifest, key, value));
    let of_all: Option<Vec<String>> = faults.collect();
    let first = of_all.into_iter().flatten().next();
    first.map_or(Ok(()), |fault| Err(ApiError::invalid(fault)))
}

fn fault(manifest: &Manifest, key: &str, value: &Value) -> Option<String> {
    let name = &manifest.name;
    let quoted = |key: &str| String::from_iter(key.chars().take(MAX_QUOTED_CHARS));
    match manifest.config.get(key) {
        None if manifest.open_config => None,
        None => {
            let nearest = nearest(key, manifest.config.keys().map(String::as_str));
            let hint = nearest.map_or("it has none at all".to_owned(), |near| {
                let near = quoted(near);
                format!("the nearest is {near:?}, and `sconce plugin inspect {name}` lists them")
            });
            Some(format!("`{name}` has no setting {:?}; {hint}", quoted(key)))
        }
        // One item often stands for a list of one.
        Some(Value::Null | Value::Array(_) | Value::Object(_)) => None,
        Some(default) => {
            let (expected, found) = (type_of(default), type_of(value));
            (!value.is_null() && expected != found).then(|| {
                let key = quoted(key);
                format!("the setting {key:?} of `{name}` must be {expected}, but is {found}")
            })
        }
    }
}

/// What a message calls a value, which it must not quote.
pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

impl Live {
    /// The manifests of the versions that read a plugin's settings, as far as they are in memory.
    pub(in crate::live) fn readers<'a>(
        &'a self,
        name: &str,
        entry: &'a Entry,
    ) -> Vec<&'a Manifest> {
        let current = entry.record.current();
        if let Some(plugin) = entry.plugin() {
            let canary = entry.contest().map(|contest| contest.plugin.manifest());
            [plugin.manifest()].into_iter().chain(canary).collect()
        } else if current.is_some_and(|version| version.source == Source::BuiltIn) {
            let built_in = self.built_ins.get(name);
            Vec::from_iter(built_in.map(|built_in| &built_in.file().manifest))
        } else {
            Vec::new()
        }
    }

    /// Checks an edit against the plugin as it is. One that has no file yet takes anything.
    pub(super) async fn check_new_settings(&self, subject: &Subject, edit: &Edit) -> Result<()> {
        let has_settings = edit.settings.iter().flatten().next().is_some();
        let Some(entry) = self.entry(&subject.id).filter(|_| has_settings) else {
            return Ok(());
        };
        let readers = self.readers(&subject.id.name, &entry);
        match entry.record.current() {
            Some(version) if readers.is_empty() => {
                let file = self.file(subject, version).await?;
                self.check_settings_for(subject, &[&file.manifest], edit)
            }
            _ => self.check_settings_for(subject, &readers, edit),
        }
    }

    /// A setting that is in force can always be taken away.
    pub(super) fn check_settings_for(
        &self,
        subject: &Subject,
        readers: &[&Manifest],
        edit: &Edit,
    ) -> Result<()> {
        let entry = self.entry(&subject.id).unwrap_or_default();
        for (key, value) in edit.settings.iter().flatten() {
            if !value.is_null() || entry.record.settings.get(key).is_none() {
                check_setting(readers, key, value)?;
            }
        }
        Ok(())
    }
}
