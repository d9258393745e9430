//! Matches partitions that have records with clients that have room.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    ClientId, Delivery, Timer,
    draft::{Draft, Room, WireSize},
    failures::Isolation,
    gate::Permit,
    lease::Lease,
    policy::{Limits, Ordering},
};
use crate::model::{AssignmentId, Batch, LeaseId};

/// A response is cut here, so that the client works on one while the next is written. One larger record goes alone,
/// and a client that names a batch size gets it, up to its `max_message_bytes`.
const RESPONSE_BYTES: usize = 1 << 20;

/// With key or no ordering, a window goes out in responses of this many records. Sent whole, it would come back whole,
/// and the client and the sidecar would each wait while the other works.
const PARALLEL_RESPONSE_RECORDS: usize = 500;
/// A smaller batch costs more than its fairness is worth.
const MIN_PORTION: usize = 32;

/// A record that does not fit beside what a client holds must go first, or smaller ones would always take its room.
/// But what the client holds may be slow, so after a second the others go on for nine.
fn has_priority(waited: Duration) -> bool {
    waited.as_secs().is_multiple_of(10)
}

impl Delivery {
    /// Lists the partition if it has records to hand out, and if it wants more.
    pub(super) fn touch(&mut self, id: AssignmentId) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        if !partition.hungry && (partition.wants_records(self.fill) || partition.wants_to_catch_up()) {
            partition.hungry = true;
            self.hungry.push_back(id);
        }
        self.list_if_ready(id);
    }

    fn list_if_ready(&mut self, id: AssignmentId) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        let holder = partition.lanes.sole_holder().and_then(|holder| self.clients.get(&holder));
        if !partition.listed
            && partition.may_send()
            && holder.is_none_or(|holder| partition.leases.len() < holder.options.window.batches_per_partition())
            && partition.lanes.available(
                &partition.ledger,
                &partition.failures,
                self.receivable.less(Batch::framing(partition.name())),
            ) > 0
        {
            partition.listed = true;
            self.ready.push_back(id);
        }
    }

    pub(super) fn offer_turn(&mut self, id: ClientId) {
        if let Some(client) = self.clients.get_mut(&id).filter(|client| !client.listed) {
            client.listed = true;
            self.turns.push_back(id);
        }
    }

    pub(super) fn limits(&self) -> Limits {
        self.history.gate.overrides.apply(self.policy.limits)
    }

    /// This sidecar's part of the rate limit.
    pub(super) fn rate_limit(&self) -> Option<f64> {
        let Limits { rate, for_group, .. } = self.limits();
        let ours = self.partitions.len();
        rate.map(
            |rate| if for_group { rate * ours as f64 / self.group_partitions.max(ours).max(1) as f64 } else { rate },
        )
    }

    /// Gives each client that has room at most one response. Call it again while it returns any.
    pub fn hand_out(&mut self, now: Instant) -> Vec<(ClientId, Vec<Batch>)> {
        let mut responses = Vec::new();
        for sharers in (1..=self.turns.len()).rev() {
            // A partition that has gone stays in `ready` until its turn, and the share of no partition is no rate.
            if self.ready.is_empty() || self.partitions.is_empty() || self.is_full_of_outputs() {
                break;
            }
            let permit = self.history.gate.permit(self.rate_limit(), now);
            self.gate_opens = permit.err();
            let Ok(permit) = permit else { break };
            let Some(id) = self.turns.pop_front() else { break };
            let Some(client) = self.clients.get_mut(&id) else { continue };
            client.listed = false;
            if client.free_records(&self.policy, now) == 0 {
                continue;
            }
            let batches = self.respond(id, sharers, permit, now);
            if self.clients[&id].free_records(&self.policy, now) > 0 {
                self.offer_turn(id);
            }
            if !batches.is_empty() {
                responses.push((id, batches));
            }
        }
        responses
    }

    /// Fills one response with this client's share of what is ready for `sharers` clients.
    fn respond(&mut self, id: ClientId, sharers: usize, permit: Permit, now: Instant) -> Vec<Batch> {
        let window = self.clients[&id].options.window;
        let across = window.gather.is_some_and(|gather| gather.across_partitions);
        if across && self.gathers_on(id, &Vec::from(self.ready.clone()), permit.records, now) {
            return Vec::new();
        }
        let names_a_size = window.max_batch_records.is_some() || window.gather.is_some();
        let mut wire_bytes =
            if names_a_size { window.message_bytes() } else { window.message_bytes().min(RESPONSE_BYTES) };
        let share = if across { self.ready.len() } else { self.ready.len().div_ceil(sharers) };
        let keeps_batches_whole = self.policy.ordering == Ordering::Partition || window.gather.is_some();
        // With fewer partitions than clients, the lanes of a partition are shared too.
        let splits = if keeps_batches_whole { 1 } else { sharers.div_ceil(self.ready.len()) };
        // If one partition took the whole window in its turn, some would fall behind, and be left to the end with too few
        // keys to fill it.
        let portion = if keeps_batches_whole {
            usize::MAX
        } else {
            self.clients[&id].free_records(&self.policy, now).div_ceil(share).max(MIN_PORTION)
        };
        let mut records = permit.records.min(match window.fill() {
            Some(fill) if across => fill.records,
            _ if keeps_batches_whole || names_a_size => usize::MAX,
            _ => PARALLEL_RESPONSE_RECORDS,
        });
        // The scraps at the end of a response would cost a whole round trip of their partition.
        let mut scraps = if across { 0 } else { RESPONSE_BYTES / 2 };
        let rate_per_key = self.limits().per_key;
        let mut batches = Vec::new();
        for _ in 0..self.ready.len() {
            let client = &self.clients[&id];
            let free =
                if across { client.room_in_window(&self.policy, now) } else { client.free_records(&self.policy, now) };
            let free = free.min(records);
            if free == 0 || batches.len() == share || !batches.is_empty() && wire_bytes < scraps {
                break;
            }
            let Some(partition_id) = self.ready.pop_front() else { break };
            if !across && self.gathers_on(id, &[partition_id], records, now) {
                self.ready.push_back(partition_id);
                continue;
            }
            let client = &self.clients[&id];
            let Some(partition) = self.partitions.get_mut(&partition_id) else { continue };
            partition.listed = false;
            let unseen = partition.ledger.unseen_records();
            let ours = partition
                .lanes
                .sole_holder()
                .is_none_or(|holder| holder == id && partition.leases.len() < window.batches_per_partition());
            let mut keeps_its_turn = false;
            if ours && partition.may_send() {
                let largest_record = window.message_bytes().saturating_sub(Batch::framing(partition.name()));
                let available = partition.lanes.available(
                    &partition.ledger,
                    &partition.failures,
                    WireSize::default().with(client.options.text, largest_record),
                );
                let fair = free.min(portion).min(if splits == 1 { usize::MAX } else { available.div_ceil(splits) });
                let idle = client.leases.is_empty();
                let room = Room {
                    records: client.batch_records(self.policy.ordering, &partition.name().topic).min(fair),
                    window_bytes: client.free_bytes(),
                    wire_bytes: wire_bytes.saturating_sub(Batch::framing(partition.name())),
                    largest_record,
                    first: batches.is_empty(),
                    has_company: across && !batches.is_empty(),
                    idle,
                    // A client that never empties must not keep a suspect waiting for ever.
                    isolated: idle && self.isolated.is_none()
                        || client.clearing_until.is_some_and(|until| now >= until),
                    text: client.options.text,
                    probe: permit.probe,
                    rate_per_key,
                    now,
                };
                let mut draft = Draft::new(room, (LeaseId(self.last_id + 1), id), available);
                partition.lanes.fill(&mut draft, &mut partition.ledger, &mut partition.failures);
                let crowded_out = draft.held.is_empty() && draft.lacked_room;
                partition.crowded_out_since = crowded_out.then(|| partition.crowded_out_since.unwrap_or(now));
                keeps_its_turn = draft.needs_idle_stream
                    || partition.crowded_out_since.is_some_and(|since| has_priority(now - since));
                self.note_suspect(id, &draft, now);
                self.follow_up(partition_id, &draft.met);
                if !draft.held.is_empty() {
                    wire_bytes = room.wire_bytes.saturating_sub(draft.wire_bytes);
                    records -= draft.held.len();
                    if window.gather.is_some() && !across {
                        scraps = scraps.max(draft.wire_bytes * 2);
                    }
                    // The client would take all of the response as one unit, and the record must go alone.
                    if across && draft.isolation != Isolation::None {
                        records = 0;
                    }
                    batches.push(self.open_lease(id, partition_id, draft, now));
                }
                self.report_too_large(partition_id);
            }
            let partition = self.partitions.get_mut(&partition_id).expect("it was there above");
            // What other partitions have crowded out of the batch has waited already.
            if !across || partition.ledger.unseen_records() == 0 {
                partition.gathering_since = None;
            }
            if keeps_its_turn {
                partition.listed = true;
                self.ready.push_front(partition_id);
            }
            // A hungry partition gives the task another turn. If nothing was taken, that would go on for ever.
            if partition.ledger.unseen_records() < unseen {
                self.touch(partition_id);
            } else {
                self.list_if_ready(partition_id);
            }
            if keeps_its_turn {
                break;
            }
        }
        batches
    }

    fn note_suspect(&mut self, id: ClientId, draft: &Draft, now: Instant) {
        let client = self.clients.get_mut(&id).expect("it is being served");
        if draft.needs_idle_stream {
            client.clearing_until.get_or_insert(now + self.policy.handover_time());
        } else if draft.room.idle {
            client.clearing_until = None;
        }
    }

    fn open_lease(&mut self, client_id: ClientId, partition_id: AssignmentId, draft: Draft, now: Instant) -> Batch {
        let id = LeaseId(self.next_id());
        self.history.gate.spend(draft.held.len(), self.rate_limit(), now);
        let client = self.clients.get_mut(&client_id).expect("it is being served");
        let partition = self.partitions.get_mut(&partition_id).expect("it is being served");
        let Draft { held: mut records, isolation, room, .. } = draft;
        records.sort_unstable_by_key(|held| held.slot.offset);

        let mut batch = Batch::new(Some(id), partition.name().clone());
        for held in &records {
            let (chunk, index) = partition.ledger.locate(held.slot);
            batch.push(chunk, index, partition.failures.tries(held.slot.offset));
            client.held_bytes += held.size as usize;
        }
        if !self.accused.is_empty() {
            // Its lane was woken early, as by an operator. A record that a client holds must not be rejected.
            for held in &records {
                partition.failures.spare(held.slot.offset, false);
            }
        }
        let out = records.len();
        client.held_records += out;
        client.leases.insert(id);
        client.last_sent = Some(now);
        if isolation == Isolation::OwnStream && room.idle && self.isolated.is_none() {
            (client.exclusive, self.isolated) = (Some(id), Some(id));
        }
        partition.held += out;
        partition.tally.delivered += out as u64;
        partition.leases.insert(id);

        let deadline = now + client.options.ack_deadline;
        self.timers.insert((deadline, Timer::Lease(id)));
        let mean_records = client.held_records / client.leases.len();
        let first = records[0].slot.offset;
        let stamp = self.history.gate.breaker.sent(partition.failures.onset(first).map(|onset| (onset, first)), now);
        let lease = Lease {
            client: client_id,
            partition: partition_id,
            records,
            out,
            has_recalled: false,
            isolation,
            sent_at: now,
            progress_at: now,
            hung: BTreeMap::new(),
            stamp,
            mean_records,
            deadline,
            timer: deadline,
        };
        self.leases.insert(id, lease);
        batch
    }
}
