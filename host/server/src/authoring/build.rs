//! `sconce plugin build`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sconce_sandbox::PluginFile;

use super::other::OTHER;
use super::project::Project;
use super::{inspect, kit, language, limits, say, tools};
use crate::cli::Connection;
use crate::http::HOST_PATHS;

/// The size from which compiling to machine code is slow enough to be announced.
const LARGE_BYTES: usize = 4 << 20;

/// The arguments of `sconce plugin build`.
#[derive(clap::Args)]
pub struct BuildArgs {
    /// The folder with plugin.json
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Compile nothing, and give the manifest to this component from another toolchain
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

/// Runs the command.
pub fn run(args: &BuildArgs, connection: &Connection) -> Result<()> {
    let path = match &args.from {
        None => build(&args.dir)?,
        Some(from) => {
            let (project, origin) = (Project::open(&args.dir)?, from.display().to_string());
            let code = fs::read(from).with_context(|| format!("cannot read {origin}"))?;
            finish(&project, &code, origin)?
        }
    };
    connection.show(&inspect::of_file(&path)?, |_| path.display())
}

/// Builds a project, and returns the path of its `.wasm`. Call it outside any async runtime.
pub fn build(dir: &Path) -> Result<PathBuf> {
    let project = Project::open(dir)?;
    // `dev` and `test` may both be at work here. Not every file system can lock a folder.
    let _lock = File::open(&project.dir).and_then(|folder| folder.lock().map(|()| folder));
    kit::refresh(&project)?;
    if !project.dir.join(project.language.marker).exists() {
        let markers = Vec::from_iter(language::ALL.iter().map(|language| language.marker));
        bail!(
            "{} has no code: expected one of {}. With a toolchain of your own, build the world \
             `{}` of .sconce/wit into {}, or name the result with --from",
            project.dir.display(),
            markers.join(", "),
            project.manifest.kind,
            OTHER.marker
        );
    }
    let code = (project.language.compile)(&project)?;
    finish(&project, &code, "the plugin's code".to_owned())
}

/// The last good file stays until there is a whole new one that a server would take.
fn finish(project: &Project, code: &[u8], origin: String) -> Result<PathBuf> {
    let output = project.output();
    ensure!(
        project.language.name != OTHER.name || !output.ends_with(OTHER.marker),
        "a plugin of this name would overwrite its own {}; give it another",
        OTHER.marker
    );
    let file = PluginFile::assemble(code, &project.manifest_json, origin, &limits())?;
    let is_unchanged = fs::read(&output).is_ok_and(|old| old == file.bytes());
    if file.bytes().len() >= LARGE_BYTES && !is_unchanged {
        say("Compiling it to machine code, which servers on this machine will reuse");
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let cache = tools::cache()?;
    let vetted = runtime.block_on(sconce_sandbox::vet(file.clone(), &cache, HOST_PATHS));
    vetted.context("a server would refuse this plugin")?;
    if !is_unchanged {
        replace(&output, file.bytes())
            .with_context(|| format!("cannot write {}", output.display()))?;
    }
    Ok(output)
}

/// In one step, since a server may be watching the file.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
