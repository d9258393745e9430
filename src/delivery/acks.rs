//! What an ack does: its records are done, or go into the journal, or come back because the ack cannot stand.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    ClientId, Delivery,
    failures::Cause,
    flush::CALLS,
    journal::{Ack, Entry},
    lease::{Held, Lease},
    ledger::Slot,
    policy::Ordering,
    sizing::Sample,
};
use crate::model::{LeaseId, Outputs};

/// How long a record waits whose outputs found no room behind a full checkpoint. Meanwhile older ones get the clients.
const NO_ROOM_WAIT: Duration = Duration::from_secs(5);

/// An ack's outputs, and whether their topic is fixed, as in `Outcome::AckWith`.
pub type Cargo<'a> = Option<(&'a Outputs, bool)>;

impl Delivery {
    /// Returns the offsets of those of the `named` records that come back instead.
    pub(super) fn ack(
        &mut self,
        sender: Option<ClientId>,
        id: LeaseId,
        mut named: Vec<usize>,
        cargo: Cargo<'_>,
        now: Instant,
    ) -> Vec<i64> {
        let lease = &self.leases[&id];
        let partition = &self.partitions[&lease.partition];
        let is_out_of_turn = |index: &usize| {
            let Held { lane, slot, .. } = lease.records[*index];
            partition.lanes.has_earlier_back(lane, slot)
        };
        // Outputs that wait for room in a checkpoint do not drain by themselves, so they need a bound of their own.
        let has_no_room = cargo.is_some()
            && self.load.left_out >= self.commits.max_output_bytes()
            && partition.journal.overflows()
            && lease.records[named[0]].slot.offset > partition.journal.frontier;
        let back: Vec<_> = if has_no_room || cargo.is_some() && named.iter().any(is_out_of_turn) {
            std::mem::take(&mut named)
        } else {
            named.extract_if(.., |index| is_out_of_turn(index)).collect()
        };
        let offsets = back.iter().map(|&index| lease.records[index].slot.offset).collect();
        if !named.is_empty() {
            self.accept(sender, id, &named, cargo, now);
        }
        if has_no_room {
            let reason = &Arc::from("its outputs wait for older records, since the checkpoint is full");
            self.give_back(id, &back, Cause::NotNow { delay: NO_ROOM_WAIT, reason }, now);
        } else if !back.is_empty() {
            self.give_back(id, &back, Cause::Recalled, now);
        }
        offsets
    }

    fn accept(&mut self, sender: Option<ClientId>, id: LeaseId, named: &[usize], cargo: Cargo<'_>, now: Instant) {
        let lease = self.leases.get_mut(&id).expect("the caller looked");
        let partition_id = lease.partition;
        let partition = self.partitions.get_mut(&partition_id).expect("a partition outlives its leases");
        let client = self.clients.get_mut(&lease.client).expect("a client outlives its leases");
        let Held { slot: Slot { offset: highest, .. }, lane, .. } =
            lease.records[*named.last().expect("the caller looked")];
        let lane = partition.lanes.identity(lane).map(|identity| (partition_id, identity));
        if cargo.is_none() {
            self.history.gate.breaker.succeeded(named.len(), (lease.stamp.batch, highest), lane, now);
        }
        let is_transactional = partition.journal.is_transactional;
        let all = || Vec::from_iter(named.iter().map(|&index| lease.records[index].slot));
        let exceptions = match self.policy.ordering {
            // An earlier ack of their keys may still be undone, and these would stand.
            Ordering::Key { max_per_key: 2.. } if !is_transactional && !partition.journal.is_empty() => all(),
            Ordering::Key { max_per_key: 2.. } if named.len() < lease.out => lease.overtaking(named).collect(),
            // The lanes do not follow keys here, so any ack may be out of its key's order.
            Ordering::Partition | Ordering::None if partition.exceptions.are_kept() => all(),
            _ => Vec::new(),
        };
        let is_done = !is_transactional && cargo.is_none();
        let entry = |indexes: &[usize]| {
            let records = indexes.iter().map(|&index| (lease.records[index].slot, lease.records[index].lane));
            let has_fixed_topic = cargo.is_some_and(|(_, has_fixed_topic)| has_fixed_topic);
            let ack = Ack { sender, lease: id, stamp: lease.stamp, lane, has_fixed_topic };
            Entry::new(records.collect(), cargo.map(|(outputs, _)| outputs.clone()), Some(ack), !exceptions.is_empty())
        };
        // Only outputs tie records together, so that one transaction must take them all.
        let together = if cargo.is_some() { named.len() } else { 1 };
        let entries = if is_done { Vec::new() } else { named.chunks(together).map(entry).collect() };
        if is_done {
            exceptions.into_iter().for_each(|slot| partition.note_exception(slot));
        }
        for &index in named {
            let held = &mut lease.records[index];
            held.out = false;
            client.held_bytes -= held.size as usize;
            if is_done {
                partition.ack(held);
            } else if is_transactional {
                partition.lanes.finish(held.lane, &partition.failures);
            }
        }
        // Where the rate is high enough for this to cost anything, many records in a row have the same timestamp.
        let (now_ms, timestamp_ms) =
            (self.clock.at(now).unix_ms() as i64, |index: usize| lease.records[index].timestamp_ms);
        for run in named.chunk_by(|&one, &next| timestamp_ms(one) == timestamp_ms(next)) {
            if timestamp_ms(run[0]) >= 0 {
                partition.tally.age.observe((now_ms - timestamp_ms(run[0])).max(0) as f64, run.len() as u64);
            }
        }
        partition.tally.processing.observe((now - lease.sent_at).as_secs_f64() * 1000.0, named.len() as u64);
        lease.out -= named.len();
        client.held_records -= named.len();
        partition.held -= named.len();
        partition.tally.acked += named.len() as u64;
        if lease.out == 0 && self.policy.ordering == Ordering::Partition {
            let Lease { sent_at, mean_records, .. } = *lease;
            let (topic, records) = (&partition.name().topic, lease.records.len());
            let sample = Sample { topic, records, mean_records, sent_at, overtook: client.leases.first() != Some(&id) };
            client.sizing.record(sample, client.target(&self.policy), now);
        }
        for entry in entries {
            self.add_to_journal(partition_id, entry, now);
        }
        let partition = self.partitions.get_mut(&partition_id).expect("it was there above");
        let acks = partition.acked_by.entry(sender.unwrap_or(CALLS)).or_default();
        (acks.version, acks.highest) = (partition.ledger.version(), acks.highest.max(highest));
        self.lease_shrank(id, now);
        self.partition_changed(partition_id, now);
    }
}
