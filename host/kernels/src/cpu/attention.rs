//! Attention over paged keys and values.
//!
//! A query's context is cut into spans at fixed positions. Each span gives a partial result, and
//! the partials are merged in order. So the bits are the same whether one thread walks a prompt's
//! spans or many threads share those of a single token. All the query heads of a KV head go
//! through it together, so it is read once.

use std::{marker::PhantomData, ops::Range};

use super::{
    Cpu, Pages, dense,
    layout::PANEL,
    memory::{Disjoint, Prefetch, with_scratch},
    packed::STRIP,
    scores,
    simd::{Kernel, Simd},
};
use crate::{Heads, PAGE_TOKENS, Runs, Scoring};

/// The positions in a span.
const SPAN: usize = 8 * PAGE_TOKENS;
/// Rows of scores are a little longer than a span, so that they fall in different cache sets.
const SCORES_STRIDE: usize = SPAN + 16;
/// About how many queries share one pass over the keys and values.
const TILE_QUERIES: usize = 8 * dense::TILE_ROWS;
/// A run up to this long gives too few tiles to keep the threads busy, so its spans are shared out.
const SHORT_RUN: usize = 8;

/// Some consecutive tokens of one sequence, with the query heads of one KV head.
struct Tile<'a> {
    pages: &'a [u32],
    head: usize,
    /// The first token's row in the batch, and its position.
    row: usize,
    position: usize,
    tokens: usize,
    /// How many of the sequence's first positions see each other.
    prefix: usize,
    /// The positions that any of its tokens sees.
    seen: Range<usize>,
    /// Where the partials of its spans are kept, if they are computed apart.
    partials_at: Option<usize>,
}

impl Tile<'_> {
    fn spans(&self) -> Range<usize> {
        self.seen.start / SPAN..self.seen.end.div_ceil(SPAN)
    }
}

/// A query's partial result: weighted values, padded to strips, then the largest score and the sum
/// of the weights. A partial of no positions has a sum of zero.
fn partial_len(heads: Heads) -> usize {
    heads.dim.next_multiple_of(STRIP) + 16
}

impl Cpu {
    /// Attends from the queries in `qkv`, whose keys and values are already stored.
    pub fn attend(
        &self,
        pages: &Pages,
        layer: usize,
        qkv: &[f32],
        runs: &Runs<'_>,
        scoring: &Scoring,
    ) -> Vec<f32> {
        let heads = pages.heads;
        let tile_len = |tile: &Tile<'_>| tile.tokens * heads.group() * partial_len(heads);
        let mut tiles = Vec::new();
        let mut items = Vec::new();
        let mut partials_len = 0;
        let tile_tokens = (TILE_QUERIES / heads.group()).max(1);
        for head in 0..heads.kv {
            for (index, (row, run)) in runs.with_rows().enumerate() {
                let prefix = runs.prefix(index);
                for first in (0..run.len).step_by(tile_tokens) {
                    let (position, tokens) = (run.start + first, tile_tokens.min(run.len - first));
                    let visible = |token| scoring.visible(position + token, prefix);
                    let mut tile = Tile {
                        pages: run.pages,
                        head,
                        row: row + first,
                        position,
                        tokens,
                        prefix,
                        seen: visible(0).start..visible(tokens - 1).end,
                        partials_at: None,
                    };
                    if run.len <= SHORT_RUN && tile.spans().len() > 1 {
                        tile.partials_at = Some(partials_len);
                        partials_len += tile.spans().len() * tile_len(&tile);
                        items.extend(tile.spans().map(|span| (tiles.len(), span..span + 1)));
                    } else {
                        items.push((tiles.len(), tile.spans()));
                    }
                    tiles.push(tile);
                }
            }
        }

        let mut result = self.zeros(runs.tokens() * heads.query * heads.dim);
        let out = Disjoint::new(&mut result);
        let mut partials = vec![0.0; partials_len];
        let shared_partials = Disjoint::new(&mut partials);
        self.pool.run(items.len(), &|item| {
            let (tile, spans) = (&tiles[items[item].0], items[item].1.clone());
            let (len, queries) = (tile_len(tile), tile.tokens * heads.group());
            with_scratch(2 * len + queries * (SCORES_STRIDE + heads.dim), |scratch| {
                let (total, scratch) = scratch.split_at_mut(len);
                let start = tile
                    .partials_at
                    .map(|at| at + (spans.start - tile.spans().start) * len);
                self.isa.run(Attend {
                    pages,
                    layer,
                    qkv,
                    scoring,
                    tile,
                    spans,
                    total,
                    scratch,
                });
                match start {
                    Some(at) => {
                        // SAFETY: each span of each tile has a place of its own.
                        unsafe { shared_partials.part(at..at + len) }.copy_from_slice(total)
                    }
                    None => deliver(heads, tile, total, &out),
                }
            });
        });

        tiles.retain(|tile| tile.partials_at.is_some());
        self.pool.run(tiles.len(), &|item| {
            let (tile, len) = (&tiles[item], tile_len(&tiles[item]));
            let partials = &partials[tile.partials_at.unwrap_or(0)..][..tile.spans().len() * len];
            with_scratch(len, |total| {
                total.copy_from_slice(&partials[..len]);
                for partial in partials[len..].chunks(len) {
                    merge(heads, total, partial);
                }
                deliver(heads, tile, total, &out);
            });
        });
        result
    }
}

/// Computes some spans of a tile, and merges them into `total`.
struct Attend<'a> {
    pages: &'a Pages,
    layer: usize,
    qkv: &'a [f32],
    scoring: &'a Scoring,
    tile: &'a Tile<'a>,
    spans: Range<usize>,
    total: &'a mut [f32],
    scratch: &'a mut [f32],
}

impl Kernel for Attend<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        let Self {
            pages,
            layer,
            qkv,
            scoring,
            tile,
            spans,
            total,
            scratch,
        } = self;
        let heads = pages.heads;
        let (group, stride) = (heads.group(), partial_len(heads));
        let rows = tile.tokens * group;
        let (later, scratch) = scratch.split_at_mut(total.len());
        let (scores, queries) = scratch.split_at_mut(rows * SCORES_STRIDE);

        let scale = scoring.scale(heads);
        for (token, out) in queries.chunks_exact_mut(group * heads.dim).enumerate() {
            let start = (tile.row + token) * heads.width() + tile.head * out.len();
            for (out, query) in out.iter_mut().zip(&qkv[start..]) {
                *out = query * scale;
            }
        }

        let end = tile.seen.end;
        let table = &tile.pages[..end.div_ceil(PAGE_TOKENS)];
        let block = |index: usize| {
            table.get(index).map_or((&[][..], &[][..]), |&page| {
                pages.block(page, layer, tile.head)
            })
        };
        for span in spans.clone() {
            let partial = if span == spans.start {
                &mut *total
            } else {
                &mut *later
            };
            // Pages before the window would only add zeros.
            let start = (span * SPAN).max(tile.seen.start / PAGE_TOKENS * PAGE_TOKENS);
            let len = end.min((span + 1) * SPAN) - start;
            let (first, count) = (start / PAGE_TOKENS, len.div_ceil(PAGE_TOKENS));

            for page in 0..count {
                let next = if page + 1 < count {
                    block(first + page + 1).0
                } else {
                    block(first).1
                };
                dense::Product {
                    strip: strip(block(first + page).0, heads.dim),
                    rows,
                    input: queries,
                    input_stride: heads.dim,
                    out: &mut scores[page * PAGE_TOKENS..],
                    out_stride: SCORES_STRIDE,
                    resumes: false,
                    prefetch: Prefetch::of(next),
                }
                .compute(s);
            }

            for (row, scores) in scores.chunks_exact_mut(SCORES_STRIDE).enumerate() {
                let position = tile.position + row / group;
                let scores = &mut scores[..count * PAGE_TOKENS];
                if let Some(cap) = scoring.cap {
                    scores::cap(s, scores, cap);
                }
                if let Some(slopes) = &scoring.slopes {
                    let slope = slopes[tile.head * group + row % group];
                    scores::tilt(scores, slope, start as i32 - position as i32);
                }
                let visible = scoring.visible(position, tile.prefix);
                let from = visible.start.saturating_sub(start).min(len);
                let to = visible.end.saturating_sub(start).min(len);
                let (largest, sum) = scores::exponentiate(s, scores, from..to);
                partial[(row + 1) * stride - 2..][..2].copy_from_slice(&[largest, sum]);
            }

            for page in 0..count {
                let next = if page + 1 < count {
                    block(first + page + 1).1
                } else {
                    block(first + count).0
                };
                let strip_bytes = 2 * STRIP * PAGE_TOKENS;
                for (index, values) in block(first + page).1.chunks(strip_bytes).enumerate() {
                    dense::Product {
                        // Slots past the tile's last token hold another sequence's leavings.
                        strip: strip(values, PAGE_TOKENS.min(len - page * PAGE_TOKENS)),
                        rows,
                        input: &scores[page * PAGE_TOKENS..],
                        input_stride: SCORES_STRIDE,
                        out: &mut partial[index * STRIP..],
                        out_stride: stride,
                        resumes: page > 0,
                        prefetch: next
                            .chunks(strip_bytes)
                            .nth(index)
                            .map_or(Prefetch::NOTHING, Prefetch::of),
                    }
                    .compute(s);
                }
            }
            if span != spans.start {
                merge(heads, total, later);
            }
        }
    }
}

#[inline(always)]
fn strip(bytes: &[u8], steps: usize) -> dense::Strip<'_, dense::F16> {
    dense::Strip {
        bytes,
        panel_stride: 2 * PANEL,
        step_stride: 2 * STRIP,
        steps,
        element: PhantomData,
    }
}

/// Merges each query's partial over later positions into its total.
#[inline(always)]
fn merge(heads: Heads, totals: &mut [f32], partials: &[f32]) {
    let len = partial_len(heads);
    for (total, partial) in totals.chunks_exact_mut(len).zip(partials.chunks_exact(len)) {
        if partial[len - 1] == 0.0 {
            continue;
        }
        let rise = partial[len - 2] - total[len - 2];
        let (old, new) = if rise > 0.0 {
            ((-rise).exp(), 1.0)
        } else {
            (1.0, rise.exp())
        };
        for (total, value) in total[..heads.dim].iter_mut().zip(partial) {
            *total = *total * old + value * new;
        }
        total[len - 2] = total[len - 2].max(partial[len - 2]);
        total[len - 1] = total[len - 1] * old + partial[len - 1] * new;
    }
}

/// Writes a tile's finished totals to the output.
fn deliver(heads: Heads, tile: &Tile<'_>, totals: &[f32], out: &Disjoint<'_, f32>) {
    let (group, len) = (heads.group(), partial_len(heads));
    for (row, total) in totals.chunks_exact(len).enumerate() {
        let start =
            ((tile.row + row / group) * heads.query + tile.head * group + row % group) * heads.dim;
        // SAFETY: each head of each token is in one tile, which is delivered once.
        let out = unsafe { out.part(start..start + heads.dim) };
        let scale = 1.0 / total[len - 1];
        for (out, value) in out.iter_mut().zip(total) {
            *out = value * scale;
        }
    }
}
