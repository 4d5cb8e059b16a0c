//! Keys and values in pages of `f16`, laid out as strips for the dense product.
//!
//! A page holds a block for each layer and KV head. A block has the keys transposed, with a line
//! of [`PAGE_TOKENS`] for each dimension, and then the values, as one strip for each [`STRIP`]
//! dimensions. So neither product of attention needs a sum across lanes.

use candle_core::{Error, Result};
use half::f16;
use memmap2::MmapMut;

use super::{
    Cpu,
    memory::{self, Disjoint},
    packed::STRIP,
    simd::{Kernel, Simd},
};
use crate::{Heads, PAGE_TOKENS, Runs};

const _: () = assert!(PAGE_TOKENS == STRIP, "a page of keys is one strip");

pub struct Pages {
    pub(super) heads: Heads,
    page_len: usize,
    memory: MmapMut,
}

impl Pages {
    pub fn page_bytes(layers: usize, heads: Heads) -> usize {
        // With an even count, one head's blocks would crowd into a few sets of the cache.
        2 * block_len(heads) * ((layers * heads.kv) | 1)
    }

    pub fn new(layers: usize, heads: Heads, pages: usize) -> Result<Self> {
        let page_bytes = Self::page_bytes(layers, heads);
        let bytes = page_bytes.checked_mul(pages);
        let bytes =
            bytes.ok_or_else(|| Error::Msg(format!("{pages} KV pages cannot be addressed")))?;
        Ok(Self {
            heads,
            page_len: page_bytes / 2,
            memory: memory::map(bytes)?,
        })
    }

    /// The keys and the values of one head in one page.
    #[inline(always)]
    pub(super) fn block(&self, page: u32, layer: usize, head: usize) -> (&[u8], &[u8]) {
        let start = block_start(self.heads, self.page_len, page, layer, head);
        self.memory[2 * start..][..2 * block_len(self.heads)].split_at(2 * keys_len(self.heads))
    }
}

fn keys_len(heads: Heads) -> usize {
    heads.dim * PAGE_TOKENS
}

fn block_len(heads: Heads) -> usize {
    keys_len(heads) + heads.dim.next_multiple_of(STRIP) * PAGE_TOKENS
}

fn block_start(heads: Heads, page_len: usize, page: u32, layer: usize, head: usize) -> usize {
    page as usize * page_len + (layer * heads.kv + head) * block_len(heads)
}

impl Cpu {
    /// Writes the keys and values in `qkv`, which has a row for each token of `runs`.
    pub fn store_kv(&self, pages: &mut Pages, layer: usize, qkv: &[f32], runs: &Runs<'_>) {
        let (heads, page_len) = (pages.heads, pages.page_len);
        let memory = Disjoint::new(bytemuck::cast_slice_mut::<u8, u16>(&mut pages.memory));
        let writes = runs.writes();
        self.pool.run(heads.kv * writes.len(), &|item| {
            let (head, write) = (item / writes.len(), &writes[item % writes.len()]);
            let start = block_start(heads, page_len, write.page, layer, head);
            // SAFETY: `Runs` lets a page be written once, and each head has a block of its own.
            let block = unsafe { memory.part(start..start + block_len(heads)) };
            let rows = &qkv[write.row * heads.width()..][..write.len * heads.width()];
            self.isa.run(Store {
                heads,
                head,
                rows,
                slot: write.slot,
                block,
            });
        });
    }
}

struct Store<'a> {
    heads: Heads,
    head: usize,
    rows: &'a [f32],
    slot: usize,
    block: &'a mut [u16],
}

impl Kernel for Store<'_> {
    #[inline(always)]
    fn compute<S: Simd>(self, s: S) {
        let Heads { query, kv, dim } = self.heads;
        let (keys, values) = self.block.split_at_mut(keys_len(self.heads));
        let keys = keys.as_chunks_mut::<PAGE_TOKENS>().0;
        let values = values.as_chunks_mut::<STRIP>().0;
        for (slot, row) in (self.slot..).zip(self.rows.chunks_exact(self.heads.width())) {
            let key = &row[(query + self.head) * dim..][..dim];
            for (floats, lines) in key.chunks(STRIP).zip(keys.chunks_mut(STRIP)) {
                for (line, half) in lines.iter_mut().zip(to_halves(s, floats)) {
                    line[slot] = half;
                }
            }
            let value = &row[(query + kv + self.head) * dim..][..dim];
            for (floats, strip) in value.chunks(STRIP).zip(values.chunks_mut(PAGE_TOKENS)) {
                strip[slot] = to_halves(s, floats);
            }
        }
    }
}

/// Converts up to a strip's width of floats, saturating, and pads them with zeros.
#[inline(always)]
fn to_halves<S: Simd>(s: S, floats: &[f32]) -> [u16; STRIP] {
    let padded = <[f32; STRIP]>::try_from(floats)
        .unwrap_or_else(|_| std::array::from_fn(|at| floats.get(at).copied().unwrap_or(0.0)));
    let largest = f16::MAX.to_f32_const();
    let mut halves = [0; STRIP];
    for at in (0..STRIP).step_by(S::LANES) {
        let x = s.min(
            s.splat(largest),
            s.max(s.splat(-largest), s.read(&padded[at..])),
        );
        // SAFETY: the slice is cut to exactly what is written.
        unsafe { s.store_f16(halves[at..][..S::LANES].as_mut_ptr(), x) };
    }
    halves
}
