//! `max_rate_per_key`. A key that has used up its rate just waits in its lane, so order holds and others go on.

use std::time::Instant;

use super::{LaneId, Lanes, Wait};
use crate::delivery::{draft::Draft, failures::Failures};

impl Lanes {
    /// How many records of the key the draft may have in all, or else when it may have one.
    #[inline]
    pub(super) fn allowance(&self, key: Option<u64>, draft: &Draft) -> Result<u32, Instant> {
        let Some((rate, key)) = draft.room.rate_per_key.zip(key) else { return Ok(u32::MAX) };
        let records = self.pacers.get(&key).copied().unwrap_or_default().allowance(rate, draft.room.now)?;
        Ok(records.try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn wait_for_rate(&mut self, id: LaneId, until: Instant, draft: &mut Draft) {
        self.delay(id, until, Wait::Limit);
        draft.met.delayed.push((until, id));
    }

    /// Counts the records of a finished draft against their keys.
    pub(super) fn spend_rates(&mut self, draft: &Draft) {
        let Some(rate) = draft.room.rate_per_key else { return };
        for key in draft.held.iter().filter_map(|held| self.lanes[held.lane as usize].key) {
            self.pacers.entry(key).or_default().spend(1, rate, draft.room.now);
        }
    }

    /// A key that has been quiet for long enough needs no memory.
    pub fn forget_idle_keys(&mut self, rate: Option<f64>, now: Instant) {
        self.pacers.retain(|_, pacer| rate.is_some_and(|rate| !pacer.is_full(rate, now)));
        if self.pacers.len() < self.pacers.capacity() / 4 {
            self.pacers.shrink_to_fit();
        }
    }

    /// The limit has changed, so each lane that waits for it asks again.
    pub fn wake_limited(&mut self, failures: &Failures) {
        let limited = self.lanes.iter().filter(|(_, lane)| lane.not_before.is_some() && lane.wait == Wait::Limit);
        for id in limited.map(|(id, _)| id as LaneId).collect::<Vec<_>>() {
            self.end_wait(id, failures);
        }
    }
}
