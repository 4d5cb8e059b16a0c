//! Runs plugins in WebAssembly, within limits.
