//! Plugins in Python, through componentize-py. `plugins/python/build.py` does the building.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::interpreter::{self, Interpreter};
use super::language::Language;
use super::project::Project;
use super::{kit, tools};

/// `PYTHON_VERSION` in build.py goes with it.
const TOOL_VERSION: &str = "0.25.1";

const PYTHON3: Interpreter = Interpreter {
    program: "python3",
    wanted: "Python 3.9 or later",
    accepts: |major, minor| (major, minor) >= (3, 9),
};

/// The language.
pub const PYTHON: Language = Language {
    name: "python",
    marker: "plugin.py",
    kit: || Ok(kit::folder("plugins/python", "python")),
    finish: |_| Ok(()),
    compile,
};

fn compile(project: &Project) -> Result<Vec<u8>> {
    let mut script = Command::new(environment()?.join("bin/python"));
    script.arg("-I").arg(project.kit().join("python/build.py"));
    interpreter::build(&mut script, project)
}

/// A virtual environment with the tool. It works only with the Python that made it, so each has one.
fn environment() -> Result<PathBuf> {
    let code = "import sys; print(sys.base_prefix, sys.version_info[:2])";
    let python = tools::output(PYTHON3.command()?.args(["-I", "-c", code]))?;
    let digest = kit::digest(&[(String::new(), python.into())].into());
    let name = format!("componentize-py-{TOOL_VERSION}-{digest}");
    tools::install(&name, &format!("componentize-py {TOOL_VERSION}"), install)
}

fn install(folder: &Path) -> Result<()> {
    tools::run(PYTHON3.command()?.args(["-I", "-m", "venv"]).arg(folder))
        .context("python3 cannot make a virtual environment; Debian has that in python3-venv")?;
    let mut pip = Command::new(folder.join("bin/python"));
    pip.args(["-I", "-m", "pip", "install", "--quiet"])
        .args(["--disable-pip-version-check", "--only-binary=:all:"])
        .arg(format!("componentize-py=={TOOL_VERSION}"));
    tools::run(&mut pip)
}
