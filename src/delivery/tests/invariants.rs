//! What the simulation checks of delivery's own state.

use std::{collections::BTreeSet, time::Instant};

use crate::{delivery::*, model::*};

impl Delivery {
    pub fn has_lease(&self, id: LeaseId) -> bool {
        self.leases.contains_key(&id)
    }

    /// `batches` are one response that the client has just been sent.
    pub fn assert_within_window(&self, id: ClientId, batches: &[Batch]) {
        let Some(client) = self.clients.get(&id) else { return };
        let window = client.options.window;
        assert!(client.held_records <= window.max_records.unwrap_or(u32::MAX) as usize);
        assert!(client.held_bytes <= window.max_bytes.unwrap() as usize || client.held_records == 1);
        if window.gather.is_some_and(|gather| gather.across_partitions) {
            assert!(batches.iter().map(Batch::len).sum::<usize>() <= window.fill().unwrap().records);
        }
        let mut wire_bytes = 0;
        for batch in batches {
            assert!(batch.len() <= window.max_batch_records.unwrap_or(u32::MAX) as usize);
            wire_bytes += Batch::framing(&batch.partition)
                + batch.records().map(|(record, _)| record.wire_size(client.options.text)).sum::<usize>();
            // The partition may have been dropped in the same turn.
            let Some(lease) = self.leases.get(&batch.lease.unwrap()) else { continue };
            match self.policy.ordering {
                Ordering::Partition => {
                    assert!(self.partitions[&lease.partition].leases.len() <= window.batches_per_partition());
                }
                Ordering::Key { max_per_key } => {
                    for key in batch.records().filter_map(|(record, _)| record.key).collect::<BTreeSet<_>>() {
                        let of_key = batch.records().filter(|(record, _)| record.key == Some(key));
                        assert!(of_key.count() <= max_per_key as usize);
                    }
                }
                Ordering::None => {}
            }
        }
        assert!(wire_bytes <= window.message_bytes());
    }

    /// Of the partition with this number, and whether all of its state is committed.
    pub fn report_of(&self, number: i32, now: Instant) -> Option<(PartitionReport, bool)> {
        let (&id, partition) = self.partitions.iter().find(|(_, it)| it.name().partition == number)?;
        Some((self.report(id, now), !partition.has_unstored_changes()))
    }

    /// About what the records take that cannot be shelved, since they have failed or block a lane.
    pub fn pinned_bytes(&self) -> usize {
        let pinned = |partition: &Partition| {
            let heads: BTreeSet<_> = self.blocked_lanes(partition).iter().map(|it| it.head.offset).collect();
            let is_pinned =
                |it: &Record<'_>| heads.contains(&it.offset) || partition.failures.attempts().contains_key(&it.offset);
            partition.ledger.not_done().filter(is_pinned).map(|record| record.size() + 1000).sum::<usize>()
        };
        self.partitions.values().map(pinned).sum()
    }

    pub fn has_long_waits(&self, now: Instant) -> bool {
        self.timers.last().is_some_and(|&(due, _)| due > now + super::rig::secs(1000.0))
    }

    pub fn is_idle(&self) -> bool {
        self.partitions
            .values()
            .all(|it| it.ledger.records() == 0 && it.lanes.shelves.is_empty() && it.progress.stored().is_some())
    }

    /// Once all is done, every count must be back at zero.
    pub fn assert_empty(&self) {
        assert_eq!(self.load, Default::default());
        assert!(self.leases.is_empty() && self.clients.values().all(|it| it.held_records + it.held_bytes == 0));
        assert!(
            self.partitions.values().all(|it| it.bytes() + it.held + it.failures.parked() + it.shelved() as usize == 0)
        );
    }
}
