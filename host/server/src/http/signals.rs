//! The signals that ask the server to stop.

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT and SIGTERM. Until this is made, they end the process at once.
pub struct StopSignals([Signal; 2]);

/// How a signal asks the server to stop.
#[derive(PartialEq)]
pub enum Stop {
    /// SIGINT, from a person who is waiting.
    Now,
    /// SIGTERM, from a supervisor whose load balancer may not know yet.
    Drain,
}

impl StopSignals {
    /// Starts listening.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    /// Waits for either signal.
    pub async fn next(&mut self) -> Stop {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Stop::Now,
            _ = terminate.recv() => Stop::Drain,
        }
    }
}
