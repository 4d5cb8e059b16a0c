//! Loads models through the public API, from good files and from damaged ones.

mod bert;
mod damage;
mod folder;
mod fused;
mod gguf;
mod images;
mod onnx;
mod reference;
mod script;
mod support;
mod vision;
