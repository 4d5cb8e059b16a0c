//! The config file's tables: `[[model]]`, `[plugin.NAME]` and `[[binding]]`.

use std::collections::BTreeMap;

use anyhow::Result;
use sconce_sandbox::Grant;
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Source;
use crate::anchor;
use crate::live::{BindingSpec, ModelSpec, MountSpec};
use crate::spelling::nearest;

/// Something declared, and where, for a mistake that shows only once the server knows more.
#[derive(Clone, Debug)]
pub struct Placed<T> {
    /// Such as `sconce.toml:12`, or the name of a flag.
    pub place: String,
    /// What was declared.
    pub value: T,
}

/// What the config file says that no flag can.
#[derive(Default, Debug)]
pub struct Tables {
    /// In the file's order.
    pub models: Vec<Placed<ModelSpec>>,
    /// By the plugin's name.
    pub plugins: BTreeMap<String, Placed<PluginTable>>,
    /// In the file's order.
    pub bindings: Vec<Placed<BindingSpec>>,
    /// Where the file sets each flag that takes its value from there, by the flag's id.
    pub flag_places: BTreeMap<String, String>,
}

/// One `[plugin.NAME]`.
#[derive(Default, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginTable {
    /// With none, the plugin is as it was left.
    pub enabled: Option<bool>,
    /// Each replaces the manifest's default of that key.
    #[serde(deserialize_with = "settings")]
    pub settings: Map<String, Value>,
    /// The capabilities that it may use.
    pub grants: Vec<Spanned<String>>,
    /// Where it is served, if not at the root.
    pub mounts: Vec<MountSpec>,
}

impl Tables {
    /// The names of the tables.
    pub(super) const KEYS: [&str; 3] = ["model", "plugin", "binding"];

    /// Takes the tables out of `document`. `flags` are the keys that belong at its top.
    pub(super) fn take(source: &Source, document: &mut DeTable, flags: &[String]) -> Result<Self> {
        let reader = Reader { source, flags };
        let [models, plugins, bindings] = Self::KEYS.map(|key| document.remove(key));
        let mut tables = Self {
            models: reader.list(models, "[[model]], or `models = [...]`")?,
            plugins: reader.named(plugins, "[plugin.NAME]")?,
            bindings: reader.list(bindings, "[[binding]]")?,
            flag_places: BTreeMap::new(),
        };
        for model in &mut tables.models {
            model.value.anchor(source.folder());
        }
        for plugin in tables.plugins.values_mut() {
            for grant in &mut plugin.value.grants {
                let parsed = anchor::grant(grant.get_ref(), source.folder()).parse::<Grant>();
                let parsed = parsed.map_err(|error| source.error(grant.span().start, error))?;
                *grant.get_mut() = parsed.to_string();
            }
        }
        Ok(tables)
    }
}

struct Reader<'a> {
    source: &'a Source,
    flags: &'a [String],
}

impl Reader<'_> {
    /// An array of tables, or a single one.
    fn list<T: DeserializeOwned>(
        &self,
        value: Option<Spanned<DeValue>>,
        form: &str,
    ) -> Result<Vec<Placed<T>>> {
        let Some(value) = value else {
            return Ok(Vec::new());
        };
        let read = |item: &Spanned<DeValue>| self.table(item, form);
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(read).collect(),
            _ => Ok(vec![read(&value)?]),
        }
    }

    fn named<T: DeserializeOwned>(
        &self,
        value: Option<Spanned<DeValue>>,
        form: &str,
    ) -> Result<BTreeMap<String, Placed<T>>> {
        let Some(value) = value else {
            return Ok(BTreeMap::new());
        };
        let tables = self.expect_table(&value, form)?.iter();
        tables
            .map(|(name, table)| Ok((name.get_ref().to_string(), self.table(table, form)?)))
            .collect()
    }

    fn expect_table<'v>(&self, value: &'v Spanned<DeValue>, form: &str) -> Result<&'v DeTable<'v>> {
        value.get_ref().as_table().ok_or_else(|| {
            let found = value.get_ref().type_str();
            let fault = format!("found this {found} where a table belongs; write {form}");
            self.source.error(value.span().start, fault)
        })
    }

    fn table<T: DeserializeOwned>(
        &self,
        value: &Spanned<DeValue>,
        form: &str,
    ) -> Result<Placed<T>> {
        self.expect_table(value, form)?;
        let start = value.span().start;
        let parsed = T::deserialize(value.clone().into_deserializer());
        let value = parsed.map_err(|error| {
            let offset = error.span().map_or(start, |span| span.start);
            let fault = self.unknown_key(error.message());
            let fault = fault.as_deref().unwrap_or(error.message());
            self.source.error(offset, fault)
        })?;
        let place = self.source.place(start);
        Ok(Placed { place, value })
    }

    /// Rewords serde's "unknown field `a`, expected one of `b`, `c`", which lists the valid keys.
    fn unknown_key(&self, message: &str) -> Option<String> {
        let rest = message.strip_prefix("unknown field `")?;
        let (key, expected) = rest.rsplit_once("`, expected ")?;
        let nearest = nearest(key, expected.split('`').skip(1).step_by(2))?;
        let mut fault = format!("unknown key `{key}` in this table; the nearest is `{nearest}`");
        if self.flags.iter().any(|flag| flag == key) {
            fault += ". To set the flag of that name, move the line above the first table";
        }
        Some(fault)
    }
}

fn settings<'de, D: Deserializer<'de>>(input: D) -> Result<Map<String, Value>, D::Error> {
    object(toml::Table::deserialize(input)?).map_err(D::Error::custom)
}

fn object(table: toml::Table) -> Result<Map<String, Value>, String> {
    let entries = table.into_iter();
    entries
        .map(|(key, value)| Ok((key, json(value)?)))
        .collect()
}

/// Serde alone would turn a date into an object, and `inf` into null.
fn json(value: toml::Value) -> Result<Value, String> {
    Ok(match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => return Err(format!("a setting cannot be {number}")),
        toml::Value::Boolean(yes) => yes.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(json).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => object(table)?.into(),
    })
}
