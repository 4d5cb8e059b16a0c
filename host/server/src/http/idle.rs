//! How long a connection may wait for its next request, which follows the mount of its last one.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::rt::{Sleep, Timer};
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;

/// One connection's clock. hyper's limit on the wait for headers is fixed, so that is set to zero
/// and this adds the time that holds now. hyper times nothing else in HTTP/1.
#[derive(Clone)]
pub struct IdleClock(Arc<Mutex<Duration>>);

impl IdleClock {
    /// With the time for a first request.
    pub fn new(time: Duration) -> Self {
        Self(Arc::new(Mutex::new(time)))
    }

    /// For the waits that begin from now on.
    pub fn set(&self, time: Duration) {
        *self.0.lock() = time;
    }
}

impl Timer for IdleClock {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        TokioTimer::new().sleep_until(deadline + *self.0.lock())
    }
}
