//! Picks the one record that goes out while the breaker is open.

use super::{LaneId, Lanes, ONLY, must_wait};
use crate::delivery::{breaker::Probe, draft::Draft, failures::Failures, ledger::Ledger, policy::Ordering};

impl Lanes {
    pub(super) fn fill_probe(
        &mut self,
        Probe { stride, retry }: Probe,
        draft: &mut Draft,
        ledger: &mut Ledger,
        failures: &mut Failures,
    ) {
        if self.ordering == Ordering::Partition {
            if retry || self.lanes[ONLY as usize].waiting.front().is_none_or(|head| !failures.has_failed(head.offset)) {
                self.fill_in_order(draft, ledger, failures);
            }
            return;
        }
        let wanted = self.untried.len() + stride + 1;
        while self.untried.len() < wanted
            && let Some((slot, record)) = ledger.next_unseen()
        {
            let key = self.key_of(&record);
            if self.has_shelf(key) {
                self.pass_to_shelf(slot, key, ledger, failures);
                continue;
            }
            let known = key.and_then(|key| self.by_key.get(&key)).copied();
            let id: LaneId = known.unwrap_or_else(|| self.open_empty(key));
            if known.is_none() && !must_wait(&record, failures) {
                self.lanes[id as usize].listed = true;
                self.untried.push(id);
            }
            self.queue(id, slot, &record, &mut draft.met, failures);
            ledger.pass_unseen();
        }
        if !self.untried.is_empty() {
            self.take_untried(draft, ledger, failures, 1);
        } else if retry {
            self.take_ready(draft, ledger, failures, 1);
        }
    }

    pub(super) fn take_untried(&mut self, draft: &mut Draft, ledger: &Ledger, failures: &Failures, max_per_lane: u32) {
        while let Some(id) = self.untried.pop() {
            if !self.take_listed(id, draft, ledger, failures, max_per_lane) {
                return self.untried.push(id);
            }
        }
    }
}
