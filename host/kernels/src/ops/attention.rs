//! Attention with a paged cache of keys and values.

use std::{collections::HashMap, ops::Range, sync::Arc};

use candle_core::{DType, Result, Tensor, bail};
use half::f16;

use super::{cap::portable_cap, custom};
use crate::{
    Backend, PAGE_TOKENS, Run, Runs,
    cpu::{Cpu, Pages},
    gpu::attention::DevicePages,
};

/// The shape of attention.
#[derive(Debug, Clone, Copy)]
pub struct Heads {
    /// The number of query heads, a multiple of `kv`.
    pub query: usize,
    /// The number of key heads, and of value heads.
    pub kv: usize,
    /// The length of each head.
    pub dim: usize,
}

impl Heads {
    /// The length of a row of queries, keys and values.
    pub(crate) fn width(self) -> usize {
        (self.query + 2 * self.kv) * self.dim
    }

    /// The query heads that share a KV head.
    pub(crate) fn group(self) -> usize {
        self.query / self.kv
    }
}

/// How queries weigh keys. By default each sees all up to its own, scaled by `1 / √dim`.
#[derive(Debug, Clone, Default)]
pub struct Scoring {
    /// What products of queries and keys are multiplied by.
    pub scale: Option<f32>,
    /// The [soft cap](crate::soft_cap) on scores. It has no fused form.
    pub cap: Option<f32>,
    /// How many positions a query sees, its own among them.
    pub window: Option<usize>,
    /// ALiBi: for each query head, what a score loses for each position back. It has no fused form.
    pub slopes: Option<Vec<f32>>,
}

impl Scoring {
    pub(crate) fn scale(&self, heads: Heads) -> f32 {
        self.scale.unwrap_or(1.0 / (heads.dim as f32).sqrt())
    }

    /// The positions that a query sees, in a sequence whose first `prefix` see each other.
    #[inline(always)]
    pub(crate) fn visible(&self, position: usize, prefix: usize) -> Range<usize> {
        let end = position + 1;
        end.saturating_sub(self.window.unwrap_or(end))..end.max(prefix)
    }
}

/// The keys and values of every layer, as `f16`. The fused kernels take the memory of all
/// pages at once. Otherwise a page takes memory from its first use.
pub struct KvCache {
    heads: Heads,
    layers: usize,
    pages: usize,
    store: Store,
}

enum Store {
    Tuned(Arc<Cpu>, Pages),
    Fused(DevicePages),
    /// By layer and page, a row of keys and values for each slot.
    Portable(HashMap<(usize, u32), Tensor>),
}

impl KvCache {
    /// The memory that a page takes, at most.
    pub fn page_bytes(backend: &Backend, layers: usize, heads: Heads) -> usize {
        // A GPU's figure must not depend on the path, which is chosen after the memory is planned.
        match backend.tuned() {
            Some(_) => Pages::page_bytes(layers, heads),
            None => DevicePages::page_bytes(layers, heads),
        }
    }

    /// A cache with the pages `0..pages`.
    pub fn new(backend: &Backend, layers: usize, heads: Heads, pages: usize) -> Result<Self> {
        if heads.width() == 0 || heads.query == 0 || !heads.query.is_multiple_of(heads.kv) {
            bail!("expected query heads in equal groups for each KV head, found {heads:?}");
        }
        let store = match (backend.tuned(), backend.fused()) {
            (Some(cpu), _) => Store::Tuned(Arc::clone(cpu), Pages::new(layers, heads, pages)?),
            (None, Some(buffers)) => Store::Fused(DevicePages::new(buffers, layers, heads, pages)?),
            (None, None) => Store::Portable(HashMap::new()),
        };
        Ok(Self {
            heads,
            layers,
            pages,
            store,
        })
    }

    /// Readies a batch for [`Self::attend`], in the place of the last one.
    pub fn plan<'a>(&self, runs: Vec<Run<'a>>) -> Result<Runs<'a>> {
        let mut runs = Runs::new(runs)?;
        if let Store::Fused(pages) = &self.store {
            // A graph's replay does not pass through `attend`.
            if runs.pages_needed() > self.pages {
                bail!(
                    "a batch does not fit the {} pages of the KV cache",
                    self.pages
                );
            }
            runs.table = Some(pages.table(&runs)?);
        }
        Ok(runs)
    }

    /// Stores each row's keys and values, and attends from its queries to its sequence so far.
    /// A row of `qkv` has the query heads, then the key heads, then the value heads.
    pub fn attend(&mut self, layer: usize, qkv: &Tensor, runs: &Runs<'_>) -> Result<Tensor> {
        self.attend_with(layer, qkv, runs, &Scoring::default())
    }

    /// As [`Self::attend`], with another way of scoring.
    #[allow(unsafe_code)]
    pub fn attend_with(
        &mut self,
        layer: usize,
        qkv: &Tensor,
        runs: &Runs<'_>,
        scoring: &Scoring,
    ) -> Result<Tensor> {
        let heads = self.heads;
        let slopes = scoring.slopes.as_ref().map_or(heads.query, Vec::len);
        if scoring.window == Some(0) || slopes != heads.query {
            bail!("{scoring:?} does not suit {heads:?}");
        }
        let rows = custom::rows_of(qkv, heads.width())?;
        if rows != runs.tokens() || layer >= self.layers || runs.pages_needed() > self.pages {
            bail!("a batch of {rows} rows does not fit layer {layer} of the KV cache");
        }
        match &mut self.store {
            Store::Tuned(cpu, pages) => {
                custom::read(qkv, |qkv| cpu.store_kv(pages, layer, qkv, runs))?;
                let shape = (rows, heads.query * heads.dim);
                custom::map(qkv, shape, |qkv| {
                    cpu.attend(pages, layer, qkv, runs, scoring)
                })
            }
            // SAFETY: the rows and the pages were checked.
            Store::Fused(pages) => unsafe { pages.attend(layer, qkv, runs, scoring) },
            Store::Portable(pages) => {
                let (queries, kv_width) = (heads.query * heads.dim, 2 * heads.kv * heads.dim);
                let kv = qkv.narrow(1, queries, kv_width)?;
                let kv = kv
                    .clamp(f16::MIN.to_f32(), f16::MAX.to_f32())?
                    .to_dtype(DType::F16)?;
                for write in runs.writes() {
                    let key = (layer, write.page);
                    let page = match pages.get(&key) {
                        Some(page) => page.clone(),
                        None => Tensor::zeros((PAGE_TOKENS, kv_width), DType::F16, kv.device())?,
                    };
                    page.slice_set(&kv.narrow(0, write.row, write.len)?, 0, write.slot)?;
                    pages.insert(key, page);
                }
                let outputs = runs.with_rows().enumerate().map(|(index, (row, run))| {
                    let table = &run.pages[..(run.start + run.len).div_ceil(PAGE_TOKENS)];
                    let stored = table.iter().filter_map(|&page| pages.get(&(layer, page)));
                    let kv = Tensor::cat(&stored.collect::<Vec<_>>(), 0)?;
                    let queries = qkv.narrow(0, row, run.len)?.narrow(1, 0, queries)?;
                    attend_run(heads, scoring, run, runs.prefix(index), &queries, &kv)
                });
                Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
            }
        }
    }
}

fn attend_run(
    heads: Heads,
    scoring: &Scoring,
    run: &Run<'_>,
    prefix: usize,
    queries: &Tensor,
    kv: &Tensor,
) -> Result<Tensor> {
    let (context, group) = (run.start + run.len, heads.group());
    let kv = kv.narrow(0, 0, context)?.to_dtype(DType::F32)?;
    let kv = kv
        .reshape((context, 2 * heads.kv, heads.dim))?
        .transpose(0, 1)?
        .contiguous()?;
    let (keys, values) = (
        kv.narrow(0, 0, heads.kv)?,
        kv.narrow(0, heads.kv, heads.kv)?,
    );
    let queries = queries
        .reshape((run.len, heads.query, heads.dim))?
        .transpose(0, 1)?;
    let queries = queries
        .contiguous()?
        .reshape((heads.kv, group * run.len, heads.dim))?;

    let for_each_pair = |value: &dyn Fn(usize, usize) -> f32| {
        let positions = run.start..context;
        let values = positions.flat_map(|query| (0..context).map(move |key| value(query, key)));
        Tensor::from_vec(values.collect(), (run.len, context), kv.device())
    };
    let scores = (queries.matmul(&keys.t()?)? * f64::from(scoring.scale(heads)))?;
    let mut scores = scores.reshape((heads.query, run.len, context))?;
    if let Some(cap) = scoring.cap {
        scores = portable_cap(&scores, cap)?;
    }
    if let Some(slopes) = &scoring.slopes {
        let slopes = Tensor::from_slice(slopes, (heads.query, 1, 1), kv.device())?;
        let distances = for_each_pair(&|query, key| key as f32 - query as f32)?;
        scores = (scores + slopes.broadcast_mul(&distances)?)?;
    }
    let mask = for_each_pair(
        &|query, key| match scoring.visible(query, prefix).contains(&key) {
            true => 0.0,
            false => f32::NEG_INFINITY,
        },
    )?;
    let scores = scores.broadcast_add(&mask)?;
    let weights = candle_nn::ops::softmax_last_dim(&scores)?;
    let out = weights
        .reshape((heads.kv, group * run.len, context))?
        .matmul(&values)?;
    let out = out
        .reshape((heads.query, run.len, heads.dim))?
        .transpose(0, 1)?;
    out.reshape((run.len, heads.query * heads.dim))
}
