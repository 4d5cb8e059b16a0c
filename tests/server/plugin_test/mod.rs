//! `sconce plugin test`, on files that are built already.

mod cases;
mod checks;
mod frozen;
mod ours;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder with `plugin.wasm` in it, and `tmp` for the command's temporary files.
struct Bench(TempDir);

struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Bench {
    fn new(plugin: impl AsRef<[u8]>) -> Self {
        let bench = Self(TempDir::new().unwrap());
        fs::create_dir(bench.0.path().join("tmp")).unwrap();
        bench.write("plugin.wasm", plugin);
        bench
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sconce-cache");
        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        command
            .current_dir(&self.0)
            .env("SCONCE_CACHE_DIR", cache)
            .env("TMPDIR", self.0.path().join("tmp"))
            .args(["plugin", "test", "plugin.wasm"])
            .args(args);
        command
    }

    fn run(&self, args: &[&str]) -> Run {
        let output = self.command(args).output().unwrap();
        assert!(self.is_tidy());
        Run {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Runs these cases, and no checks.
    fn cases(&self, file: &Value, args: &[&str]) -> Run {
        self.write("own.json", file.to_string());
        self.run(&[&["--cases", "own.json", "--filter", "own.json"], args].concat())
    }

    fn is_tidy(&self) -> bool {
        let mut left = self.0.path().join("tmp").read_dir().unwrap();
        left.next().is_none()
    }
}

impl Run {
    /// What `--json` printed.
    #[track_caller]
    fn results(&self) -> Vec<Value> {
        let report: Value = self.stdout.parse().expect(&self.stderr);
        report["results"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn assert_passed(&self) {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
    }
}
