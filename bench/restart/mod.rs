//! One rolling restart of a group under a steady load, measured and checked.
//!
//! A restart of one member has two **handovers**. The first begins with its SIGTERM, and the others take its
//! partitions. The second begins with the start of its replacement, to which the others give some up. Each lasts until
//! the group has settled, as a replacement that came at once would mostly inherit the partitions with no revoke.

mod gaps;
mod group;
mod history;
mod load;
mod member;

use std::{thread, time::Duration};

pub use self::{gaps::Gaps, load::RECORDS_PER_SECOND, member::Entrant};
use self::{group::Group, history::History};
use crate::{
    Result,
    keys::Keys,
    payload::now_ns,
    stage::Stage,
    topic::{Shape, Topic},
};

pub const MEMBERS: usize = 3;

/// Each partition has about two records in work, and few keys. So it often moves with one record still waiting behind
/// its key while later ones are done, which an offset alone cannot commit.
pub const SHAPE: Shape = Shape { keys: Some(Keys::Uniform(240)), work_us: (0, 100_000), ..Shape::new(12, 0, 100) };

/// Measured before the first handover, to show the gaps that the machine causes by itself.
const CALM: Duration = Duration::from_secs(2);

pub struct Outcome {
    pub records: u64,
    pub repeats: usize,
    /// The share of the records that finished after a later one of their partition.
    pub overtaken: f64,
    pub calm: Gaps,
    /// Two for each member that was restarted.
    pub handovers: Vec<Gaps>,
}

pub fn measure(stage: &Stage, entrant: Entrant) -> Result<Outcome> {
    let topic = Topic::create(stage, SHAPE);
    let mut group = Group::new(stage, entrant, &topic.name);
    let restarts = if stage.options.quick { 1 } else { MEMBERS };
    let (records, marks_ns) = load::during(stage, &topic, || roll(&mut group, restarts))?;

    // Before the members stop, whose commits on shutdown could make up for a missing one.
    Topic { name: topic.name.clone(), shape: Shape { records, ..SHAPE } }.check_committed(stage, &group.name)?;
    let history = History::check(group.stop_all()?, records)?;
    let mut periods = gaps::between(&history, &marks_ns);
    let calm = periods.remove(0);
    Ok(Outcome { records, repeats: history.repeats, overtaken: history.overtaken(), calm, handovers: periods })
}

/// Returns the times at which the calm and each handover began, and at which the last one ended.
fn roll(group: &mut Group, restarts: usize) -> Result<Vec<u64>> {
    (0..MEMBERS).try_for_each(|_| group.start_member())?;
    group.settle()?;
    let mut marks_ns = vec![now_ns()];
    thread::sleep(CALM);
    for _ in 0..restarts {
        marks_ns.push(now_ns());
        group.stop_oldest()?;
        group.settle()?;
        marks_ns.push(now_ns());
        group.start_member()?;
        group.settle()?;
    }
    marks_ns.push(now_ns());
    Ok(marks_ns)
}
