//! Drives the `sconce` binary from outside, mostly on the scripted model.

mod harness;

mod access;
mod admin;
mod api_faults;
mod bodies;
mod capabilities;
mod chains;
mod commands;
mod constraints;
mod devices;
mod durability;
mod encoders;
mod formats;
mod generation_faults;
mod guards;
mod http;
mod images;
mod jobs;
mod live;
mod load;
mod logs;
mod metrics;
mod mounts;
mod onnx;
mod plugin_set;
mod plugin_test;
mod proxies;
mod real_model;
mod requests;
mod samplers;
mod sampling;
mod start_up;
mod streams;
mod tenants;
