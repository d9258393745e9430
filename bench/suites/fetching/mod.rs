//! Fetching from a broker that is not near, fast and generous, and what fetching costs in memory and while idle.

mod clients;
mod distant;
mod idle;
mod many;
mod memory;
mod quota;
mod tiered;

use super::runs::{Runs, mib};
use crate::{
    Result,
    contestant::{Contestant, Program},
    report::Report,
    stage::Stage,
};

pub const WORKLOADS: [&str; 8] =
    ["tiered", "quota", "distant", "idle", memory::BEHIND.name, memory::LARGE.name, memory::SHRUNK.name, "many"];

const OURS: Contestant = Contestant::OUTRIGGER;
/// These put back the defaults that the program changes for a drain on loopback.
const PEER: Contestant = Contestant::new("confluent-kafka", Program::ConfluentKafka).with(&[
    "fetch.wait.max.ms=500",
    "fetch.queue.backoff.ms=1000",
    "auto.commit.interval.ms=5000",
]);

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let cases: [fn(&Stage, &mut Report) -> Result; 8] = [
        tiered::run,
        quota::run,
        distant::run,
        idle::run,
        |stage, report| memory::BEHIND.run(stage, report),
        |stage, report| memory::LARGE.run(stage, report),
        |stage, report| memory::SHRUNK.run(stage, report),
        many::run,
    ];
    for (name, run) in WORKLOADS.into_iter().zip(cases) {
        if stage.options.wants_workload(name) && stage.options.wants_program(Program::Outrigger) {
            stage.attempt(name, || run(stage, report));
        }
    }
    Ok(())
}
