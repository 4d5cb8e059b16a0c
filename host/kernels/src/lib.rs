//! Tensor operations, in a portable form and tuned for the CPU at hand.
//!
//! Each operation takes and returns `f32` tensors with one row per token. Its portable form is
//! plain candle: it runs on any device, and the tests hold the tuned form to it. The [`Backend`]
//! that an operation was made with decides which form runs.
//!
//! On CUDA a third, fused form runs. It puts each result in a fixed buffer, where it lasts until the
//! next operation of its kind, and gives a product its input in the type of the weights.
//!
//! In the tuned forms a row's arithmetic has one fixed order, so its result does not depend on the
//! other rows, on the number of threads, or on how a sequence was cut into batches.

mod backend;
mod block;
#[allow(unsafe_code)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused))]
mod cpu;
mod device;
#[allow(unsafe_code)]
pub mod draw;
mod format;
#[allow(unsafe_code)]
mod gpu;
mod level;
mod matrix;
mod ops;
#[cfg(test)]
mod tests;

pub use backend::{Backend, set_portable_threads};
pub use candle_core::{Error, Result};
pub use device::{DeviceChoice, Gpu};
pub use format::Format;
pub use gpu::check::Check;
pub use level::Level;
pub use matrix::RawMatrix;
pub use ops::{Dense, FullAttention, Gelu, LayerNorm};
pub use ops::{
    Experts, Gate, GatedLinear, HeadNorm, Heads, KvCache, Linear, PAGE_TOKENS, RmsNorm, Rope,
    Rotation, Routing, Run, Runs, Scoring, Steps, soft_cap,
};
