//! Compiles a plugin in a [child] process, which reads a line of JSON and then the plugin.

use std::io::{self, BufRead, Read};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::setpriority_process;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::file::as_component;
use super::interrupts::add_interrupts;
use crate::child::{self, Ending};
use crate::sandbox::engine_config;
use crate::{Account, Guard, Limits, LoadError, PluginFile};

/// The argument with which the program must call [`run_compiler`].
pub const COMPILER_COMMAND: &str = "compile-plugin";

const LOWEST_PRIORITY: i32 = 19;

/// A busy server leaves the child little of the cores, so it may last this many times its limit.
const WALL_TIME_FACTOR: u32 = 10;

/// Machine code may be this many times the limit on a plugin's file.
const CODE_SIZE_FACTOR: usize = 4;

/// A tenant pays for one part in this many, since the child takes only what others leave.
const DISCOUNT: u32 = 10;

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
            Ok(Ok(ending)) => self.interpret(ending),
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

    async fn run(&self, source: &[u8]) -> io::Result<Ending> {
        let job = serde_json::to_string(&self.job)?;
        child::run(COMPILER_COMMAND, &job, source, self.max_code_bytes).await
    }

    /// How long the child computed, if it lived to say, and what came of it.
    fn interpret(&self, ending: Ending) -> (Option<Duration>, Outcome) {
        let cause = match ending {
            Ending::Answered(cpu, code) => return (Some(cpu), code.map_err(|cause| (None, cause))),
            Ending::WroteTooMuch => {
                format!("its machine code is over {} bytes", self.max_code_bytes)
            }
            Ending::OutOfTime => format!(
                "it passed the time limit of {}s; make it smaller, or raise --compile-time",
                self.job.cpu_seconds
            ),
            Ending::Crashed(status) => format!(
                "the compiler passed its memory limit of {} bytes, or crashed ({status}); make \
                 the plugin smaller, or raise --compile-memory",
                self.job.memory_bytes
            ),
        };
        (None, Err((Some(Guard::Compile), cause)))
    }
}

/// The code, or the guard that stepped in and the cause.
type Outcome = Result<Vec<u8>, (Option<Guard>, String)>;

/// The child's whole work. Call it before any thread is started, so that all have its priority.
pub fn run_compiler() -> ExitCode {
    child::answer(compile_from_stdin().map_err(|error| format!("{error:#}")))
}

fn compile_from_stdin() -> wasmtime::Result<Vec<u8>> {
    let mut stdin = io::stdin().lock();
    let mut line = String::new();
    stdin.read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    setpriority_process(None, LOWEST_PRIORITY)?;
    child::limit_self(job.cpu_seconds, job.memory_bytes)?;

    let mut source = Vec::new();
    stdin.read_to_end(&mut source)?;
    let component = as_component(&source).map_err(|fault| wasmtime::format_err!("it {fault}"))?;
    source = add_interrupts(&component)?;
    wasmtime::Engine::new(&engine_config(job.memory_reservation))?.precompile_component(&source)
}
