//! Whether the sidecar's costs stay flat as its load grows or turns lopsided.

mod busy;
mod stopped;
mod tenfold;

use crate::{Result, contestant::Program, report::Report, stage::Stage};

pub const WORKLOADS: [&str; 3] = ["busy", "tenfold", "stopped"];

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    // `stopped` is last, since the broker takes a while to delete its thousands of files.
    for (name, run) in WORKLOADS.into_iter().zip([busy::run, tenfold::run, stopped::run]) {
        if stage.options.wants_workload(name) && stage.options.wants_program(Program::Outrigger) {
            stage.attempt(name, || run(stage, report));
        }
    }
    Ok(())
}
