//! Finds the gaps in a history.
//!
//! A **gap** is a time in which a partition has a record that is ready, and no record of it begins. So waiting for the
//! producer, or for a key's previous record, is no gap. A repeat does not end one.
//!
//! A partition **moves** in a handover if a record that begins in it goes to another process than the record before
//! did. Otherwise it **stays**, even if the group took it away and gave it back.
//!
//! A move's **drain** is the part of its gap in which the old process was still working on the partition. The commit
//! that follows is not part of it.

use super::history::{History, Step};

/// The longest gaps of one period. A figure is `None` if no partition stayed, or none moved.
#[derive(Default)]
pub struct Gaps {
    pub staying_ms: Option<f64>,
    pub moving_ms: Option<f64>,
    pub moving_less_drain_ms: Option<f64>,
    pub moves: usize,
    /// The moves in which a record was left undone below one that was done.
    pub moves_with_holes: usize,
}

struct Gap {
    end_ns: u64,
    length_ns: u64,
    /// Set if another process ended the gap.
    handed_over: Option<Move>,
}

struct Move {
    drain_ns: u64,
    has_hole: bool,
}

/// The gaps of each period between two marks. A gap counts in full toward the period in which it ends.
pub fn between(history: &History, marks_ns: &[u64]) -> Vec<Gaps> {
    let partitions: Vec<_> = history.partitions.iter().map(|steps| gaps_of(steps)).collect();
    let period = |marks_ns: &[u64]| {
        let mut longest = Gaps::default();
        for gaps in &partitions {
            longest.add_partition(gaps.iter().filter(|gap| (marks_ns[0]..marks_ns[1]).contains(&gap.end_ns)));
        }
        longest
    };
    marks_ns.windows(2).map(period).collect()
}

impl Gaps {
    fn add_partition<'a>(&mut self, gaps: impl Iterator<Item = &'a Gap> + Clone) {
        let moves: Vec<_> = gaps.clone().filter_map(|gap| gap.handed_over.as_ref()).collect();
        self.moves += moves.len();
        self.moves_with_holes += moves.iter().filter(|it| it.has_hole).count();
        for gap in gaps {
            if moves.is_empty() {
                raise(&mut self.staying_ms, gap.length_ns);
            } else {
                let drain_ns = gap.handed_over.as_ref().map_or(0, |it| it.drain_ns);
                raise(&mut self.moving_ms, gap.length_ns);
                raise(&mut self.moving_less_drain_ms, gap.length_ns.saturating_sub(drain_ns));
            }
        }
    }
}

fn raise(longest_ms: &mut Option<f64>, length_ns: u64) {
    *longest_ms = Some(longest_ms.unwrap_or(0.0).max(length_ns as f64 / 1e6));
}

/// The gap before each of a partition's steps but the first.
fn gaps_of(steps: &[Step]) -> Vec<Gap> {
    let mut gaps = Vec::new();
    // The earliest time at which any step that is still to begin was ready.
    let mut ready_ns = u64::MAX;
    for index in (1..steps.len()).rev() {
        let (before, after) = steps.split_at(index);
        let (previous, next) = (&before[index - 1].work, &after[0].work);
        ready_ns = ready_ns.min(after[0].ready_ns);
        let start_ns = previous.began_ns.max(ready_ns);
        let handed_over = (previous.member != next.member).then(|| {
            let drained_ns = before.iter().map(|step| step.work.finished_ns).fold(start_ns, u64::max);
            let highest_done = before.iter().map(|step| step.work.offset).max();
            let lowest_left = after.iter().map(|step| step.work.offset).min();
            Move { drain_ns: drained_ns - start_ns, has_hole: lowest_left < highest_done }
        });
        gaps.push(Gap { end_ns: next.began_ns, length_ns: next.began_ns.saturating_sub(start_ns), handed_over });
    }
    gaps
}
