//! Turns files into a model and its tokenizer.
//!
//! [`load`] is the way in. It finds the files, reads them as a checkpoint, and builds the decoder
//! and the [`Tokenizer`] side by side.

mod checkpoint;
mod decoder;
#[allow(dead_code)]
mod encoder;
mod error;
mod fields;
mod files;
mod gguf;
mod info;
mod load;
mod model;
mod script;
mod source;
mod tokenizer;

pub use error::Error;
pub use info::ModelInfo;
pub use load::{Footprint, LoadOptions, LoadedModel, ModelFiles, load};
pub use model::{Chunk, Model, PAGE_TOKENS};
pub use tokenizer::{Marker, Segment, Tokenizer};
