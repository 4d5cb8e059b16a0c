//! Loads models through the public API, from good files and from damaged ones.

mod bert;
mod damage;
mod families;
mod folder;
mod fused;
mod gguf;
mod images;
mod onnx;
mod pickle;
mod reference;
mod script;
mod seeded;
mod sentencepiece;
mod support;
mod vision;
