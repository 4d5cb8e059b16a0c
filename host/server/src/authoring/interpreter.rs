//! What the languages that run in an interpreter share. Each has a build script in its kit.

use std::fs;
use std::io::ErrorKind;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use sconce_sandbox::Capability;

use super::project::Project;

/// A program of the author's that a language's tools run on.
pub struct Interpreter {
    /// As it is found on the PATH.
    pub program: &'static str,
    /// What to install, for people.
    pub wanted: &'static str,
    /// Whether a major and a minor version will do.
    pub accepts: fn(u32, u32) -> bool,
}

impl Interpreter {
    /// Fails unless it is there, in a version that will do.
    pub fn command(&self) -> Result<Command> {
        let Self {
            program, wanted, ..
        } = self;
        let printed = match Command::new(program).arg("--version").output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("this project needs {wanted}, and there is no `{program}` on the PATH")
            }
            output => output.with_context(|| format!("cannot run {program}"))?,
        };
        let printed = String::from_utf8_lossy(&printed.stdout);
        ensure!(
            version_in(&printed).is_some_and(|(major, minor)| (self.accepts)(major, minor)),
            "this project needs {wanted}, and `{program} --version` says {:?}",
            printed.trim()
        );
        Ok(Command::new(program))
    }
}

fn version_in(text: &str) -> Option<(u32, u32)> {
    let numbers = text.split(|letter: char| !letter.is_ascii_digit());
    let mut numbers = numbers.filter_map(|digits| digits.parse().ok());
    Some((numbers.next()?, numbers.next()?))
}

/// Runs a kit's build script, which takes the project, the output and the worlds.
pub fn build(script: &mut Command, project: &Project) -> Result<Vec<u8>> {
    let output = project.kit().join("component.wasm");
    script.arg(&project.dir).arg(&output);
    script.arg(project.manifest.kind.to_string());
    if (project.manifest.asked()).any(|asked| *asked == Capability::Jobs) {
        script.arg("job-worker");
    }
    let status = script.stdin(Stdio::null()).stdout(std::io::stderr());
    let status = status.status().context("cannot run the build")?;
    ensure!(
        status.success(),
        "{} did not build; the cause is above",
        project.language.marker
    );
    fs::read(&output).with_context(|| format!("cannot read {}", output.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_the_programs_print_them() {
        assert_eq!(version_in("Python 3.14.0rc1\n"), Some((3, 14)));
        assert_eq!(version_in("v20.19.2\n"), Some((20, 19)));
        assert_eq!(version_in(""), None);
    }
}
