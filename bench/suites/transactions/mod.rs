//! Read, transform and write: one output for each input, in order per key, as a `read_committed` reader sees them.

mod outputs;
mod slow;
mod transform;

use crate::{
    Result,
    contestant::{Contestant, Program},
    report::Report,
    stage::Stage,
};

pub const WORKLOADS: [&str; 2] = [transform::NAME, slow::NAME];

const EXACTLY_ONCE: Contestant = Contestant::new("Outrigger, Rust client, exactly once", Program::Outrigger)
    .with(&["ordering=key", "exactly_once=true"]);

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    if stage.options.wants_workload(transform::NAME) {
        stage.attempt(transform::NAME, || transform::run(stage, report));
    }
    if stage.options.wants_workload(slow::NAME) {
        stage.attempt(slow::NAME, || slow::run(stage, report));
    }
    Ok(())
}
