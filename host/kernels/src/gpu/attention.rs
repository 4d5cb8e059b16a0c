//! The pages on the device, and which kernel of attention.cu takes each row of a batch.

use std::{
    cmp::Reverse,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use candle_core::{DType, Result, Tensor, bail};

use super::{
    Arg, Buffers, Slot, launch,
    rowwise::{THREADS, grid, sides},
};
use crate::{Heads, PAGE_TOKENS, Runs, Scoring};

/// The longest head that the kernels are built for.
pub(crate) const MAX_HEAD_DIM: usize = 128;
/// The rows of a run up to this long are decoded, each by itself. Longer runs are cut into tiles.
pub(crate) const SHORT_RUN: usize = 8;

const WARP: usize = 32;
const WARP_QUERIES: usize = 16;
const PREFILL_WARPS: usize = 4;
/// About as many decoding warps as a large GPU holds at once. Contexts are split to make up that many.
const DECODE_WARPS: usize = 1536;
/// Beyond this, joining the parts takes longer than splitting saves.
const MAX_SPLITS: usize = 64;

const _: () = assert!(PAGE_TOKENS == 32, "PAGE in attention.cu");

pub(crate) struct DevicePages {
    layers: Vec<Tensor>,
    heads: Heads,
    buffers: Arc<Buffers>,
}

/// A batch as the kernels read it. With only short runs, where each list lies depends on nothing
/// but the number of rows.
pub(crate) struct Table {
    serial: u64,
    rows: Tensor,
    decoded: Tensor,
    tiles: Tensor,
    pages: Tensor,
}

impl DevicePages {
    pub fn new(buffers: &Arc<Buffers>, layers: usize, heads: Heads, pages: usize) -> Result<Self> {
        if heads.dim > MAX_HEAD_DIM {
            bail!(
                "expected heads of at most {MAX_HEAD_DIM}, found {}",
                heads.dim
            );
        }
        let bytes = Self::page_bytes(layers, heads).checked_mul(pages);
        if bytes.is_none() {
            bail!("{pages} KV pages cannot be addressed");
        }
        let len = pages.max(1) * Self::page_bytes(1, heads) / 2;
        let layer = |_| Tensor::zeros(len, DType::F16, buffers.device());
        Ok(Self {
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            heads,
            buffers: Arc::clone(buffers),
        })
    }

    pub fn page_bytes(layers: usize, heads: Heads) -> usize {
        layers * heads.kv * 2 * PAGE_TOKENS * padded_dim(heads) * 2
    }

    /// Sends a batch's description to the device, in the place of the last one.
    pub fn table(&self, runs: &Runs<'_>) -> Result<Table> {
        let (mut rows, mut decoded, mut tiles, mut pages) = (vec![], vec![], vec![], vec![]);
        let (group, tile_queries) = (self.heads.group(), PREFILL_WARPS * WARP_QUERIES);
        for (row, run) in runs.with_rows() {
            let end = run.start + run.len;
            rows.extend((run.start..end).flat_map(|position| [position, pages.len()]));
            let used = &run.pages[..end.div_ceil(PAGE_TOKENS)];
            pages.extend(used.iter().map(|&page| page as usize));
            if run.len <= SHORT_RUN {
                decoded.extend(row..row + run.len);
                continue;
            }
            let queries = run.len * group;
            tiles.extend((0..queries).step_by(tile_queries).map(|first| {
                let tile = [row, first, tile_queries.min(queries - first)];
                (run.start + first / group, tile)
            }));
        }
        // The longest start first, so that none is left to run alone at the end.
        tiles.sort_by_key(|&(position, _)| Reverse(position));
        let tiles = tiles.into_iter().flat_map(|(_, tile)| tile).collect();

        let lists = [rows, decoded, tiles, pages];
        let words: Vec<_> = lists.iter().flatten().map(|&word| word as u32).collect();
        let words = Tensor::new(words, self.buffers.device())?;
        let serial = self.buffers.tables.fetch_add(1, Relaxed) + 1;
        let (words, mut end) = (self.buffers.hold(Slot::Table, &words)?, 0);
        let [rows, decoded, tiles, pages] = lists.map(|list| {
            end += list.len();
            words.narrow(0, end - list.len(), list.len())
        });
        Ok(Table {
            serial,
            rows: rows?,
            decoded: decoded?,
            tiles: tiles?,
            pages: pages?,
        })
    }

    /// Stores the keys and values of `qkv`, and attends from its queries.
    ///
    /// # Safety
    /// The batch lies within these pages, and `qkv` has a row of these heads for each of its tokens.
    pub unsafe fn attend(
        &self,
        layer: usize,
        qkv: &Tensor,
        runs: &Runs<'_>,
        scoring: &Scoring,
    ) -> Result<Tensor> {
        if scoring.cap.is_some() || scoring.slopes.is_some() {
            bail!("the fused kernels have no soft cap and no ALiBi");
        }
        let (heads, buffers, (count, _)) = (self.heads, &self.buffers, sides(qkv)?);
        let latest = |table: &&Table| table.serial == buffers.tables.load(Relaxed);
        let Some(table) = runs.table.as_ref().filter(latest) else {
            bail!("expected the batch that was planned last");
        };
        let padded = padded_dim(heads);
        let (decoded, tiles) = (table.decoded.elem_count(), table.tiles.elem_count() / 3);
        let warps = heads.kv * heads.group().div_ceil(WARP_QUERIES);
        let splits = (DECODE_WARPS / (decoded * warps).max(1)).clamp(1, MAX_SPLITS);
        let parts = decoded * heads.query * splits * (padded + 2);
        let parts = buffers.take(Slot::Parts, DType::F32, parts)?;
        let shape = (count, heads.query * heads.dim);
        let attended = buffers.take(Slot::Attended, buffers.activations, shape)?;

        let [qkv, cache, parts, out] = [qkv, &self.layers[layer], &parts, &attended].map(Arg::from);
        let [rows, pages, chosen] = [&table.rows, &table.pages, &table.decoded].map(Arg::from);
        let dtype = Arg::Type(attended.dtype());
        let shape = Arg::Counts([heads.query, heads.kv, heads.dim, padded]);
        let scale = Arg::Float(scoring.scale(heads));
        let window = Arg::Count(scoring.window.unwrap_or(usize::MAX).min(u32::MAX as usize));
        // SAFETY: the caller's promise, and the two buffers were sized for these grids.
        unsafe {
            launch(
                "store_kv",
                grid(count, heads.kv * heads.dim),
                THREADS,
                &[qkv, cache, rows, pages, shape],
            )?;
            launch(
                &format!("decode_{padded}"),
                [decoded, warps, splits],
                WARP,
                &[qkv, cache, rows, pages, chosen, parts, shape, scale, window],
            )?;
            launch(
                "merge_parts",
                [decoded, heads.query, 1],
                heads.dim,
                &[parts, rows, chosen, out, dtype, splits.into(), shape],
            )?;
            let list = Arg::from(&table.tiles);
            launch(
                &format!("prefill_{padded}"),
                [tiles, heads.kv, 1],
                PREFILL_WARPS * WARP,
                &[
                    qkv, cache, rows, pages, list, out, dtype, shape, scale, window,
                ],
            )?;
        }
        Ok(attended)
    }
}

fn padded_dim(heads: Heads) -> usize {
    heads.dim.next_multiple_of(32)
}
