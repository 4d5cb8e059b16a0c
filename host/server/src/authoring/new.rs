//! `sconce plugin new`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use sconce_sandbox::Manifest;
use serde_json::json;

use super::kit::{self, Files};
use super::language::{self, Language};
use super::project::Project;
use super::{limits, say};
use crate::cli::Connection;
use crate::live::built_ins;

/// The plugin's name in the scaffolds.
const PLACEHOLDER: &str = "my-plugin";

/// The arguments of `sconce plugin new`.
#[derive(clap::Args)]
pub struct NewArgs {
    /// The plugin's name, of a-z, 0-9 and -. It is also the new folder, and may end a path
    name: PathBuf,

    /// What it does: serve HTTP routes, write prompts, choose tokens or reshape replies
    #[arg(long, value_parser = ["api", "template", "sampler", "formatter"])]
    kind: String,

    /// With `other`, you build a component from the WIT with a toolchain of your own
    #[arg(long, default_value = "rust", value_parser = language::parser())]
    lang: &'static Language,
}

/// Runs the command.
pub fn run(args: &NewArgs, connection: &Connection) -> Result<()> {
    let (folder, shown) = (std::path::absolute(&args.name)?, args.name.display());
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    Manifest::check_name(&name).map_err(|fault| anyhow!("a plugin's {fault}"))?;
    let files = scaffold(args.lang, &args.kind, &name);
    // A repository that was just made for it is as good as empty.
    let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    ensure!(
        entries.all(|entry| entry.file_name() == ".git"),
        "{shown} is there already, and is not empty; choose another name"
    );
    kit::write(&folder, &files).with_context(|| format!("cannot write to {shown}"))?;
    let project = Project {
        language: args.lang,
        ..Project::open(&folder)?
    };
    kit::refresh(&project)?;
    (args.lang.finish)(&project)?;

    if built_ins(&limits())?.contains_key(&*name) {
        say(format!(
            "`{name}` is also a built-in plugin, and on a server this one will replace it."
        ));
    }
    let (kind, language) = (&args.kind, args.lang.name);
    let made = json!({ "name": name, "kind": kind, "language": language, "path": project.dir.to_string_lossy() });
    connection.show(&made, |_| {
        format!(
            "Made the {kind} plugin `{name}` in {shown}, which has a README. In that folder:\n  \
             sconce plugin test    build it, and run its tests\n  \
             sconce plugin dev     serve it, and swap it on every save\n  \
             sconce plugin build   write {name}.wasm, for `sconce plugin add`"
        )
    })
}

/// From the general to the particular, each layer replacing files of those before it.
fn scaffold(language: &Language, kind: &str, name: &str) -> Files {
    let mut files = Files::new();
    for language in ["any", language.name] {
        for kind in ["all", kind] {
            files.extend(kit::folder(
                &format!("plugins/scaffold/{language}/{kind}"),
                "",
            ));
        }
    }
    for bytes in files.values_mut() {
        let text = String::from_utf8_lossy(bytes).replace(PLACEHOLDER, name);
        *bytes = text.into_bytes().into();
    }
    files
}
