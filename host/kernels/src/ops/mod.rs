//! The operations that models are written in, each with its portable form.

mod attention;
mod cap;
mod custom;
mod experts;
mod linear;
mod norm;
mod rope;
mod runs;
mod steps;

pub use attention::{Heads, KvCache, Scoring};
pub use cap::soft_cap;
pub use experts::{Experts, Routing};
pub(crate) use linear::portable_product;
pub use linear::{Gate, GatedLinear, Linear};
pub use norm::{HeadNorm, RmsNorm};
pub use rope::{Rope, Rotation};
pub use runs::{PAGE_TOKENS, Run, Runs};
pub use steps::Steps;
