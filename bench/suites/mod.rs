//! The suites. Each has its workloads, its contestants, its tables and its targets.

mod backlog;
mod blocked;
mod builds;
mod decode;
mod fetching;
mod footprint;
mod latency;
mod operations;
mod parallel;
mod proxy;
mod push;
mod rolling;
mod rounds;
mod runs;
mod scale;
mod throughput;
mod transactions;
mod zookeeper;

use clap::ValueEnum;

use crate::{Result, report::Report, stage::Stage};

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Drain a backlog in partition order, with no work.
    Throughput,
    /// Follow a producer that keeps a steady pace.
    Latency,
    /// Work on many keys at once, in order per key.
    Parallel,
    /// Write one output for each input, exactly once and in order per key.
    Transactions,
    /// Grow the load tenfold, leave most partitions idle, and stop the client.
    Scale,
    /// Fetch from tiered storage, under a quota and from afar, and watch memory and idle requests.
    Fetching,
    /// Block some keys of a partition, restart the sidecar, and free them.
    Blocked,
    /// Push to an HTTP endpoint, beside two load generators.
    Push,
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
    /// What `--against` runs.
    #[value(skip)]
    Builds,
}

impl Suite {
    /// As on the command line.
    pub fn name(self) -> String {
        self.to_possible_value().map_or("builds".into(), |value| value.get_name().to_owned())
    }

    pub fn run(self, stage: &Stage, report: &mut Report) -> Result {
        match self {
            Self::Throughput => throughput::run(stage, report),
            Self::Latency => latency::run(stage, report),
            Self::Parallel => parallel::run(stage, report),
            Self::Transactions => transactions::run(stage, report),
            Self::Scale => scale::run(stage, report),
            Self::Fetching => fetching::run(stage, report),
            Self::Blocked => blocked::run(stage, report),
            Self::Push => push::run(stage, report),
            Self::Rolling => rolling::run(stage, report),
            Self::Zookeeper => zookeeper::run(stage, report),
            Self::Decode => decode::run(stage, report),
            Self::Operations => operations::run(stage, report),
            Self::Builds => builds::run(stage, report),
            Self::Footprint => footprint::run(stage, report),
        }
    }

    /// What the suite's broker sets beyond what every stage's does.
    pub fn broker_properties(self) -> &'static [&'static str] {
        match self {
            Self::Throughput | Self::Latency | Self::Parallel | Self::Transactions | Self::Scale | Self::Fetching => {
                &[]
            }
            Self::Blocked | Self::Push | Self::Zookeeper | Self::Decode | Self::Footprint | Self::Builds => &[],
            Self::Rolling => rolling::DEFAULT_GROUP_TIMINGS,
            Self::Operations => operations::DEFAULT_OFFSETS_TOPIC,
        }
    }

    pub fn workload_names() -> Vec<&'static str> {
        let throughput = throughput::PLAIN.iter().chain(throughput::VARIANTS).map(|workload| workload.name);
        let latency = latency::WORKLOADS.iter().map(|workload| workload.name);
        let parallel = parallel::WORKLOADS.iter().map(|workload| workload.name);
        let rolling = rolling::WORKLOADS.iter().map(|workload| workload.name);
        throughput
            .chain(latency)
            .chain(parallel)
            .chain(transactions::WORKLOADS)
            .chain(scale::WORKLOADS)
            .chain(fetching::WORKLOADS)
            .chain(blocked::WORKLOADS)
            .chain(push::WORKLOADS)
            .chain(rolling)
            .chain(decode::WORKLOADS)
            .chain(operations::WORKLOADS)
            .collect()
    }
}
