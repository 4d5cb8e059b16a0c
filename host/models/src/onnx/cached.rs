//! A graph with past key-values. Each sequence has its own, and its pages only count the memory.

use std::collections::HashMap;

use super::failed_rows;
use super::graph::{Graph, SPARE_FRACTION, State};
use crate::error::Problem;
use crate::{Chunk, Error, Model, PAGE_TOKENS};

/// A prompt is computed in blocks of this many tokens, however the engine cuts it. An int8 graph
/// scales its activations over a whole run, so other cuts would give other logits.
pub(super) const BLOCK_TOKENS: usize = 128;

pub(super) struct Cached {
    graph: Graph,
    context_length: usize,
    /// By each sequence's first page. `None` once the graph has failed on it.
    states: HashMap<u32, Option<Kept>>,
}

#[derive(Default)]
struct Kept {
    state: State,
    /// The logits of its last token, since that cannot be taken out of the past to compute it again.
    last_row: Vec<f32>,
}

impl Cached {
    pub fn new(graph: Graph, context_length: usize) -> Self {
        Self {
            graph,
            context_length,
            states: HashMap::new(),
        }
    }

    fn advance(&self, kept: &mut Kept, chunk: &Chunk<'_>) -> Result<Vec<f32>, Problem> {
        let Kept { state, last_row } = kept;
        if chunk.start < state.len {
            return Ok(last_row.clone());
        }
        let block = self.graph.signature.fixed_len.unwrap_or(BLOCK_TOKENS);
        let first_output = chunk.tokens.len() - chunk.outputs;
        let end = match chunk.outputs {
            0 => chunk.tokens.len() / block * block,
            _ => chunk.tokens.len(),
        };
        let mut logits = Vec::new();
        while state.len < end {
            let next = (state.len + 1).next_multiple_of(block).min(end);
            let wanted = next.saturating_sub(first_output.max(state.len));
            logits.extend(
                self.graph
                    .run(&chunk.tokens[state.len..next], state, wanted)?,
            );
        }
        *last_row = logits[logits.len().saturating_sub(self.vocab_size())..].to_vec();
        Ok(logits)
    }
}

impl Model for Cached {
    fn vocab_size(&self) -> usize {
        self.graph.vocab_size
    }

    fn context_length(&self) -> usize {
        self.context_length
    }

    fn page_bytes(&self) -> usize {
        let pasts = self.graph.signature.past.iter();
        let width: usize = pasts.map(|past| past.shape.iter().product::<usize>()).sum();
        (PAGE_TOKENS + PAGE_TOKENS / SPARE_FRACTION) * width * size_of::<f32>()
    }

    fn reserve_pages(&mut self, _count: usize) -> Result<(), Error> {
        Ok(())
    }

    fn has_own_state(&self) -> bool {
        true
    }

    fn retain(&mut self, first_pages: &[u32]) {
        self.states.retain(|page, _| first_pages.contains(page));
    }

    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        let mut logits = Vec::new();
        for chunk in batch {
            // At its start, a sequence may have the page of one that has just ended.
            let known = self
                .states
                .remove(&chunk.pages[0])
                .filter(|_| chunk.start > 0);
            let mut state = known.unwrap_or_else(|| Some(Kept::default()));
            match state.as_mut().map(|state| self.advance(state, chunk)) {
                Some(Ok(rows)) => logits.extend(rows),
                failure => {
                    let problem = failure.and_then(Result::err);
                    logits.extend(failed_rows(
                        problem.as_ref(),
                        chunk.outputs * self.vocab_size(),
                    ));
                    state = None;
                }
            }
            self.states.insert(chunk.pages[0], state);
        }
        Ok(logits)
    }
}
