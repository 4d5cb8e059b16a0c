//! Loads models through the public API, from good files and from damaged ones.

mod damage;
mod families;
mod folder;
mod fused;
mod gguf;
mod pickle;
mod reference;
mod script;
mod seeded;
mod sentencepiece;
mod support;
