//! Work in a child process, for code that can be neither interrupted nor held to a budget.
//!
//! The child is this program, run with a command of its own. It reads its task, and writes the
//! microseconds that it computed, as eight bytes, and then its result or why there is none.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const MAX_THREADS: usize = 8;
const MAX_REASON_CHARS: usize = 2000;

/// How a child ended.
pub(crate) enum Ending {
    /// With how long it computed.
    Answered(Duration, Result<Vec<u8>, String>),
    WroteTooMuch,
    OutOfTime,
    /// Mostly for want of memory or stack.
    Crashed(ExitStatus),
}

/// Gives a child a line and then `rest`, and takes up to `most` bytes. Dropping the future kills it.
pub(crate) async fn run(command: &str, line: &str, rest: &[u8], most: usize) -> io::Result<Ending> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Of the environment, which may hold secrets, it gets only what it needs to start.
    let library_paths =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().ends_with("_LIBRARY_PATH"));
    let mut child = Command::new(this_program()?)
        .arg(command)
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
    // If the child stops reading, its status says why.
    for part in [line.as_bytes(), b"\n", rest] {
        let _ = stdin.write_all(part).await;
    }
    drop(stdin);
    let mut output = Vec::new();
    let one_more = (most as u64).saturating_add(1);
    stdout.take(one_more).read_to_end(&mut output).await?;
    let status = child.wait().await?;

    if output.len() > most {
        return Ok(Ending::WroteTooMuch);
    }
    if status.signal() == Some(Signal::XCPU.as_raw()) {
        return Ok(Ending::OutOfTime);
    }
    let (Some(micros), Some(code @ (0 | 1))) = (output.first_chunk(), status.code()) else {
        return Ok(Ending::Crashed(status));
    };
    let cpu = Duration::from_micros(u64::from_le_bytes(*micros));
    output.drain(..size_of::<u64>());
    let result = match code {
        0 => Ok(output),
        _ => Err(String::from_utf8_lossy(&output).into_owned()),
    };
    Ok(Ending::Answered(cpu, result))
}

/// On Linux this is still the running program after an upgrade has replaced its file.
fn this_program() -> io::Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() {
        return Ok(running);
    }
    std::env::current_exe()
}

/// For the child: binds itself before it begins.
pub(crate) fn limit_self(cpu_seconds: u64, memory_bytes: u64) -> rustix::io::Result<()> {
    for (resource, limit) in [
        (Resource::Core, 0),
        (Resource::Cpu, cpu_seconds),
        (Resource::Data, memory_bytes),
    ] {
        let Rlimit { current, maximum } = getrlimit(resource);
        let current = Some(current.map_or(limit, |current| current.min(limit)));
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}

/// For the child: its last act.
pub(crate) fn answer(result: Result<Vec<u8>, String>) -> ExitCode {
    let (status, output) = match result {
        Ok(output) => (ExitCode::SUCCESS, output),
        Err(reason) => {
            let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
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
