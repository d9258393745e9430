//! Which lanes are held up, and by what. These look at every lane, so they serve to explain and not to hand out work.

use std::collections::BTreeSet;

use super::{Lane, LaneId, Lanes, Wait};
use crate::delivery::{
    failures::{Failures, Hindrance},
    ledger::Slot,
};

impl Lane {
    /// It waits for a retry, a dead letter or an operator. One that waits for its rate limit is only slow.
    pub(super) fn is_blocked(&self, failures: &Failures) -> bool {
        self.not_before.is_some() && self.wait != Wait::Limit
            || self.waiting.front().is_some_and(|head| failures.rejected(head.offset).is_some())
    }
}

impl Lanes {
    /// Those whose next record was too large for a client.
    pub(super) fn set_aside_lanes(&self) -> BTreeSet<LaneId> {
        self.too_large[0].iter().map(|&(.., id)| id).collect()
    }

    /// Each lane whose first waiting record has failed or cannot go, with that record.
    pub fn blocked(&self, failures: &Failures) -> impl Iterator<Item = (LaneId, Slot)> {
        let too_large = self.set_aside_lanes();
        self.lanes.iter().filter_map(move |(id, lane)| {
            let (id, &head) = (id as LaneId, lane.waiting.front()?);
            (lane.is_blocked(failures) || failures.is_troubled(head.offset) || too_large.contains(&id))
                .then_some((id, head))
        })
    }

    /// The offset of the first waiting record of each lane that is held back for a time.
    pub fn waits(&self) -> impl Iterator<Item = (i64, Hindrance)> {
        let wait = |lane: &Lane| Some((lane.waiting.front()?.offset, Hindrance::Until(lane.not_before?, lane.wait)));
        self.lanes.iter().filter_map(move |(_, lane)| wait(lane))
    }

    /// Those that are held, waiting or shelved.
    pub fn records(&self, id: LaneId) -> u64 {
        let lane = &self.lanes[id as usize];
        let shelved = lane.key.and_then(|key| self.shelves.get(key)).map_or(0, |shelf| shelf.records());
        u64::from(lane.held) + lane.waiting.len() as u64 + shelved
    }
}
