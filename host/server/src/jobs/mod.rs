//! Durable jobs: the sandbox's queues on the store, and the task that runs them.

mod attempt;
mod patrol;
mod queues;
mod runner;

use bytesize::ByteSize;

pub use queues::Queues;
pub use runner::Runner;

use crate::model_args::positive;

/// The flags for the limits on jobs.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Limits")]
pub struct JobArgs {
    /// Jobs that run at once. A tenant with none running may start one beyond it, up to twice it
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = positive())]
    max_jobs: usize,

    /// The jobs that one plugin may have queued or running for one tenant
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = positive())]
    job_queue: usize,

    /// The inputs and results that one plugin may keep for one tenant
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize::gib(1))]
    job_storage: ByteSize,

    /// How often a job is started before it is given up, if it or the server crashes each time
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    job_attempts: u32,
}
