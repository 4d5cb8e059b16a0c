//! The operations that models are written in, each with its portable form.

mod attention;
mod cap;
mod custom;
mod dense;
mod experts;
mod full_attention;
mod gelu;
mod layer_norm;
mod linear;
mod norm;
mod rope;
mod runs;
mod steps;

pub use attention::{Heads, KvCache, Scoring};
pub use cap::soft_cap;
pub use dense::Dense;
pub use experts::{Experts, Routing};
pub use full_attention::FullAttention;
pub use gelu::Gelu;
pub use layer_norm::LayerNorm;
pub(crate) use linear::portable_product;
pub use linear::{Gate, GatedLinear, Linear};
pub use norm::{HeadNorm, RmsNorm};
pub use rope::{Rope, Rotation};
pub use runs::{PAGE_TOKENS, Run, Runs};
pub use steps::Steps;
