//! `sconce doctor`: what this build finds on this machine.

use std::fmt;
use std::io::Write;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use sconce_kernels::{Backend, DeviceChoice, Level};
use serde::Serialize;

use crate::devices::{Gpus, Installed, first_line};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Report on these kernels instead of the CPU's best, as `serve` would use them
    #[arg(long, env = "SCONCE_CPU_LEVEL", value_name = "LEVEL")]
    cpu_level: Option<Level>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    cpu: CpuReport,
    gpus: Vec<GpuReport>,
    /// Why `gpus` is empty.
    no_gpu: Option<String>,
}

#[derive(Serialize)]
struct CpuReport {
    level: String,
    levels: Vec<String>,
    threads: usize,
    free_bytes: usize,
}

#[derive(Default, Serialize)]
struct GpuReport {
    device: String,
    name: Option<String>,
    total_bytes: Option<usize>,
    free_bytes: Option<usize>,
    /// Why no model can use it.
    problem: Option<String>,
    checks: Vec<CheckReport>,
}

#[derive(Serialize)]
struct CheckReport {
    name: &'static str,
    problem: Option<String>,
}

/// Prints the report. It fails if a GPU is there and falls short, but not for the lack of one.
pub fn run(args: &DoctorArgs) -> Result<()> {
    let cpu = Backend::new(DeviceChoice::Cpu, args.cpu_level, None).map_err(first_line)?;
    let gpus = Installed.list();
    let report = Report {
        version: env!("CARGO_PKG_VERSION"),
        cpu: CpuReport {
            level: cpu.level().to_string(),
            levels: Level::available().iter().map(Level::to_string).collect(),
            threads: cpu.threads(),
            free_bytes: sconce_engine::free_memory(),
        },
        gpus: gpus.iter().flatten().copied().map(examine).collect(),
        no_gpu: gpus.err().map(|none| none.to_string()),
    };
    match args.json {
        true => writeln!(std::io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => write!(std::io::stdout(), "{report}")?,
    }
    ensure!(
        report.gpus.iter().all(GpuReport::is_sound),
        "a GPU cannot be used, or failed a check and would run on a slower path"
    );
    Ok(())
}

fn examine(gpu: DeviceChoice) -> GpuReport {
    let mut report = GpuReport {
        device: gpu.to_string(),
        ..GpuReport::default()
    };
    // What keeps a GPU from being described keeps it from being opened too.
    if let Ok(facts) = gpu.describe() {
        report.name = Some(facts.name);
        report.total_bytes = Some(facts.total_bytes);
        report.free_bytes = Some(facts.free_bytes);
    }
    match Installed.open(gpu) {
        Ok(backend) => report.checks = checks(&backend),
        Err(error) => report.problem = Some(error.to_string()),
    }
    report
}

fn checks(backend: &Backend) -> Vec<CheckReport> {
    let sampling = sconce_engine::check_sampling(backend);
    let checks = backend.checks().iter().cloned().chain(sampling);
    let report = |check: sconce_kernels::Check| CheckReport {
        name: check.name,
        problem: check.problem,
    };
    checks.map(report).collect()
}

impl GpuReport {
    fn is_sound(&self) -> bool {
        self.problem.is_none() && self.checks.iter().all(|check| check.problem.is_none())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = &self.cpu;
        let (levels, free) = (cpu.levels.join(", "), ByteSize(cpu.free_bytes as u64));
        writeln!(f, "sconce {}", self.version)?;
        writeln!(
            f,
            "cpu: {} (of {levels}), {} threads, {free} free",
            cpu.level, cpu.threads
        )?;
        match &self.no_gpu {
            Some(reason) => writeln!(f, "no GPU: {reason}"),
            None => self.gpus.iter().try_for_each(|gpu| gpu.fmt(f)),
        }
    }
}

impl fmt::Display for GpuReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("unknown");
        write!(f, "{}: {name}", self.device)?;
        if let Some((free, total)) = self.free_bytes.zip(self.total_bytes) {
            let [free, total] = [free, total].map(|bytes| ByteSize(bytes as u64));
            write!(f, ", {free} of {total} free")?;
        }
        writeln!(f)?;
        match &self.problem {
            Some(problem) => writeln!(f, "  cannot be used: {problem}")?,
            None if self.checks.is_empty() => writeln!(f, "  runs the portable path")?,
            None => {}
        }
        for CheckReport { name, problem } in &self.checks {
            match problem {
                Some(problem) => writeln!(f, "  {name:<20}FAILED: {problem}")?,
                None => writeln!(f, "  {name:<20}ok")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_check_is_shown_and_counts_against_its_gpu() {
        let check = |name, problem: Option<&str>| CheckReport {
            name,
            problem: problem.map(str::to_owned),
        };
        let mut gpu = GpuReport {
            device: "cuda:1".to_owned(),
            name: Some("Card".to_owned()),
            total_bytes: Some(8 << 30),
            free_bytes: Some(7 << 30),
            problem: None,
            checks: vec![check("norm", None)],
        };
        assert!(gpu.is_sound());
        gpu.checks.push(check("graph replay", Some("it differs")));
        assert!(!gpu.is_sound());
        let lines = [
            "cuda:1: Card, 7.0 GiB of 8.0 GiB free\n",
            "  norm                ok\n",
            "  graph replay        FAILED: it differs\n",
        ];
        assert_eq!(gpu.to_string(), lines.concat());
    }

    #[test]
    fn a_gpu_that_cannot_be_opened_is_reported() {
        let gpu = examine(DeviceChoice::Cuda(999));
        assert!(!gpu.is_sound());
        let text = gpu.to_string();
        assert!(text.starts_with("cuda:999: unknown\n  cannot be used: "));
    }
}
