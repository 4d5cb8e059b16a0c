//! Scheduler, paged KV cache, prefix cache and sampling stages.
