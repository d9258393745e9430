//! One waiting record, as an operator or a verdict finds and moves it.

use std::time::Instant;

use super::{LaneId, Lanes, ONLY};
use crate::delivery::{
    failures::{Failures, Hindrance},
    ledger::Slot,
    policy::Ordering,
    snapshot::RecordState,
};

impl Lanes {
    /// The lane that the record waits in, and its place there. None if the cursor has not passed it.
    pub fn place_of(&self, slot: Slot, key: Option<&[u8]>) -> Option<(LaneId, usize)> {
        let place = |id: LaneId| {
            Some((id, self.lanes[id as usize].waiting.binary_search_by_key(&slot.offset, |s| s.offset).ok()?))
        };
        match (self.ordering, key) {
            (Ordering::Partition, _) => place(ONLY),
            (Ordering::Key { .. }, Some(key)) => place(*self.by_key.get(&self.hash(key))?),
            _ => place(*self.by_offset.get(&slot.offset)?),
        }
    }

    /// What the lane's first waiting record waits for, unless it is rejected.
    pub fn obstacle(&self, id: LaneId, now: Instant) -> RecordState {
        let lane = &self.lanes[id as usize];
        match lane.not_before {
            Some(due) => RecordState::of(Hindrance::Until(due, lane.wait), now),
            None if lane.listed && self.too_large[0].iter().any(|&(.., large)| large == id) => RecordState::TooLarge,
            None => RecordState::Waiting,
        }
    }

    /// Ends the back-off of the record's lane.
    pub fn hasten(&mut self, slot: Slot, key: Option<&[u8]>, failures: &Failures) {
        if let Some((id, _)) = self.place_of(slot, key) {
            self.end_wait(id, failures);
        }
    }

    /// A record that waits in the lane has been rejected, so its back-off is over. Returns when that would have ended.
    pub fn stop_at_rejected(&mut self, id: LaneId, failures: &Failures) -> Option<Instant> {
        self.unlist(id);
        self.end_wait(id, failures)
    }

    pub(super) fn unlist(&mut self, id: LaneId) {
        if std::mem::take(&mut self.lanes[id as usize].listed) {
            self.ready.retain(|&ready| ready != id);
            self.untried.retain(|&untried| untried != id);
            for lanes in &mut self.too_large {
                lanes.retain(|&(.., large)| large != id);
            }
        }
    }

    /// Takes the record out of its lane. Returns false if it is in none yet.
    pub fn remove(&mut self, slot: Slot, key: Option<&[u8]>, failures: &Failures) -> bool {
        let Some((id, index)) = self.place_of(slot, key) else { return false };
        if index == 0 {
            // Its back-off and its size held up the lane, and say nothing of the next record.
            self.unlist(id);
            self.lanes[id as usize].not_before = None;
        }
        self.remove_waiting(id, slot, failures);
        true
    }
}
