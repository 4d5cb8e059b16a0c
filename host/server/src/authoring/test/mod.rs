//! `sconce plugin test`. docs/testing-plugins.md is the manual.
//!
//! The plugin runs in a real server, a child of this process, and is seen only through that server's
//! public routes. First come its author's cases, and then the checks that hold for any plugin.

mod answer;
mod case;
mod checks;
mod matching;
mod outside;
mod report;
mod request;
mod setup;
mod stage;
mod steps;
mod strict;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use sconce_sandbox::PluginFile;
use serde_json::Value;

use super::project::Project;
use crate::anchor;
use crate::cli::Connection;
use crate::live::setting;
use checks::Samples;
use report::{Failure, Report};
use setup::Setup;
use stage::Stage;

/// The arguments of `sconce plugin test`.
#[derive(clap::Args)]
pub struct TestArgs {
    /// A project, which is built first, or a .wasm file
    #[arg(default_value = ".", value_name = "DIR|FILE")]
    plugin: PathBuf,

    /// A file of cases, or a folder of them [default: a project's `tests`]
    #[arg(long, value_name = "PATH")]
    cases: Option<PathBuf>,

    /// Run only the cases and checks that have this in their name or their file's
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Change a setting, except where a case has its own value for it
    #[arg(long, value_name = "KEY=JSON", value_parser = setting)]
    set: Vec<(String, Value)>,

    /// Grant a capability, beside those that the manifest requires
    #[arg(long, value_name = "GRANT")]
    grant: Vec<String>,
}

/// Runs the command. Anything that fails makes it an error.
pub fn run(args: &TestArgs, connection: &Connection) -> Result<()> {
    let here = std::env::current_dir()?;
    let grants = args.grant.iter().map(|grant| anchor::grant(grant, &here));
    let base = Setup::new(args.set.iter().cloned().collect(), grants.collect());

    // Before the build, which may take long.
    let is_project = args.plugin.is_dir();
    let source = match &args.cases {
        None if is_project => Some(Project::locate(&args.plugin)?.join("tests")),
        given => given.clone(),
    };
    let cases = match &source {
        Some(path) if path.exists() || args.cases.is_some() => case::read_all(path, &base)?,
        _ => Vec::new(),
    };
    let file = match is_project {
        true => super::build::build(&args.plugin)?,
        false => args.plugin.clone(),
    };
    let file = PluginFile::read(&file, &super::limits())?;

    let filter = args.filter.as_deref().unwrap_or_default().to_lowercase();
    let is_chosen = |name: &str| name.to_lowercase().contains(&filter);
    let chosen = cases.iter().filter(|case| is_chosen(&case.title()));
    let checks = checks::for_kind(file.manifest.kind);
    let (chosen, checks): (Vec<_>, Vec<_>) = (
        chosen.collect(),
        checks.filter(|check| is_chosen(check.name)).collect(),
    );
    if chosen.is_empty() && checks.is_empty() {
        bail!("no case or check has {filter:?} in its name; change --filter");
    }

    let mut stage = Stage::start(&file, &base)?;
    let mut report = Report::new(&file.manifest, !connection.prints_json());
    if let Some(path) = source.filter(|_| cases.is_empty()) {
        report.case("cases", None, Err(no_cases(&path)));
    }
    for case in chosen {
        report.case(&case.name, Some(&case.file), steps::run(&mut stage, case));
    }
    if !checks.is_empty() {
        let samples = Samples::gather(&mut stage, &cases, &base)?;
        for check in checks {
            report.check(check.name, check.run(&mut stage, &samples));
        }
    }
    connection.show(&report.to_json(), |_| report.summary())?;
    ensure!(report.has_passed(), "the plugin did not pass its tests");
    Ok(())
}

fn no_cases(path: &Path) -> Failure {
    let example = r#"{"cases": [{"name": NAME, "request" or "chat": {...}, "expect": {...}}]}"#;
    Failure::new(format!(
        "{} has no .json file of cases; add one with {example}",
        path.display()
    ))
}
