//! A lease: one batch with one client. It ends when its last record is settled or taken back.

use std::time::Instant;

use super::{ClientId, attempts::Isolation, lanes::LaneId, ledger::Slot};
use crate::model::PartitionId;

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub slot: Slot,
    pub lane: LaneId,
    pub size: u32,
    /// False once it is settled or taken back. The entry stays, to tell a repeated offset from a wrong one.
    pub out: bool,
}

pub struct Lease {
    pub client: ClientId,
    pub partition: PartitionId,
    /// In offset order.
    pub records: Vec<Held>,
    pub out: usize,
    pub isolation: Isolation,
    pub sent_at: Instant,
    /// The mean size of the batches that its client held once this was sent.
    pub mean_records: usize,
    pub deadline: Instant,
    /// When its timer fires. A settlement moves only `deadline`, and the timer catches up when it fires.
    pub timer: Instant,
}

impl Lease {
    #[inline]
    pub fn find(&self, offset: i64) -> Option<usize> {
        self.records.binary_search_by_key(&offset, |held| held.slot.offset).ok()
    }

    pub fn still_out(&self) -> Vec<usize> {
        (0..self.records.len()).filter(|&index| self.records[index].out).collect()
    }
}
