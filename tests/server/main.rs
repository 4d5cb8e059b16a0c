//! Drives the `sconce` binary from outside, mostly on the scripted model.

mod harness;

mod api_faults;
mod generation_faults;
mod http;
mod load;
mod logs;
mod plugin_set;
mod real_model;
mod requests;
mod sampling;
mod start_up;
mod streams;
