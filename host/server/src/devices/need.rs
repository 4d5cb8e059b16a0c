//! How much of a GPU's memory a model needs, and how much its KV cache gets.

use std::fmt;

use sconce_engine::EngineConfig;
use sconce_models::{Footprint, PAGE_TOKENS};

use super::size;

/// For the libraries' own buffers, captured graphs, and the gaps between allocations.
const FIXED_WORKSPACE: usize = 512 << 20;

/// Rows of logits beyond one for each sequence: for sampling, guesses and scored prompts.
const SCORED_ROWS: usize = 448;

/// A GPU must have room for a context of this length, unless another was asked for.
const LEAST_CONTEXT: usize = 4096;

/// What a model and its draft need on one GPU, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Need {
    pub(super) weights: usize,
    /// What a step holds in passing.
    pub(super) workspace: usize,
    least_kv: usize,
    /// The KV cache of one full context.
    context_kv: usize,
    /// The most KV cache that a full batch and the prefix cache have use for.
    useful_kv: usize,
}

impl Need {
    /// What an engine with these settings needs.
    pub fn new(model: Footprint, draft: Option<Footprint>, config: &EngineConfig) -> Self {
        let both = |part: fn(Footprint) -> usize| part(model) + draft.map_or(0, part);
        let page_bytes = both(|each| each.page_bytes);
        let kv_of = |tokens: usize| tokens.div_ceil(PAGE_TOKENS).saturating_mul(page_bytes);
        // The engine refuses a context past the model's own, with a better message than "no room".
        let asked = config.context_length;
        let context = asked.unwrap_or(usize::MAX).min(model.context_length);
        let least_context = context.min(asked.unwrap_or(LEAST_CONTEXT));
        let activations = config.batch_tokens * both(|each| each.token_bytes);
        let logits = (config.max_running + SCORED_ROWS) * both(|each| each.logits_bytes);
        Self {
            weights: both(|each| each.weight_bytes),
            workspace: FIXED_WORKSPACE + activations + logits,
            least_kv: config.kv_bytes.unwrap_or(kv_of(least_context)),
            context_kv: kv_of(context),
            useful_kv: kv_of(context).saturating_mul(config.max_running.max(4)),
        }
    }

    /// The least free memory in which it runs.
    pub(super) fn least(&self) -> usize {
        (self.weights.saturating_add(self.workspace)).saturating_add(self.least_kv)
    }

    /// The KV cache's part of what is `free` beside the weights: half, which leaves room for
    /// another model, or up to all if one full context needs it.
    pub(super) fn kv_bytes(&self, free: usize) -> usize {
        let left = free.saturating_sub(self.workspace);
        self.context_kv.clamp(left / 2, left).min(self.useful_kv)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [all, weights, kv, workspace] =
            [self.least(), self.weights, self.least_kv, self.workspace].map(size);
        write!(
            f,
            "{all} ({weights} of weights, {kv} of KV cache and {workspace} to work in)"
        )
    }
}
