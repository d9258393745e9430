//! What watching costs: the monitor's memory and answers, and a scrape of the sidecar's metrics.

mod commits;
mod monitor;
mod scrapes;

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::{Result, report::Report, stage::Stage};

pub const WORKLOADS: [&str; 2] = ["monitor", "scrapes"];

/// Kafka's own number. The monitor has a queue for each partition.
pub const DEFAULT_OFFSETS_TOPIC: &[&str] = &["offsets.topic.num.partitions=50"];

/// Reaching it fails the benchmark.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    // First, since the broker compacts the monitor's million commits afterwards.
    if stage.options.wants_workload("scrapes") {
        scrapes::run(stage, report)?;
    }
    if stage.options.wants_workload("monitor") {
        monitor::run(stage, report)?;
    }
    Ok(())
}

/// The body, over a new connection. Any status but 200 is an error.
fn get(address: &str, path: &str) -> Result<String> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    socket.read_to_string(&mut response)?;
    let head = response.find("\r\n\r\n").ok_or("the response has no head")?;
    match response.split(' ').nth(1) {
        Some("200") => Ok(response.split_off(head + 4)),
        status => Err(format!("{path} gave the status {}", status.unwrap_or_default()).into()),
    }
}
