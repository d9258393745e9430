//! The suites. Each has its workloads, its contestants, its tables and its targets.

mod latency;
mod parallel;
mod rounds;
mod throughput;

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
}

impl Suite {
    pub fn run(self, stage: &Stage) -> Result {
        match self {
            Self::Throughput => throughput::run(stage),
            Self::Latency => latency::run(stage),
            Self::Parallel => parallel::run(stage),
        }
    }

    pub fn workload_names() -> Vec<&'static str> {
        let throughput = throughput::WORKLOADS.iter().map(|workload| workload.name);
        let latency = latency::WORKLOADS.iter().map(|workload| workload.name);
        let parallel = parallel::WORKLOADS.iter().map(|workload| workload.name);
        throughput.chain(latency).chain(parallel).collect()
    }
}
