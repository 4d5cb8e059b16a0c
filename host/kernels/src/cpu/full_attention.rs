//! Attention in which every query sees every key of its sequence.
//!
//! An item lays out one head's keys and values as strips, and takes its queries through them a
//! tile at a time. So only twelve rows of scores exist at once.

use std::{marker::PhantomData, ops::Range};

use super::{
    Cpu,
    dense::{F32, Strip},
    layout::PANEL,
    memory::{Disjoint, with_scratch},
    packed::STRIP,
    simd::{Kernel, Simd},
    tile::{self, Ahead, BLOCK_FLOATS, Block, ROWS},
};

const ITEMS_PER_THREAD: usize = 4;
/// An item with fewer queries would spend too much of its time laying out the keys.
const MIN_QUERIES: usize = 16 * ROWS;

/// Rows that each start with one vector for each head, `stride` floats apart.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub floats: &'a [f32],
    pub stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn of_head(
        self,
        head: usize,
        dim: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = &'a [f32]> {
        rows.map(move |row| &self.floats[row * self.stride + head * dim..][..dim])
    }
}

/// The rows of some queries, and those of the keys that they see. Neither is empty.
#[derive(Clone)]
pub struct Span {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

impl Cpu {
    /// Attends from queries to keys and values. The spans' queries lie end to end, from row 0.
    pub fn attend_fully(
        &self,
        [queries, keys, values]: [Rows<'_>; 3],
        spans: &[Span],
        heads: usize,
        dim: usize,
    ) -> Vec<f32> {
        let rows = spans.last().map_or(0, |span| span.queries.end);
        let most = (rows * heads).div_ceil(ITEMS_PER_THREAD * self.threads());
        let most = most.max(MIN_QUERIES).next_multiple_of(ROWS);
        let mut items = Vec::new();
        let mut end = 0;
        for Span { queries, keys } in spans {
            assert!(queries.start == end && queries.end > end && !keys.is_empty());
            end = queries.end;
            for head in 0..heads {
                for first in queries.clone().step_by(most) {
                    let (queries, keys) = (first..end.min(first + most), keys.clone());
                    items.push((head, Span { queries, keys }));
                }
            }
        }

        let mut result = self.zeros(rows * heads * dim);
        let out = Disjoint::new(&mut result);
        self.pool.run(items.len(), &|item| {
            let (head, span) = items[item].clone();
            let count = span.keys.len();
            let key_floats = count.next_multiple_of(STRIP) * dim;
            let value_floats = dim.next_multiple_of(STRIP) * count;
            let blocks = 2 + dim.div_ceil(PANEL) + count.div_ceil(PANEL);
            with_scratch(
                key_floats + value_floats + blocks * BLOCK_FLOATS,
                |scratch| {
                    let (key_strips, scratch) = scratch.split_at_mut(key_floats);
                    let (value_strips, scratch) = scratch.split_at_mut(value_floats);
                    lay_out_keys(keys.of_head(head, dim, span.keys.clone()), dim, key_strips);
                    self.isa.run(Attend {
                        queries,
                        values,
                        span,
                        head,
                        heads,
                        dim,
                        key_strips,
                        value_strips,
                        scratch: tile::as_blocks(scratch),
                        out: &out,
                    });
                },
            );
        });
        result
    }
}

/// A strip has 32 keys, with a line for each of their `dim` columns.
fn lay_out_keys<'a>(mut keys: impl Iterator<Item = &'a [f32]>, dim: usize, strips: &mut [f32]) {
    let lines = strips.as_chunks_mut::<STRIP>().0;
    let last = lines.len() - dim;
    lines[last..].fill([0.0; STRIP]);
    for strip in lines.chunks_mut(dim) {
        for (slot, key) in (0..STRIP).zip(&mut keys) {
            for (line, value) in strip.iter_mut().zip(key) {
                line[slot] = *value;
            }
        }
    }
}

/// A strip has 32 columns, with a line for each of the `count` values.
#[inline(always)]
fn lay_out_values<'a>(values: impl Iterator<Item = &'a [f32]>, count: usize, strips: &mut [f32]) {
    let lines = strips.as_chunks_mut::<STRIP>().0;
    for (index, value) in values.enumerate() {
        let (whole, rest) = value.as_chunks::<STRIP>();
        for (strip, columns) in whole.iter().enumerate() {
            lines[strip * count + index] = *columns;
        }
        if !rest.is_empty() {
            let line = &mut lines[whole.len() * count + index];
            *line = [0.0; STRIP];
            line[..rest.len()].copy_from_slice(rest);
        }
    }
}

#[inline(always)]
fn strip(lines: &[f32]) -> Strip<'_, F32> {
    Strip {
        bytes: bytemuck::cast_slice(lines),
        panel_stride: PANEL * size_of::<f32>(),
        step_stride: STRIP * size_of::<f32>(),
        steps: lines.len() / STRIP,
        element: PhantomData,
    }
}

struct Attend<'a> {
    queries: Rows<'a>,
    values: Rows<'a>,
    span: Span,
    head: usize,
    heads: usize,
    dim: usize,
    key_strips: &'a [f32],
    value_strips: &'a mut [f32],
    scratch: &'a mut [Block],
    out: &'a Disjoint<'a, f32>,
}

impl Kernel for Attend<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        let (span, head, dim) = (self.span, self.head, self.dim);
        let count = span.keys.len();
        let values = self.values.of_head(head, dim, span.keys);
        lay_out_values(values, count, self.value_strips);
        let (sums, scratch) = self.scratch.split_at_mut(2);
        let (queries, scores) = scratch.split_at_mut(dim.div_ceil(PANEL));
        let (scale, mut ahead) = (1.0 / (dim as f32).sqrt(), Ahead::NOTHING);

        for first in span.queries.clone().step_by(ROWS) {
            let rows = ROWS.min(span.queries.end - first);
            let own = self.queries.of_head(head, dim, first..first + rows);
            tile::pack(s, own, dim, scale, queries);
            let keys = self.key_strips.chunks(STRIP * dim);
            for (keys, scores) in keys.zip(scores.chunks_mut(2)) {
                tile::multiply(s, queries, rows, &strip(keys), scores, &mut ahead);
            }
            let totals = exponentiate(s, scores, rows, count);

            for (index, values) in self.value_strips.chunks(STRIP * count).enumerate() {
                let columns = STRIP.min(dim - index * STRIP);
                let sums = &mut sums[..columns.div_ceil(PANEL)];
                tile::multiply(s, scores, rows, &strip(values), sums, &mut ahead);
                for (row, total) in totals[..rows].iter().enumerate() {
                    let start = ((first + row) * self.heads + head) * dim + index * STRIP;
                    // SAFETY: each head of each query is in one item.
                    let out = unsafe { self.out.part(start..start + columns) };
                    let share = 1.0 / total;
                    for (out, block) in out.chunks_mut(PANEL).zip(&*sums) {
                        for (out, sum) in out.iter_mut().zip(&block[row]) {
                            *out = sum * share;
                        }
                    }
                }
            }
        }
    }
}

/// Turns the first `count` scores of each row into weights of at most one. Returns their sums.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn exponentiate<S: Simd>(s: S, scores: &mut [Block], rows: usize, count: usize) -> [f32; ROWS] {
    if !count.is_multiple_of(PANEL) {
        for line in &mut scores[count / PANEL] {
            line[count % PANEL..].fill(f32::NEG_INFINITY);
        }
    }
    let mut largest = [s.splat(f32::NEG_INFINITY); ROWS];
    for block in &*scores {
        for row in 0..ROWS {
            for at in (0..PANEL).step_by(S::LANES) {
                largest[row] = s.max(largest[row], s.read(&block[row][at..]));
            }
        }
    }
    let mut totals = [0.0; ROWS];
    for row in 0..rows.min(ROWS) {
        let (largest, mut sum) = (s.splat(s.max_lane(largest[row])), s.splat(0.0));
        for block in &mut *scores {
            for at in (0..PANEL).step_by(S::LANES) {
                let weights = s.exp(s.sub(s.read(&block[row][at..]), largest));
                sum = s.add(sum, weights);
                s.write(&mut block[row][at..], weights);
            }
        }
        totals[row] = s.sum_lanes(sum);
    }
    totals
}
