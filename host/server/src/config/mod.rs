//! The config file of `sconce serve`. docs/config.md describes it.
//!
//! Its plain keys are the flags themselves: each becomes its flag's default, so clap checks the
//! values, and the command line and the environment win. Its tables hold what no flag can say.

mod flags;
mod source;
mod tables;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Command, Parser};

use source::Source;
pub use tables::{Placed, Tables};

/// The subcommand that the file is for, and the id of the flag that names the file.
const SERVE: &str = "serve";
const CONFIG: &str = "config";

/// Parses a command line, with the config file that it names. Like clap, exits if a flag is wrong.
pub fn parse<Cli: Parser>(words: &[OsString]) -> Result<(Cli, Tables)> {
    let mut matches = Cli::command().get_matches_from(words);
    let mut tables = Tables::default();
    let serve = matches.subcommand_matches(SERVE);
    if let Some(path) = serve.and_then(|serve| serve.get_one::<PathBuf>(CONFIG)) {
        let command;
        (command, tables) = apply(&Source::read(path)?, Cli::command())?;
        matches = command.get_matches_from(words);
        let source_of = |id: &str| matches.subcommand_matches(SERVE)?.value_source(id);
        let places = &mut tables.flag_places;
        places.retain(|id, _| source_of(id) == Some(ValueSource::DefaultValue));
    }
    Ok((Cli::from_arg_matches(&matches)?, tables))
}

fn apply(source: &Source, command: Command) -> Result<(Command, Tables)> {
    let mut document = source.parse()?;
    let keys = flags::keys(&command);
    let mut tables = Tables::take(source, &mut document, &keys)?;
    let command = flags::set_defaults(source, &document, command, &mut tables.flag_places)?;
    Ok((command, tables))
}
