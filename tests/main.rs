//! Drives the real binary against a real Apache Kafka, and checks the results through other clients.
//!
//! One binary, so that the cases share one broker. They mostly wait: run them with `scripts/test`, which installs
//! what they need and sets many threads.

mod support;

mod access;
mod cli;
mod commits;
mod examples;
mod limits;
mod log_shapes;
mod malformed;
mod outages;
mod probes;
mod pull;
mod rebalance;
mod records;
mod settings;
mod settlements;
mod shutdown;
mod subscriptions;
mod tail;
mod windows;
