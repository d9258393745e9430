//! The lanes that are blocked: their first record has failed, is put off or rejected, or is too large for any client.

use std::collections::BTreeMap;

use super::{Delivery, ledger::Slot, partition::Partition, policy::Ordering};
use crate::checkpoint::Counts;

#[derive(Clone, Copy)]
pub struct Blocked {
    pub head: Slot,
    /// Those that have been fetched, with the head and the shelved ones.
    pub records: u64,
}

impl Delivery {
    /// Oldest first. If anything has failed, this looks at every lane.
    pub(super) fn blocked_lanes(&self, partition: &Partition) -> Vec<Blocked> {
        let Partition { lanes, failures, ledger, .. } = partition;
        if failures.is_empty() && lanes.largest_set_aside().is_none() {
            return Vec::new();
        }
        let mut heads: BTreeMap<_, _> = lanes.blocked(failures).collect();
        // A lane stays blocked while its record is tried again.
        for held in partition.leases.iter().rev().flat_map(|id| self.leases[id].records.iter().rev()) {
            if held.out && failures.is_troubled(held.slot.offset) {
                heads.insert(held.lane, held.slot);
            }
        }
        let is_one_lane = partition.lanes.ordering() == Ordering::Partition;
        let records = |lane| if is_one_lane { ledger.records() as u64 } else { lanes.records(lane) };
        let met = heads.into_iter().map(|(lane, head)| Blocked { head, records: records(lane) });
        let unmet = failures.inherited_holds().filter_map(|(offset, _)| ledger.find(offset));
        let mut blocked: Vec<_> = met.chain(unmet.map(|head| Blocked { head, records: 1 })).collect();
        blocked.sort_unstable_by_key(|blocked| blocked.head.offset);
        blocked.truncate(if is_one_lane { 1 } else { usize::MAX });
        blocked
    }

    pub(super) fn counts(&self, partition: &Partition, blocked: &[Blocked]) -> Counts {
        let Partition { ledger, inherited, .. } = partition;
        let (base, shelved) = (partition.commit_point().offset, partition.shelved());
        // Gaps in what was only read ahead are left out, so that a partition with nothing done counts nothing.
        // Beside a blocked key they count, or a transaction's last marker would look like work for ever.
        let top = if inherited.is_spent() && blocked.is_empty() {
            ledger.done_below().max(base)
        } else {
            ledger.position().offset
        };
        let not_done = ledger.records_below(top) as u64 + shelved;
        let any_blocked = !blocked.is_empty() || partition.failures.inherited_holds().next().is_some();
        // Records that no lane has counted are those of the previous owner's lanes, which were mostly blocked.
        let uncounted = if any_blocked { inherited.uncounted.min(shelved) } else { 0 };
        Counts {
            done: ((top - base + inherited.offsets_ahead()) as u64).saturating_sub(not_done),
            blocked: blocked.iter().map(|lane| lane.records).sum::<u64>() + uncounted,
            blocks_all: any_blocked && partition.lanes.ordering() == Ordering::Partition,
        }
    }
}
