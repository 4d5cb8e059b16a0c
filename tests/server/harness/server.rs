//! A `sconce serve` process of one test's own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Once;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{TEMPLATE, merged, plugin, repository, wait_for, wait_within};

/// A start may include a download.
const START_PATIENCE: Duration = Duration::from_secs(900);

/// A server that has not been started yet.
pub struct Setup {
    folder: TempDir,
    command: Command,
}

impl Setup {
    /// Serves a model by its name or path.
    pub fn model(spec: impl AsRef<OsStr>) -> Self {
        let folder = TempDir::new().unwrap();
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sconce-cache");
        let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
        command
            .current_dir(&folder)
            .env("SCONCE_CACHE_DIR", cache)
            .env("RUST_BACKTRACE", "1")
            .env("SCONCE_DATA_DIR", folder.path().join("data"))
            .env_remove("SCONCE_ADMIN_TOKEN")
            .env_remove("SCONCE_LOG")
            .arg("serve")
            .arg(spec);
        Self { folder, command }
    }

    /// Serves a scripted model named `script`, which has [`TEMPLATE`] unless `script` says not.
    pub fn script(script: Value) -> Self {
        let setup = Self::model("script:script.json").args(&["--threads", "1"]);
        let script = merged(json!({ "chat_template": TEMPLATE }), script);
        setup.file("script.json", script.to_string())
    }

    /// Serves a scripted model with these replies.
    pub fn replies(replies: Value) -> Self {
        Self::script(json!({ "replies": replies }))
    }

    /// Serves a model that says "Hello there, world".
    pub fn hello() -> Self {
        Self::replies(json!([{ "text": "Hello there, world" }]))
    }

    /// Serves a model that answers "forever" with more tokens than a test waits for, and anything
    /// else as [`Setup::hello`] does.
    pub fn endless() -> Self {
        Self::script(json!({
            "step_ms": 5,
            "context_length": 400_000,
            "replies": [
                { "when": "forever", "tokens": ["la"], "repeat": true },
                { "text": "Hello there, world" },
            ],
        }))
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    /// Leaves out every built-in plugin but these.
    pub fn only_built_ins(mut self, kept: &[&str]) -> Self {
        for kind in ["api", "formatter", "sampler", "template"] {
            for folder in repository("plugins").join(kind).read_dir().unwrap() {
                let name = folder.unwrap().file_name();
                if !kept.iter().any(|kept| name == *kept) {
                    self.command.arg("--disable-plugin").arg(name);
                }
            }
        }
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Puts a file in the server's working folder.
    pub fn file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    /// Puts a file in the server's plugins folder.
    pub fn plugin_file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.default_flag("--plugins", "plugins")
            .file(&format!("plugins/{name}"), bytes)
    }

    /// Adds a plugin by the name of its package.
    pub fn plugin(self, package: &str) -> Self {
        self.plugin_file(&format!("{package}.wasm"), plugin(package))
    }

    /// Starts the server and waits until it listens.
    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_for_address();
        server
    }

    /// Expects the start to fail with one message and no backtrace, and returns the message.
    #[track_caller]
    pub fn refusal(self) -> String {
        let mut server = self.spawn();
        let status = wait_for("the start to fail", || {
            assert_eq!(server.stdout(), "", "the server started");
            server.child.try_wait().unwrap()
        });
        assert_eq!(status.code(), Some(1));
        let stderr = server.stderr();
        let lines: Vec<_> = stderr
            .lines()
            .filter(|line| !line.starts_with('{'))
            .collect();
        assert!(
            matches!(lines[..], [line] if line.starts_with("error: ")),
            "{stderr}"
        );
        lines[0].to_owned()
    }

    fn default_flag(self, flag: &str, value: &str) -> Self {
        let given = self.command.get_args().any(|arg| arg == flag);
        if given {
            self
        } else {
            self.args(&[flag, value])
        }
    }

    fn spawn(self) -> Server {
        // Otherwise the first tests would all compile the built-in plugins side by side.
        static WARM_CACHE: Once = Once::new();
        WARM_CACHE.call_once(|| {
            let mut first = Self::hello().spawn_now();
            wait_for("a first start", || {
                (!first.stdout().is_empty() || first.child.try_wait().unwrap().is_some())
                    .then_some(())
            });
        });
        self.spawn_now()
    }

    fn spawn_now(self) -> Server {
        let Self {
            folder,
            mut command,
        } = self
            .default_flag("--port", "0")
            .default_flag("--log-format", "json");
        Server {
            address: String::new(),
            child: launch(&mut command, folder.path()),
            command,
            folder,
        }
    }
}

fn launch(command: &mut Command, folder: &Path) -> Child {
    let output = |name| File::create(folder.join(name)).unwrap();
    command
        .stdin(Stdio::null())
        .stdout(output("stdout"))
        .stderr(output("stderr"));
    command.spawn().unwrap()
}

/// A running server. Dropping it kills it, and fails the test if it has panicked.
pub struct Server {
    /// Such as `127.0.0.1:4321`.
    pub address: String,
    child: Child,
    command: Command,
    folder: TempDir,
}

impl Server {
    fn wait_for_address(&mut self) {
        self.address = wait_within(START_PATIENCE, "the server to listen", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server ended");
            let stdout = self.stdout();
            let (first_line, _) = stdout.split_once('\n')?;
            let address = first_line.strip_prefix("Listening on http://");
            Some(address.unwrap().to_owned())
        });
    }

    /// Kills the server if it still runs, and starts it again on the same folders. The port and
    /// the logs are new.
    pub fn restart(&mut self) {
        self.kill();
        self.child = launch(&mut self.command, self.folder.path());
        self.wait_for_address();
    }

    /// As [`Server::restart`], after a shell's command such as `ulimit -n 64`.
    pub fn restart_under(&mut self, limits: &str) {
        self.kill();
        let mut shell = Command::new("sh");
        shell
            .current_dir(&self.folder)
            .args(["-c", &format!(r#"{limits} && exec "$0" "$@""#)])
            .arg(self.command.get_program())
            .args(self.command.get_args());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        self.child = launch(&mut shell, self.folder.path());
        self.wait_for_address();
    }

    fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        assert!(!self.stderr().contains("panicked"), "{}", self.stderr());
    }

    /// A path in the server's working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.path("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("stderr")).unwrap()).into_owned()
    }

    /// The whole log lines so far that have this message.
    pub fn logs(&self, message: &str) -> Vec<Value> {
        let stderr = self.stderr();
        let lines = stderr
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        let lines = lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
        lines.filter(|line| line["message"] == message).collect()
    }

    /// Waits for the log line of a request whose `key` has this value.
    pub fn logged_request(&self, key: &str, value: &str) -> Value {
        let find = || {
            self.logs("request")
                .into_iter()
                .find(|line| line[key] == value)
        };
        wait_for("a request to be logged", find)
    }

    /// One of the default model's figures in `/ready`.
    pub fn stat(&self, name: &str) -> u64 {
        self.get("/ready").json()["models"][0]["stats"][name]
            .as_u64()
            .unwrap()
    }

    /// Waits until the engine has this many sequences running, and this many queued.
    #[track_caller]
    pub fn wait_for_load(&self, running: u64, queued: u64) {
        wait_for(&format!("{running} running and {queued} queued"), || {
            (self.stat("running") == running && self.stat("queued") == queued).then_some(())
        });
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the server to end", || self.child.try_wait().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        let stderr = self.stderr();
        if std::thread::panicking() {
            eprintln!("the server's stderr:\n{stderr}");
        } else {
            assert!(!stderr.contains("panicked"), "{stderr}");
        }
    }
}
