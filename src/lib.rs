//! Outrigger is a sidecar that owns an application's Kafka consumer group and streams its records over gRPC.
//!
//! Its interfaces are the `outrigger` command and the proto files. `docs/architecture.md` describes the modules.

mod address;
mod admin;
mod api;
mod backoff;
mod budget;
mod checkpoint;
mod cli;
mod config;
mod connections;
mod counters;
mod decode;
mod delivery;
mod error;
mod fetch;
mod group;
mod grpc;
mod http;
mod http_client;
mod identity;
mod jobs;
mod kafka;
mod lag;
#[cfg(test)]
mod layers;
mod log_queue;
mod model;
mod monitor;
mod publish;
mod push;
mod secret;
mod subscription;
mod tail;
mod tools;
mod webhook;

#[allow(clippy::all, dead_code, reason = "generated")]
mod proto {
    tonic::include_proto!("outrigger.v1");
}

/// Runs the `outrigger` command on the process's arguments, and ends the process. It is public for `main` alone.
#[doc(hidden)]
pub fn run() -> ! {
    kafka::exit_now(cli::run())
}
