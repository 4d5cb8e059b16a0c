//! Compiles in a child process, since a compiler can be neither interrupted nor held to a budget.
//!
//! The child is this program, run with [`COMPILER_COMMAND`]. It reads a line of JSON and then the
//! plugin. It writes the microseconds that it computed, as eight bytes, and then the code, or the
//! reason why there is none.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setpriority_process, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;
use wasmparser::Parser;

use super::interrupts::add_interrupts;
use crate::sandbox::engine_config;
use crate::{Account, Guard, Limits, LoadError, PluginFile};

/// The argument with which the program must call [`run_compiler`].
pub const COMPILER_COMMAND: &str = "compile-plugin";

const LOWEST_PRIORITY: i32 = 19;
const MAX_THREADS: usize = 8;

/// A busy server leaves the child little of the cores, so it may last this many times its limit.
const WALL_TIME_FACTOR: u32 = 10;

/// Machine code may be this many times the limit on a plugin's file.
const CODE_SIZE_FACTOR: usize = 4;

/// A tenant pays for one part in this many, since the child takes only what others leave.
const DISCOUNT: u32 = 10;

const MAX_REASON_CHARS: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Job {
    cpu_seconds: u64,
    memory_bytes: u64,
    /// As in [`engine_config`].
    memory_reservation: Option<u64>,
}

/// Runs a bounded number of children.
pub(crate) struct Compilers {
    job: Job,
    max_code_bytes: usize,
    places: Semaphore,
    /// One fewer than `places`, so that tenants cannot keep the operator waiting.
    tenants_places: Semaphore,
}

impl Compilers {
    pub(crate) fn new(limits: &Limits, memory_reservation: Option<u64>) -> Self {
        Self {
            job: Job {
                cpu_seconds: limits.compile_time.as_secs_f64().ceil() as u64,
                memory_bytes: limits.compile_memory_bytes as u64,
                memory_reservation,
            },
            max_code_bytes: limits.module_bytes.saturating_mul(CODE_SIZE_FACTOR),
            places: Semaphore::new(limits.compilers),
            tenants_places: Semaphore::new(limits.compilers.saturating_sub(1).max(1)),
        }
    }

    /// Waits for a place, and returns the file's code. Dropping the future kills the child.
    pub(super) async fn compile(
        &self,
        file: &PluginFile,
        uploader: Option<&Arc<Account>>,
    ) -> Result<Vec<u8>, LoadError> {
        let mut places = Vec::new();
        if let Some(account) = uploader {
            places.push(account.compiles.acquire().await);
            account.throttle.pay_off().await;
            places.push(self.tenants_places.acquire().await);
        }
        places.push(self.places.acquire().await);
        tracing::debug!(plugin = file.manifest.name, "compiling");

        let cpu_limit = Duration::from_secs(self.job.cpu_seconds);
        let wall_limit = cpu_limit * WALL_TIME_FACTOR;
        let (cpu, outcome) = match tokio::time::timeout(wall_limit, self.run(file.bytes())).await {
            Ok(Ok((status, output))) => self.interpret(status, output),
            Ok(Err(error)) => (
                Some(Duration::ZERO),
                Err((None, format!("the compiler did not run: {error}"))),
            ),
            Err(_) => {
                let cause = format!(
                    "it passed the time limit of {wall_limit:?} on a busy server; try again \
                     later, or raise --compile-time"
                );
                (None, Err((Some(Guard::Compile), cause)))
            }
        };
        if let Some(account) = uploader {
            account.throttle.charge(cpu.unwrap_or(cpu_limit) / DISCOUNT);
        }
        outcome.map_err(|(guard, cause)| {
            LoadError::new(format!("cannot compile {}: {cause}", file.origin())).stopped_by(guard)
        })
    }

    async fn run(&self, source: &[u8]) -> io::Result<(ExitStatus, Vec<u8>)> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Of the environment, which may hold secrets, it gets only what it needs to start.
        let library_paths = std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().ends_with("_LIBRARY_PATH"));
        let mut child = Command::new(this_program()?)
            .arg(COMPILER_COMMAND)
            .env_clear()
            .envs(library_paths)
            .env("RAYON_NUM_THREADS", cores.min(MAX_THREADS).to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let (mut stdin, stdout) = (child.stdin.take())
            .zip(child.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        let job = serde_json::to_string(&self.job)? + "\n";
        // If the child stops reading, its status says why.
        let _ = stdin.write_all(job.as_bytes()).await;
        let _ = stdin.write_all(source).await;
        drop(stdin);
        let mut output = Vec::new();
        let most = (self.max_code_bytes as u64).saturating_add(1);
        stdout.take(most).read_to_end(&mut output).await?;
        Ok((child.wait().await?, output))
    }

    /// How long the child computed, if it lived to say, and what came of it.
    fn interpret(&self, status: ExitStatus, mut output: Vec<u8>) -> (Option<Duration>, Outcome) {
        let stopped = |cause| (None, Err((Some(Guard::Compile), cause)));
        if output.len() > self.max_code_bytes {
            let limit = self.max_code_bytes;
            return stopped(format!("its machine code is over {limit} bytes"));
        }
        if status.signal() == Some(Signal::XCPU.as_raw()) {
            return stopped(format!(
                "it passed the time limit of {}s; make it smaller, or raise --compile-time",
                self.job.cpu_seconds
            ));
        }
        let (Some(micros), Some(code @ (0 | 1))) = (output.first_chunk(), status.code()) else {
            return stopped(format!(
                "the compiler passed its memory limit of {} bytes, or crashed ({status}); make \
                 the plugin smaller, or raise --compile-memory",
                self.job.memory_bytes
            ));
        };
        let cpu = Duration::from_micros(u64::from_le_bytes(*micros));
        output.drain(..size_of::<u64>());
        match code {
            0 => (Some(cpu), Ok(output)),
            _ => (
                Some(cpu),
                Err((None, String::from_utf8_lossy(&output).into_owned())),
            ),
        }
    }
}

/// The code, or the guard that stepped in and the cause.
type Outcome = Result<Vec<u8>, (Option<Guard>, String)>;

/// On Linux this is still the running program after an upgrade has replaced its file.
fn this_program() -> io::Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() {
        return Ok(running);
    }
    std::env::current_exe()
}

/// The child's whole work. Call it before any thread is started, so that all have its priority.
pub fn run_compiler() -> ExitCode {
    let (status, output) = match compile_from_stdin() {
        Ok(code) => (ExitCode::SUCCESS, code),
        Err(error) => {
            let reason: String = format!("{error:#}")
                .chars()
                .take(MAX_REASON_CHARS)
                .collect();
            (ExitCode::FAILURE, reason.into_bytes())
        }
    };
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let mut stdout = io::stdout().lock();
    let written = stdout
        .write_all(&(cpu.as_micros() as u64).to_le_bytes())
        .and_then(|()| stdout.write_all(&output))
        .and_then(|()| stdout.flush());
    written.map_or(ExitCode::from(2), |()| status)
}

fn compile_from_stdin() -> wasmtime::Result<Vec<u8>> {
    let mut stdin = io::stdin().lock();
    let mut line = String::new();
    stdin.read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    setpriority_process(None, LOWEST_PRIORITY)?;
    lower(Resource::Core, 0)?;
    lower(Resource::Cpu, job.cpu_seconds)?;
    lower(Resource::Data, job.memory_bytes)?;

    let mut source = Vec::new();
    stdin.read_to_end(&mut source)?;
    if !Parser::is_component(&source) {
        source = wit_component::ComponentEncoder::default()
            .module(&source)
            .and_then(|mut encoder| encoder.encode())
            .map_err(|error| wasmtime::format_err!("it does not wrap as a component: {error:#}"))?;
    }
    source = add_interrupts(&source)?;
    wasmtime::Engine::new(&engine_config(job.memory_reservation))?.precompile_component(&source)
}

fn lower(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(resource);
    let current = Some(current.map_or(limit, |current| current.min(limit)));
    setrlimit(resource, Rlimit { current, maximum })
}
