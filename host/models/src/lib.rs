//! Turns files into a model and its tokenizer.
//!
//! [`ModelFiles`] is the way in. It finds the files, reads them as a checkpoint, and builds the
//! decoder and the [`Tokenizer`] side by side.

mod bert;
mod chat;
mod checkpoint;
mod decoder;
mod encoder;
mod error;
mod fields;
mod files;
mod fit;
mod gguf;
mod info;
mod load;
mod model;
mod onnx;
mod script;
mod source;
mod task;
mod tokenizer;
mod vision;

pub use chat::read_chat_template;
pub use error::Error;
pub use info::ModelInfo;
pub use load::{Footprint, LoadOptions, LoadedModel, ModelFiles, OpenOptions, load};
pub use model::{Chunk, Model, PAGE_TOKENS};
pub use source::pull;
pub use task::{Input, Task, normalize};
pub use tokenizer::{Marker, Segment, Tokenizer};
pub use vision::{Embedded, Image, ImageReader, Piece, Progress, Size, Tile};
