//! The suites. Each has its workloads, its contestants, its tables and its targets.

mod decode;
mod footprint;
mod latency;
mod operations;
mod parallel;
mod rolling;
mod rounds;
mod throughput;
mod zookeeper;

use clap::ValueEnum;

use crate::{Result, stage::Stage};

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Drain a backlog in partition order, with no work.
    Throughput,
    /// Follow a producer that keeps a steady pace.
    Latency,
    /// Work on many keys at once, in order per key.
    Parallel,
    /// Restart the members of a group one by one, under a steady load.
    Rolling,
    /// Drain a backlog in a group that ZooKeeper coordinates, and in a classic one.
    Zookeeper,
    /// Drain a backlog of Avro or Protobuf as JSON, and as dicts in Python.
    Decode,
    /// Have the monitor follow many groups, and scrape a busy sidecar's metrics.
    Operations,
    /// Weigh the binary, time its start, and watch it idle.
    Footprint,
}

impl Suite {
    pub fn run(self, stage: &Stage) -> Result {
        match self {
            Self::Throughput => throughput::run(stage),
            Self::Latency => latency::run(stage),
            Self::Parallel => parallel::run(stage),
            Self::Rolling => rolling::run(stage),
            Self::Zookeeper => zookeeper::run(stage),
            Self::Decode => decode::run(stage),
            Self::Operations => operations::run(stage),
            Self::Footprint => footprint::run(stage),
        }
    }

    /// What the suite's broker sets beyond the properties of the tests' broker.
    pub fn broker_properties(self) -> &'static [&'static str] {
        match self {
            Self::Throughput | Self::Latency | Self::Parallel | Self::Zookeeper | Self::Decode | Self::Footprint => &[],
            Self::Rolling => rolling::DEFAULT_GROUP_TIMINGS,
            Self::Operations => operations::DEFAULT_OFFSETS_TOPIC,
        }
    }

    pub fn workload_names() -> Vec<&'static str> {
        let throughput = throughput::WORKLOADS.iter().map(|workload| workload.name);
        let latency = latency::WORKLOADS.iter().map(|workload| workload.name);
        let parallel = parallel::WORKLOADS.iter().map(|workload| workload.name);
        let rolling = rolling::WORKLOADS.iter().map(|workload| workload.name);
        throughput
            .chain(latency)
            .chain(parallel)
            .chain(rolling)
            .chain(decode::WORKLOADS)
            .chain(operations::WORKLOADS)
            .collect()
    }
}
