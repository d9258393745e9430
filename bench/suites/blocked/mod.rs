//! What blocked keys cost the rest of their partition, what a restart forgets of them, and what it takes to free them.
//!
//! Every case reads one partition in key order, with the default memory budget.

mod freed;
mod parked;
mod pod;
mod restarted;

use std::iter;

use fastrand::Rng;

use super::runs::Runs;
use crate::{
    Result,
    contestant::Program,
    keys::Keys,
    report::{Report, number},
    stage::Stage,
    topic::{Shape, Topic},
};

pub const WORKLOADS: [&str; 6] = ["parked", "parked-10x", "many-failing", "long-wait", "freed", "freed-together"];

const LARGE_VALUE_BYTES: usize = 10_000;
const SMALL_VALUE_BYTES: usize = 100;

/// The lane that has a tenth of the records in `with_hot_key`. Its first record is at offset 0.
const HOT_LANE: u32 = 0;
/// How many keys share the other records.
const OTHER_KEYS: u32 = 10_000;

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let cases: [fn(&Stage, &mut Report, &str) -> Result; 6] = [
        |stage, report, name| parked::run(stage, report, name, 100_000, &[]),
        // Larger batches take fewer requests, so the 10 GB load sooner.
        |stage, report, name| parked::run(stage, report, name, 1_000_000, &[("batch.size", "1000000")]),
        restarted::many_failing,
        restarted::long_wait,
        freed::hot_key,
        freed::together,
    ];
    for (name, run) in WORKLOADS.into_iter().zip(cases) {
        if stage.options.wants_workload(name) && stage.options.wants_program(Program::Outrigger) {
            stage.attempt(name, || run(stage, report, name));
        }
    }
    Ok(())
}

/// Why a run ended without its figures. It is a result and no failure, since an older sidecar is expected to give it.
#[derive(Debug, thiserror::Error)]
enum Halt {
    /// With this many records done.
    #[error("stalled at {}", whole(*.0))]
    Stalled(u64),
    #[error("the sidecar has no Retry with `all`")]
    NoRetryOfAll,
}

/// As `Runs::play`. If a run halts, this reports that under `title` and gives `None`.
fn play<T>(
    stage: &Stage,
    report: &mut Report,
    name: &str,
    title: &str,
    run: impl Fn() -> Result<T>,
) -> Result<Option<Runs<T>>> {
    let runs = Runs::play(stage, name, || match run() {
        Ok(found) => Ok(Ok(found)),
        Err(error) => error.downcast::<Halt>().map(Err),
    })?;
    match runs.0.into_iter().collect::<std::result::Result<Vec<T>, Box<Halt>>>() {
        Ok(found) => Ok(Some(Runs(found))),
        Err(halt) => {
            report.table(title, ["Result"], [[halt.to_string()]]);
            report.miss(&format!("Blocked keys, `{name}`"), &halt.to_string());
            Ok(None)
        }
    }
}

/// The lane of each record: `HOT_LANE` for every tenth, and one of the others at random for the rest.
fn with_hot_key(records: u64) -> Vec<u32> {
    let mut rng = Rng::with_seed(1);
    (0..records).map(|offset| if offset.is_multiple_of(10) { HOT_LANE } else { rng.u32(1..=OTHER_KEYS) }).collect()
}

/// How many records of `with_hot_key` are not the hot key's.
fn healthy_records(lanes: &[u32]) -> u64 {
    lanes.iter().filter(|&&lane| lane != HOT_LANE).count() as u64
}

/// The lane of each record: each of `keys` comes `per_key` times, at random places.
fn shuffled(keys: u32, per_key: u32) -> Vec<u32> {
    let mut lanes: Vec<_> = (0..keys).flat_map(|lane| iter::repeat_n(lane, per_key as usize)).collect();
    Rng::with_seed(1).shuffle(&mut lanes);
    lanes
}

/// Loads a topic for `action`, and deletes it even if that fails, since it may take gigabytes. `settings` are the
/// producer's.
fn with_topic<T>(
    stage: &Stage,
    lanes: &[u32],
    value_bytes: usize,
    settings: &[(&str, &str)],
    action: impl FnOnce(&Topic) -> Result<T>,
) -> Result<T> {
    // One lane more than is written, for `spare_lane`.
    let keys = lanes.iter().max().map_or(1, |highest| highest + 2);
    let shape = Shape { keys: Some(Keys::Uniform(keys)), ..Shape::new(1, lanes.len() as u64, value_bytes) };
    let topic = Topic::load_lanes(stage, shape, lanes, settings)?;
    let found = action(&topic);
    topic.delete(stage)?;
    found
}

/// A lane that `with_topic` has left empty.
fn spare_lane(topic: &Topic) -> u32 {
    topic.shape.lanes() - 1
}

fn whole(count: u64) -> String {
    number(Some(count as f64), 0)
}
