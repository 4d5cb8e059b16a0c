//! A graph with no past, which reads the last tokens afresh for each new one.

use super::failed_rows;
use super::graph::{Graph, State};
use crate::error::Problem;
use crate::{Chunk, Error, Model};

pub(super) struct Windowed {
    graph: Graph,
    window: usize,
    context_length: usize,
}

impl Windowed {
    pub fn new(graph: Graph, window: usize, context_length: usize) -> Self {
        Self {
            graph,
            window,
            context_length,
        }
    }

    fn logits(&self, chunk: &Chunk<'_>) -> Result<Vec<f32>, Problem> {
        let run = |tokens: &[u32], wanted| self.graph.run(tokens, &mut State::default(), wanted);
        let (len, first) = (chunk.tokens.len(), chunk.tokens.len() - chunk.outputs);
        // One run serves the positions of the first window. Each later one has its own window.
        let shared = len.min(self.window);
        let mut logits = match first < shared {
            true => run(&chunk.tokens[..shared], shared - first)?,
            false => Vec::new(),
        };
        for end in first.max(shared) + 1..=len {
            logits.extend(run(&chunk.tokens[end - self.window..end], 1)?);
        }
        Ok(logits)
    }
}

impl Model for Windowed {
    fn vocab_size(&self) -> usize {
        self.graph.vocab_size
    }

    fn context_length(&self) -> usize {
        self.context_length
    }

    fn page_bytes(&self) -> usize {
        0
    }

    fn reserve_pages(&mut self, _count: usize) -> Result<(), Error> {
        Ok(())
    }

    fn has_own_state(&self) -> bool {
        true
    }

    fn window(&self) -> Option<usize> {
        Some(self.window)
    }

    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        let rows_of = |chunk: &Chunk<'_>| {
            let failed = |problem| failed_rows(Some(&problem), chunk.outputs * self.vocab_size());
            self.logits(chunk).unwrap_or_else(failed)
        };
        Ok(batch.iter().flat_map(rows_of).collect())
    }
}
