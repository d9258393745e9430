//! A lease: one batch with one client. It ends when its last record is settled or taken back.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use foldhash::HashSet;

use super::{ClientId, breaker::Stamp, failures::Isolation, lanes::LaneId, ledger::Slot};
use crate::model::AssignmentId;

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub slot: Slot,
    pub lane: LaneId,
    pub size: u32,
    pub timestamp_ms: i64,
    /// False once it is settled or taken back. The entry stays, to tell a repeated offset from a wrong one.
    pub out: bool,
}

pub struct Lease {
    pub client: ClientId,
    pub partition: AssignmentId,
    /// In offset order.
    pub records: Vec<Held>,
    pub out: usize,
    /// Records went back that no settlement had named, so its client may not know what `all` means.
    pub has_recalled: bool,
    pub isolation: Isolation,
    pub sent_at: Instant,
    /// When it was sent, or last had a settlement other than an extension.
    pub progress_at: Instant,
    /// By their index: the records that its client has said to hang, with the reason.
    pub hung: BTreeMap<usize, Arc<str>>,
    pub stamp: Stamp,
    /// The mean size of the batches that its client held once this was sent.
    pub mean_records: usize,
    pub deadline: Instant,
    /// When its timer fires. A settlement moves only `deadline`, and the timer catches up when it fires.
    pub timer: Instant,
}

impl Lease {
    /// The index of each offset, or the offset if the batch never held it. It is quickest on offsets in order.
    pub fn find(&self, offsets: &[i64]) -> impl Iterator<Item = Result<usize, i64>> {
        let mut next = 0;
        offsets.iter().map(move |&offset| {
            if self.records.get(next).is_none_or(|held| held.slot.offset != offset) {
                next = self.records.binary_search_by_key(&offset, |held| held.slot.offset).map_err(|_| offset)?;
            }
            next += 1;
            Ok(next - 1)
        })
    }

    pub fn holds(&self, offset: i64) -> Option<usize> {
        self.find(&[offset]).flatten().find(|&index| self.records[index].out)
    }

    /// Those of the `named` records, which are in order, that come after one of their lane which stays out.
    pub fn overtaking(&self, named: &[usize]) -> impl Iterator<Item = Slot> {
        let (mut behind, mut next) = (HashSet::default(), 0);
        named.iter().filter_map(move |&index| {
            let between = &self.records[std::mem::replace(&mut next, index + 1)..index];
            behind.extend(between.iter().filter(|held| held.out).map(|held| held.lane));
            behind.contains(&self.records[index].lane).then_some(self.records[index].slot)
        })
    }

    pub fn offsets_out(&self) -> impl Iterator<Item = i64> {
        self.records.iter().filter(|held| held.out).map(|held| held.slot.offset)
    }

    pub fn still_out(&self) -> Vec<usize> {
        (0..self.records.len()).filter(|&index| self.records[index].out).collect()
    }
}
