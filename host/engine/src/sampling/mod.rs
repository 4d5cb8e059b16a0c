//! From a row of logits to a token: the stages of a plan, then the draw.

mod logits;
mod pause;
mod plan;
mod sampler;
mod softmax;

pub use logits::Logits;
pub use pause::Pause;
pub use plan::{MAX_STAGES, Plan, Stage};
pub(crate) use sampler::{Progress, Sampler};
