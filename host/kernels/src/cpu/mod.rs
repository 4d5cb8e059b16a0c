//! The tuned CPU kernels. Each is written once, against [`simd::Simd`], for every instruction set.

mod activations;
mod attention;
mod dense;
mod layout;
mod memory;
mod packed;
mod pages;
mod pool;
mod product;
mod quantized;
mod rowwise;
mod simd;

pub(crate) use packed::Packed;
pub(crate) use pages::Pages;
pub(crate) use simd::Isa;

/// An instruction set and the threads that run it.
pub(crate) struct Cpu {
    isa: Isa,
    pool: pool::Pool,
}

impl Cpu {
    pub fn new(isa: Isa, threads: usize) -> std::io::Result<Self> {
        Ok(Self {
            isa,
            pool: pool::Pool::new(threads)?,
        })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}
