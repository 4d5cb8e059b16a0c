//! Loads models through the public API, from good files and from damaged ones.

mod damage;
mod folder;
mod fused;
mod gguf;
mod images;
mod reference;
mod script;
mod support;
mod vision;
