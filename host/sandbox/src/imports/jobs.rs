//! The `jobs` interface.

use super::Fallible;
use crate::bindings::jobs::Host;
use crate::capability::jobs::Queue;
use crate::instance::Guest;
use crate::{Error, Job, JobCounts};

impl Host for Guest {
    async fn submit(&mut self, jobs: Vec<(String, Vec<u8>)>, options: String) -> Fallible<()> {
        self.with_queue(|queue| queue.submit(jobs, options)).await
    }

    async fn get(&mut self, id: String) -> Fallible<Option<Job>> {
        self.with_queue(|queue| queue.get(id)).await
    }

    async fn collect(&mut self, id: String) -> Fallible<Option<Job>> {
        self.with_queue(|queue| queue.collect(id)).await
    }

    async fn find(
        &mut self,
        prefix: String,
        after: Option<String>,
        most: u32,
        options: String,
    ) -> Fallible<Vec<Job>> {
        self.with_queue(|queue| queue.find(prefix, after, most as usize, options))
            .await
    }

    async fn count(&mut self, prefix: String) -> Fallible<JobCounts> {
        self.with_queue(|queue| queue.count(prefix)).await
    }

    async fn cancel(&mut self, prefix: String) -> Fallible<()> {
        self.with_queue(|queue| queue.cancel(prefix)).await
    }

    async fn remove(&mut self, prefix: String) -> Fallible<()> {
        self.with_queue(|queue| queue.remove(prefix)).await
    }
}

impl Guest {
    async fn with_queue<T, F>(&mut self, call: impl FnOnce(Queue) -> F) -> Fallible<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let outcome = match Queue::open(self.scope(), self.plugin()) {
            Ok(queue) => call(queue).await,
            Err(error) => Err(error),
        };
        self.hand_over(outcome)
    }
}
