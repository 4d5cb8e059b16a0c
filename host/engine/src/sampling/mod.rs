//! From a row of logits to a token: the stages of a plan, then the draw.

mod check;
mod held;
mod logits;
mod pause;
mod plan;
mod row;
mod sampler;
mod softmax;

pub(crate) use check::check_device;
pub use check::check_sampling;
pub use held::HeldLogits;
pub(crate) use logits::Logits;
pub use pause::Pause;
pub use plan::{MAX_STAGES, Plan, Stage};
pub(crate) use row::Row;
pub(crate) use sampler::{Progress, Sampler};
