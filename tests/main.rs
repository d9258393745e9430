//! Drives the real binary against a real Apache Kafka, and checks the results through other clients.
//!
//! One binary, so that the cases share one broker. They mostly wait: run them with `scripts/test`, which installs
//! what they need and sets many threads.

// The simulation uses parts that the fault suite does not.
#[allow(dead_code)]
mod history;
mod support;

mod access;
mod blocked_io;
mod checkpoints;
mod cli;
mod clients;
mod commits;
mod confirmations;
mod connections;
mod dead_letters;
mod decoding;
mod docs;
mod examples;
mod faults;
mod fetching;
mod filters;
mod hostile_requests;
mod lifecycle;
mod limits;
mod log_shapes;
mod malformed;
mod migrations;
mod operations;
mod ordering;
mod outages;
mod outputs;
mod policies;
mod postgres;
mod probes;
mod production;
mod pull;
mod push;
mod rebalance;
mod records;
mod refused_commits;
mod retries;
mod sandbox;
mod settings;
mod settlements;
mod shutdown;
mod subscriptions;
mod suspects;
mod tail;
mod tutorial;
mod windows;
mod zookeeper;
