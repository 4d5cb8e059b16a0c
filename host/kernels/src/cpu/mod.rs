//! The tuned CPU kernels. Each is written once, against [`simd::Simd`], for every instruction set.

mod activations;
mod affine;
mod arena;
mod attention;
mod dense;
mod full_attention;
mod gelu;
mod layer_norm;
mod layout;
mod memory;
mod packed;
mod pages;
mod pool;
mod product;
mod quantized;
mod rowwise;
mod scores;
mod simd;
mod tile;

use std::mem::MaybeUninit;

pub(crate) use affine::Affine;
use bytemuck::Zeroable;
pub(crate) use full_attention::{Rows, Span};
pub(crate) use packed::Packed;
pub(crate) use pages::Pages;
pub(crate) use simd::Isa;

const BYTES_CLEARED_PER_ITEM: usize = 64 << 10;

/// An instruction set and the threads that run it.
pub(crate) struct Cpu {
    isa: Isa,
    pool: pool::Pool,
    weights: arena::Arena,
}

impl Cpu {
    pub fn new(isa: Isa, threads: usize) -> std::io::Result<Self> {
        memory::keep_freed_buffers();
        Ok(Self {
            isa,
            pool: pool::Pool::new(threads)?,
            weights: arena::Arena::default(),
        })
    }

    /// A buffer for a kernel's output, which every thread helps to clear.
    pub fn zeros<T: Zeroable + Copy + Send>(&self, len: usize) -> Vec<T> {
        let mut zeros = Vec::with_capacity(len);
        let room = &mut zeros.spare_capacity_mut()[..len];
        self.pool
            .chunks(room, BYTES_CLEARED_PER_ITEM / size_of::<T>(), |_, part| {
                part.fill(MaybeUninit::zeroed());
            });
        // SAFETY: every element is zeroed, and that is a value of `T`.
        unsafe { zeros.set_len(len) };
        zeros
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}
