//! The HTTP port: probes, metrics and the status pages.

mod gauges;
pub mod page;
mod server;

pub use server::{Ports, routes, spawn};
