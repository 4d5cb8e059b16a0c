//! Decode steps, padded to a few sizes so that a graph of each can be replayed.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed};

use candle_core::{Result, Tensor};

use crate::{
    Backend, Run,
    gpu::{self, Slot, Work, attention::SHORT_RUN, product::QUANTIZED_GRAPH_ROWS},
};

/// The largest bucket. A larger step takes so long that launching its kernels costs little.
const MAX_ROWS: usize = 128;

/// Runs a model's decode steps in buckets of 1, 2, 4 and then any multiple of 8 rows.
pub struct Steps {
    /// By the number of rows, a graph and the buffer that it leaves its result in.
    graphs: HashMap<usize, (Work, Tensor)>,
    /// How often the buffers had moved when those were recorded.
    moves: u64,
    records: bool,
    pages: usize,
    backend: Backend,
}

impl Steps {
    /// For sequences that use the pages `0..pages`.
    pub fn new(backend: &Backend, pages: usize) -> Self {
        Self {
            graphs: HashMap::new(),
            moves: 0,
            records: backend.has_graphs(),
            pages,
            backend: backend.clone(),
        }
    }

    /// How many pages the cache needs: the sequences', and one for padding if there is any.
    pub fn pages(&self) -> usize {
        self.pages + usize::from(self.backend.padded().is_some())
    }

    /// The page that padding is written to.
    pub fn spare_page(&self) -> [u32; 1] {
        [self.pages as u32]
    }

    /// If a batch is a decode step, fills its bucket with a run in the spare page, and says so.
    pub fn pad<'a>(&self, runs: &mut Vec<Run<'a>>, spare_page: &'a [u32; 1]) -> bool {
        let Some(buffers) = self.backend.padded() else {
            return false;
        };
        let most = match buffers.quantized.load(Relaxed) {
            true => QUANTIZED_GRAPH_ROWS,
            false => MAX_ROWS,
        };
        let rows: usize = runs.iter().map(|run| run.len).sum();
        if !(1..=most).contains(&rows) || runs.iter().any(|run| run.len > SHORT_RUN) {
            return false;
        }
        // The gaps between buckets are such that the padding is a short run too.
        let bucket = rows.next_multiple_of(rows.next_power_of_two().min(SHORT_RUN));
        if bucket > rows {
            runs.push(Run {
                start: 0,
                len: bucket - rows,
                pages: spare_page,
            });
        }
        true
    }

    /// `compute(x)` for a padded step, or a replay of what it did for the first of that size.
    ///
    /// So in every step it must apply the same operations, of this backend, which outlive `self`.
    /// Only `x`, the [`Rotation`](crate::Rotation) and the [`Runs`](crate::Runs) may differ, and
    /// the last two are made beforehand. The result lasts until the next step.
    #[allow(unsafe_code)]
    pub fn run(
        &mut self,
        x: &Tensor,
        mut compute: impl FnMut(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Some(buffers) = self.backend.padded() else {
            return compute(x.clone());
        };
        let (rows, x) = (x.dim(0)?, buffers.hold(Slot::Residual, x)?);
        if let Some((graph, out)) = self.graphs.get(&rows)
            && self.moves == buffers.moves()
        {
            graph()?;
            return Ok(out.clone());
        }
        // This also grows the buffers and loads the kernels, which a recording cannot do.
        let out = compute(x.clone())?;
        if self.moves != buffers.moves() {
            self.graphs.clear();
            self.moves = buffers.moves();
        }
        if self.records {
            let mut recorded = out.clone();
            let mut work = || compute(x.clone()).map(|out| recorded = out);
            // SAFETY: the operations outlive the graph, and it is not run once a buffer has moved.
            match unsafe { gpu::driver(x.device())?.record(&mut work) } {
                Ok(graph) => drop(self.graphs.insert(rows, (graph, recorded))),
                Err(error) => {
                    tracing::warn!(%error, "a graph could not be recorded, so decoding is slower");
                    self.records = false;
                }
            }
        }
        Ok(out)
    }

    pub(crate) fn graphs(&self) -> usize {
        self.graphs.len()
    }
}
