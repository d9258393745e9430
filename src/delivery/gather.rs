//! Holds a batch back until it is full, for a client that writes in bulk.
//!
//! The records wait here and not in the client, so they hold up no rebalance, and another client may take them meanwhile.
//! Only records that no lane has seen wait. If a key's next record waited too, a backlog of few keys would drain at one
//! batch in each `max_wait`.

use std::time::{Duration, Instant};

use super::{ClientId, Delivery, client::Presence, partition::Partition};
use crate::model::AssignmentId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather {
    pub max_wait: Duration,
    /// A whole response is one unit of work, and has a batch's size.
    pub across_partitions: bool,
}

/// Either of these fills a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    pub records: usize,
    pub bytes: usize,
}

impl Fill {
    pub fn is_reached_by(self, partition: &Partition) -> bool {
        partition.ledger.unseen_records() >= self.records || partition.ledger.unseen_bytes() >= self.bytes
    }
}

impl Delivery {
    /// What the partitions must read ahead for the client with the largest batches.
    pub(super) fn largest_fill(&self) -> Fill {
        let attached = self.clients.values().filter(|client| client.presence == Presence::Attached);
        attached.filter_map(|client| client.options.window.fill()).fold(Fill::default(), |most, fill| Fill {
            records: most.records.max(fill.records),
            bytes: most.bytes.max(fill.bytes),
        })
    }

    /// Whether the client's batch from these partitions should wait for more records. The gate allows `permitted` of them.
    pub(super) fn gathers_on(
        &mut self,
        client: ClientId,
        partitions: &[AssignmentId],
        permitted: usize,
        now: Instant,
    ) -> bool {
        let window = self.clients[&client].options.window;
        let Some((gather, fill)) = window.gather.zip(window.fill()) else { return false };
        let (mut records, mut bytes, mut since) = (0, 0, now);
        for id in partitions {
            let Some(partition) = self.partitions.get_mut(id).filter(|partition| partition.may_send()) else {
                continue;
            };
            let unseen = partition.ledger.unseen_records();
            let available = partition.lanes.available(&partition.ledger, &partition.failures, self.receivable);
            if available > unseen || partition.starved {
                return false;
            }
            (records, bytes) = (records + unseen, bytes + partition.ledger.unseen_bytes());
            since = since.min(*partition.gathering_since.get_or_insert(now));
        }
        let ends = since + gather.max_wait;
        let waits = (1..fill.records.min(permitted)).contains(&records) && bytes < fill.bytes && now < ends;
        if waits {
            self.gather_ends = Some(self.gather_ends.map_or(ends, |other| other.min(ends)));
        }
        waits
    }
}
