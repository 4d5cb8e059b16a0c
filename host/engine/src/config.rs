//! The engine's settings, and how they size the KV cache.

use std::time::Duration;

use sconce_models::PAGE_TOKENS;

use crate::Error;

/// Page numbers, and the bookkeeping for them, stay small below this.
const MAX_PAGES: usize = 1 << 24;

/// How one engine shares out its memory and time.
#[derive(Debug, Clone)]
pub struct EngineConfig {
    /// The memory for keys and values. By default a quarter of what is free, and up to three
    /// quarters if one full context needs it.
    pub kv_bytes: Option<usize>,
    /// The memory that is left for this engine under a budget, which `kv_bytes` must fit. Without
    /// one, [`free_memory`] sets the default.
    pub free_bytes: Option<usize>,
    /// The most tokens in a sequence. By default the model's own, or as many as the memory holds.
    pub context_length: Option<usize>,
    /// The most sequences in a batch. Default 64.
    pub max_running: usize,
    /// The most requests that one owner has waiting beyond those; more are refused. Default 256.
    pub max_queued: usize,
    /// The most prompt tokens in a step. A step that streams also wait for takes a quarter as many.
    /// Default 384.
    pub batch_tokens: usize,
    /// Whether an owner's requests share the pages of a common prefix. Default true.
    pub prefix_cache: bool,
    /// Whether to guess the next tokens from earlier ones in the sequence. Default true.
    pub prompt_lookup: bool,
    /// A step that takes longer makes the engine report that it is not ready. Default 2 minutes.
    pub stall_timeout: Duration,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            kv_bytes: None,
            free_bytes: None,
            context_length: None,
            max_running: 64,
            max_queued: 256,
            batch_tokens: 384,
            prefix_cache: true,
            prompt_lookup: true,
            stall_timeout: Duration::from_secs(120),
        }
    }
}

/// Any one sequence fits the pages, so the oldest can always go on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Capacity {
    pub pages: usize,
    pub context_length: usize,
}

impl EngineConfig {
    pub(crate) fn capacity(
        &self,
        model_context: usize,
        page_bytes: usize,
    ) -> Result<Capacity, Error> {
        if self.max_running == 0 || self.batch_tokens == 0 {
            return Err(Error::Config(
                "a batch needs room for at least one sequence and one token".into(),
            ));
        }
        let context = self.context_length.unwrap_or(model_context);
        if !(1..=model_context).contains(&context) {
            return Err(Error::Config(format!(
                "expected a context length from 1 to the model's {model_context}, found {context}"
            )));
        }
        let context_pages = context.div_ceil(PAGE_TOKENS);
        let context_bytes = context_pages.saturating_mul(page_bytes);
        if let Some((asked, free)) = self.kv_bytes.zip(self.free_bytes)
            && asked > free
        {
            return Err(Error::Config(format!(
                "{} MiB of KV memory were asked for, and {} MiB of the memory budget are left: \
                 ask for less, or raise the budget",
                asked.div_ceil(1 << 20),
                free >> 20
            )));
        }
        let budget = self.kv_bytes.unwrap_or_else(|| {
            let free_bytes = self.free_bytes.unwrap_or_else(free_memory);
            let useful = context_bytes.saturating_mul(self.max_running.max(4));
            context_bytes
                .clamp(free_bytes / 4, free_bytes / 4 * 3)
                .min(useful)
        });
        let pages = budget
            .checked_div(page_bytes)
            .unwrap_or(context_pages.saturating_mul(self.max_running));
        let pages = pages.min(MAX_PAGES);
        let context_length = context.min(pages * PAGE_TOKENS);
        if pages == 0 || (context_length < context && self.context_length.is_some()) {
            return Err(Error::Config(format!(
                "a context of {context} tokens needs {} MiB of KV memory, and there are {} MiB: \
                 give it more memory or a shorter context",
                context_bytes.div_ceil(1 << 20),
                budget >> 20
            )));
        }
        if context_length < context {
            tracing::warn!(
                context_length,
                model_context,
                "the KV memory holds less than the model's full context"
            );
        }
        Ok(Capacity {
            pages,
            context_length,
        })
    }
}

/// The memory that this process could still take, within its cgroup's limit.
pub fn free_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let pid = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), false);
    let own_group = system
        .process(pid)
        .and_then(sysinfo::Process::cgroup_limits);
    // A group's own figure for free memory counts cached files as used, the model's among them.
    let groups = own_group.into_iter().chain(system.cgroup_limits());
    let room = groups.map(|limits| limits.total_memory.saturating_sub(limits.rss));
    usize::try_from(room.fold(system.available_memory(), u64::min)).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_budget_follows_free_memory() {
        // The context is 100 pages of 10 bytes.
        let capacity = |free| {
            let config = EngineConfig {
                free_bytes: Some(free),
                ..Default::default()
            };
            config.capacity(3200, 10).unwrap()
        };
        for (free, pages, context_length) in [
            (1 << 30, 6400, 3200),
            (8000, 200, 3200),
            (2000, 100, 3200),
            (400, 30, 960),
        ] {
            assert_eq!(
                capacity(free),
                Capacity {
                    pages,
                    context_length
                }
            );
        }
    }

    #[test]
    fn a_context_that_was_asked_for_is_not_cut_short() {
        let config = EngineConfig {
            kv_bytes: Some(3 << 20),
            context_length: Some(128),
            ..Default::default()
        };
        let message = config.capacity(4096, 1 << 20).unwrap_err().to_string();
        assert!(
            message.contains("needs 4 MiB") && message.contains("there are 3 MiB"),
            "{message}"
        );
        assert!(config.capacity(100, 1).is_err());

        let over_budget = EngineConfig {
            free_bytes: Some(2 << 20),
            ..config
        };
        let message = over_budget.capacity(4096, 1).unwrap_err().to_string();
        assert!(message.contains("2 MiB of the memory budget"), "{message}");
    }
}
