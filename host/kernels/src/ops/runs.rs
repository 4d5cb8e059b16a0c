//! Which sequence and position each row of a batch belongs to.

use candle_core::{Result, bail};

use crate::gpu::attention::Table;

/// The positions in a page of the KV cache.
pub const PAGE_TOKENS: usize = 32;

/// Consecutive tokens of one sequence.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    /// The position of the first.
    pub start: usize,
    /// How many there are.
    pub len: usize,
    /// The page for each [`PAGE_TOKENS`] positions, from the start of the sequence.
    pub pages: &'a [u32],
}

/// Consecutive rows of a batch that go to one page.
pub(crate) struct Write {
    pub row: usize,
    pub page: u32,
    pub slot: usize,
    pub len: usize,
}

/// A ragged batch: the rows of its runs, end to end.
pub struct Runs<'a> {
    runs: Vec<Run<'a>>,
    /// For each run, or for none, how many of its sequence's first positions all see each other.
    prefixes: Vec<usize>,
    writes: Vec<Write>,
    tokens: usize,
    pages_needed: usize,
    /// Its description on the device, for the fused kernels.
    pub(crate) table: Option<Table>,
}

impl<'a> Runs<'a> {
    /// Fails if a run is empty or lacks a page, or if two runs would write to one page.
    pub fn new(runs: Vec<Run<'a>>) -> Result<Self> {
        let (mut writes, mut tokens, mut pages_needed) = (Vec::new(), 0, 0);
        for run in &runs {
            let end = run.start + run.len;
            let Some(pages) = run
                .pages
                .get(..end.div_ceil(PAGE_TOKENS))
                .filter(|_| run.len > 0)
            else {
                bail!(
                    "positions {}..{end} do not fit {} pages",
                    run.start,
                    run.pages.len()
                );
            };
            for (index, &page) in pages.iter().enumerate() {
                pages_needed = pages_needed.max(page as usize + 1);
                let first = run.start.max(index * PAGE_TOKENS);
                let len = end.min((index + 1) * PAGE_TOKENS).saturating_sub(first);
                if len > 0 {
                    writes.push(Write {
                        row: tokens,
                        page,
                        slot: first % PAGE_TOKENS,
                        len,
                    });
                    tokens += len;
                }
            }
        }
        let mut written: Vec<_> = writes.iter().map(|write| write.page).collect();
        written.sort_unstable();
        if let Some(twice) = written.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!("page {} is written twice in one batch", twice[0]);
        }
        Ok(Self {
            runs,
            prefixes: Vec::new(),
            writes,
            tokens,
            pages_needed,
            table: None,
        })
    }

    /// Lets so many of the first positions of each run's sequence see each other, both ways. A run
    /// must then hold all of those, or none. This has no fused form.
    pub fn with_prefixes(self, prefixes: Vec<usize>) -> Result<Self> {
        let is_whole = |(run, &prefix): (&Run<'_>, &usize)| {
            run.start >= prefix || (run.start == 0 && run.len >= prefix)
        };
        if prefixes.len() != self.runs.len() || !self.runs.iter().zip(&prefixes).all(is_whole) {
            bail!("a prompt that is read both ways must be computed in one piece");
        }
        if self.table.is_some() {
            bail!("the fused kernels cannot read a prompt both ways");
        }
        Ok(Self { prefixes, ..self })
    }

    pub(crate) fn prefix(&self, run: usize) -> usize {
        self.prefixes.get(run).copied().unwrap_or(0)
    }

    /// The position of each row.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.runs
            .iter()
            .flat_map(|run| run.start..run.start + run.len)
    }

    pub(crate) fn tokens(&self) -> usize {
        self.tokens
    }

    pub(crate) fn pages_needed(&self) -> usize {
        self.pages_needed
    }

    pub(crate) fn writes(&self) -> &[Write] {
        &self.writes
    }

    /// Each run with its first row.
    pub(crate) fn with_rows(&self) -> impl Iterator<Item = (usize, &Run<'a>)> {
        self.runs.iter().scan(0, |next, run| {
            Some((std::mem::replace(next, *next + run.len), run))
        })
    }
}
