//! Records that return to their lanes after they were acked.

use super::{LaneId, Lanes, ONLY};
use crate::{
    delivery::{ledger::Slot, policy::Ordering},
    model::Record,
};

impl Lanes {
    /// As `identity`, for the lane that the record belongs in, whether or not that exists now.
    pub fn identity_of(&self, record: &Record<'_>) -> Option<u64> {
        if self.ordering == Ordering::Partition { Some(0) } else { self.key_of(record) }
    }

    /// The record waits again, in its place. `held_in` is its lane if it still counts as held there. Call `review` once
    /// all such records are back.
    pub fn bring_back(&mut self, slot: Slot, record: &Record<'_>, held_in: Option<LaneId>) -> LaneId {
        let key = self.key_of(record);
        let known = match self.ordering {
            Ordering::Partition => Some(ONLY),
            _ => held_in.or_else(|| self.by_key.get(&key?).copied()),
        };
        let id = known.unwrap_or_else(|| self.open_empty(key));
        self.unlist(id);
        let lane = &mut self.lanes[id as usize];
        lane.held += u32::from(held_in.is_none());
        lane.is_disordered = true;
        self.put_back(id, slot);
        id
    }

    /// Whether an earlier record of this held one's lane has come back, so that an ack of it must not count.
    #[inline]
    pub fn has_earlier_back(&self, id: LaneId, slot: Slot) -> bool {
        let lane = &self.lanes[id as usize];
        lane.is_disordered && lane.waiting.front().is_some_and(|head| head.offset < slot.offset)
    }
}
