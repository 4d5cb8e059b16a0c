//! The commands that act on a running server, through its admin API.

pub mod audit;
pub mod binding;
mod client;
pub mod key;
pub mod logs;
pub mod model;
pub mod plugin;
mod table;
pub mod tenant;
pub mod trace;
pub mod usage;

pub use client::{Client, Connection};
pub use table::{Table, printable};
