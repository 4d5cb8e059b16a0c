//! The config file's plain keys, which clap's own list of flags defines.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgAction, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{CONFIG, SERVE, Source, Tables};
use crate::anchor;
use crate::spelling::nearest;

/// The key of every flag that the file may set.
pub fn keys(command: &Command) -> Vec<String> {
    flags(command).map(key).collect()
}

/// Makes each value of `document` the default of its flag, and notes its place by the flag's id.
pub fn set_defaults(
    source: &Source,
    document: &DeTable,
    mut command: Command,
    places: &mut BTreeMap<String, String>,
) -> Result<Command> {
    let mut entries: Vec<_> = document.iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    for (name, value) in entries {
        let (offset, name) = (name.span().start, name.get_ref());
        let wanted = name.replace('-', "_");
        let Some(flag) = flags(&command).find(|flag| key(flag) == wanted).cloned() else {
            return Err(source.error(offset, unknown(name, value.get_ref(), &command)));
        };
        let id = flag.get_id();
        if places
            .insert(id.to_string(), source.place(offset))
            .is_some()
        {
            return Err(source.error(offset, format!("`{name}` is set twice")));
        }
        let words = words(source, &flag, value)?;
        let set = |flag: Arg| flag.default_values(words);
        command = if flag.is_global_set() {
            command.mut_arg(id, set)
        } else {
            // `mut_arg` would move the flag to the end, and so reorder the positional ones.
            let mut set = Some(set);
            command.mut_subcommand(SERVE, |serve| {
                serve.mut_args(|flag| match set.take_if(|_| flag.get_id() == id) {
                    Some(set) => set(flag),
                    None => flag,
                })
            })
        };
    }
    Ok(command)
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let serve = command.find_subcommand(SERVE).into_iter();
    let global = command.get_arguments().filter(|flag| flag.is_global_set());
    let all = serve.flat_map(Command::get_arguments).chain(global);
    all.filter(|flag| flag.get_id() != CONFIG && !flag.is_hide_set())
}

fn key(flag: &Arg) -> String {
    let name = flag.get_long().unwrap_or(flag.get_id().as_str());
    name.replace('-', "_")
}

fn unknown(name: &str, value: &DeValue, command: &Command) -> String {
    let keys = keys(command);
    let holds_flags = |table: &DeTable| {
        let mut inner = table.keys();
        inner.any(|inner| keys.contains(&inner.get_ref().replace('-', "_")))
    };
    let known = keys.iter().map(String::as_str).chain(Tables::KEYS);
    let nearest = nearest(name, known).unwrap_or_default();
    let mut fault = format!("unknown key `{name}`; the nearest is `{nearest}`");
    if value.as_table().is_some_and(holds_flags) {
        fault += ". Flags need no table: write them at the top of the file";
    }
    fault
}

/// A value as the words that a command line would give its flag.
fn words(source: &Source, flag: &Arg, value: &Spanned<DeValue>) -> Result<Vec<OsString>> {
    let word = |prefix: &str, value: &Spanned<DeValue>| {
        let refuse = |fault| {
            let mut fault = format!("`{}` {fault}", key(flag));
            if value.get_ref().is_table() {
                let nearest = nearest(&key(flag), Tables::KEYS).unwrap_or_default();
                fault += &format!("; the nearest table is `{nearest}`");
            }
            source.error(value.span().start, fault)
        };
        let text = format!("{prefix}{}", scalar(value.get_ref()).map_err(refuse)?);
        check(flag, &text).map_err(|cause| refuse(format!("cannot be {text:?}: {cause}")))?;
        Ok(anchored(source, flag, text))
    };
    let repeats = matches!(flag.get_action(), ArgAction::Append);
    match value.get_ref() {
        DeValue::Array(items) if repeats => items.iter().map(|item| word("", item)).collect(),
        DeValue::Table(pairs) if repeats && value_name(flag).contains('=') => pairs
            .iter()
            .map(|(name, value)| word(&format!("{}=", name.get_ref()), value))
            .collect(),
        _ => Ok(vec![word("", value)?]),
    }
}

fn scalar(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "is too large".to_owned()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Boolean(yes) => Ok(yes.to_string()),
        other => Err(format!(
            "takes a string, a number or a boolean, and no {}",
            other.type_str()
        )),
    }
}

/// Tries the flag's own parser on one value, so that a mistake is found while its line is known.
fn check(flag: &Arg, text: &str) -> Result<(), String> {
    if !flag.get_action().takes_values() {
        let valid = text.parse::<bool>().map(drop);
        return valid.map_err(|_| "expected true or false".to_owned());
    }
    let alone = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let parsed = Command::new("").arg(alone);
    let Err(error) = parsed.try_get_matches_from(["", "--", text]) else {
        return Ok(());
    };
    let choices = flag.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    Err(match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => format!("expected a {}", value_name(flag)),
        None => format!("expected one of {}", choices.join(", ")),
    })
}

fn anchored(source: &Source, flag: &Arg, text: String) -> OsString {
    if flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
        anchor::path(&text, source.folder()).into()
    } else if matches!(value_name(flag), "MODEL" | "SOURCE") {
        anchor::model(&text, source.folder()).into()
    } else {
        text.into()
    }
}

fn value_name(flag: &Arg) -> &str {
    let first = flag.get_value_names().and_then(<[_]>::first);
    first.map_or("value", |name| name.as_str())
}
