//! The ways in which a record leaves a lease: a client's settlement, a deadline, a broken stream, a recall.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Action, ClientId, Delivery, Timer,
    client::Presence,
    failures::{Cause, Isolation, Rules, Setback},
    flush::AcksToConfirm,
    lease::Held,
    outputs::{MAX_UNREAD, UNREAD_GRACE},
    partition::Phase,
    policy::Ordering,
};
use crate::model::{AssignmentId, LeaseId, Outputs, TopicPartition, Unwritten};

#[derive(Clone, Debug)]
pub struct Settlement {
    pub offsets: Offsets,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offsets {
    All,
    These(Vec<i64>),
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Ack,
    AckWith {
        outputs: Outputs,
        /// Their topic is a setting, and no record is to blame if it is missing.
        has_fixed_topic: bool,
    },
    /// An ack whose outputs could not be encoded.
    AckInVain(Unwritten),
    Retry {
        delay: Option<Duration>,
        reason: Arc<str>,
    },
    Reject {
        reason: Arc<str>,
    },
    NotNow {
        delay: Option<Duration>,
        whole_subscription: bool,
        /// The records themselves wait this much longer, which lets others go first.
        then: Duration,
        reason: Arc<str>,
    },
    /// It failed, but the cause may well lie elsewhere. That feeds the breaker, and is never counted as an attempt.
    Excused {
        delay: Duration,
        reason: Arc<str>,
    },
    Release,
    Extend {
        delay: Option<Duration>,
        /// Why the work is given up, though it cannot be ended.
        hung: Option<Arc<str>>,
    },
}

/// The part of the settlement at `index` that changed nothing, or was an ack that could not stand.
#[derive(Debug, PartialEq, Eq)]
pub struct Stale {
    pub index: usize,
    pub offsets: Offsets,
}

/// The settlement at `index` names an offset that its batch never held.
#[derive(Debug, PartialEq, Eq)]
pub struct NeverHeld {
    pub index: usize,
    pub offset: i64,
    pub partition: TopicPartition,
}

/// Settlements with their leases. A lease is None if the batch is not of this subscription.
pub trait Settlements<'a>: Iterator<Item = (Option<LeaseId>, &'a Settlement)> + Clone {}

impl<'a, T: Iterator<Item = (Option<LeaseId>, &'a Settlement)> + Clone> Settlements<'a> for T {}

impl Delivery {
    pub fn check<'a>(&self, settlements: impl Settlements<'a>) -> Result<(), NeverHeld> {
        for (index, (lease, settlement)) in settlements.enumerate() {
            if let Offsets::These(offsets) = &settlement.offsets
                && let Some(lease) = lease.and_then(|id| self.leases.get(&id))
                && let Some(offset) = lease.find(offsets).find_map(Result::err)
            {
                return Err(NeverHeld { index, offset, partition: self.partitions[&lease.partition].name().clone() });
            }
        }
        Ok(())
    }

    /// What a flush must confirm once these settlements are applied. Call it before `settle`.
    pub fn acks_in<'a>(&self, settlements: impl Settlements<'a>) -> AcksToConfirm {
        if settlements.clone().next().is_none() {
            return AcksToConfirm::Everything;
        }
        let mut highest = BTreeMap::new();
        for (lease, settlement) in settlements {
            let (Some(lease), Outcome::Ack | Outcome::AckWith { .. }) = (lease, &settlement.outcome) else { continue };
            // The caller may be repeating a call that was aborted, and we no longer know where those acks were.
            let Some(lease) = self.leases.get(&lease) else { return AcksToConfirm::Everything };
            let last = match &settlement.offsets {
                Offsets::All => lease.records.iter().rfind(|held| held.out).map(|held| held.slot.offset),
                Offsets::These(offsets) => offsets.iter().max().copied(),
            };
            let so_far = highest.entry(lease.partition).or_insert(-1);
            *so_far = last.unwrap_or(-1).max(*so_far);
        }
        AcksToConfirm::UpTo(highest)
    }

    /// Applies all of the settlements, in order, or none. `sender` is the stream that they came on, if any.
    pub fn settle<'a>(
        &mut self,
        sender: Option<ClientId>,
        settlements: impl Settlements<'a>,
        now: Instant,
    ) -> Result<Vec<Stale>, NeverHeld> {
        self.check(settlements.clone())?;
        let mut stale = Vec::new();
        for (index, (lease, settlement)) in settlements.enumerate() {
            let offsets = match lease {
                Some(id) if self.leases.contains_key(&id) => self.apply(sender, id, settlement, now),
                _ => Some(settlement.offsets.clone()),
            };
            stale.extend(offsets.map(|offsets| Stale { index, offsets }));
        }
        Ok(stale)
    }

    fn apply(
        &mut self,
        sender: Option<ClientId>,
        id: LeaseId,
        settlement: &Settlement,
        now: Instant,
    ) -> Option<Offsets> {
        let lease = &self.leases[&id];
        let mut stale = Vec::new();
        let named = match &settlement.offsets {
            Offsets::All => lease.still_out(),
            Offsets::These(offsets) => {
                let mut named: Vec<usize> = lease.find(offsets).flatten().collect();
                named.sort_unstable();
                named.dedup();
                stale.extend(named.extract_if(.., |i| !lease.records[*i].out).map(|i| lease.records[i].slot.offset));
                named
            }
        };
        // Some outputs may be those of records that have gone back, and would then be written twice.
        let is_torn = !stale.is_empty() || settlement.offsets == Offsets::All && lease.has_recalled;
        if !named.is_empty() {
            let client = self.clients.get_mut(&lease.client).expect("a client outlives its leases");
            client.newest_settled = client.newest_settled.max(Some(id));
            let renewed = now + client.options.ack_deadline;
            match (&settlement.outcome, client.presence) {
                (Outcome::Extend { delay, .. }, _) => self.set_deadline(id, delay.map_or(renewed, |delay| now + delay)),
                (_, Presence::Broken { .. }) => {}
                _ => self.set_deadline(id, renewed.max(lease.deadline)),
            }
            let lease = self.leases.get_mut(&id).expect("the caller looked");
            match &settlement.outcome {
                Outcome::Extend { hung: None, .. } => {}
                Outcome::Extend { hung: Some(reason), .. } => {
                    lease.hung.extend(named.iter().map(|&index| (index, reason.clone())));
                }
                outcome => {
                    // To give back what has not started says nothing of what is running.
                    if !matches!(outcome, Outcome::Release) {
                        lease.progress_at = now;
                    }
                    lease.hung.retain(|index, _| named.binary_search(index).is_err());
                }
            }
            match &settlement.outcome {
                Outcome::Ack => stale.extend(self.ack(sender, id, named, None, now)),
                Outcome::AckWith { .. } if is_torn => {
                    stale.extend(named.iter().map(|&index| lease.records[index].slot.offset));
                    self.give_back(id, &named, Cause::Recalled, now);
                }
                Outcome::AckWith { outputs, has_fixed_topic } => {
                    stale.extend(self.ack(sender, id, named, Some((outputs, *has_fixed_topic)), now));
                }
                Outcome::AckInVain(unwritten) => {
                    stale.extend(named.iter().map(|&index| lease.records[index].slot.offset));
                    let (partition, reason) = (lease.partition, format!("the output {}", unwritten.cause).into());
                    self.give_back(id, &named, self.cause_of(unwritten.kind, &reason, named.len(), false), now);
                    self.report_unwritten(partition, Some(unwritten), now);
                }
                Outcome::Retry { delay, reason } => {
                    self.give_back(id, &named, Cause::Retry { delay: *delay, reason }, now)
                }
                Outcome::Reject { reason } => self.give_back(id, &named, Cause::Reject { reason }, now),
                Outcome::NotNow { delay, whole_subscription, then, reason } => {
                    let mut delay = delay.unwrap_or(self.policy.retry.schedule.first());
                    if *whole_subscription {
                        self.history.gate.put_off(now + std::mem::take(&mut delay), reason);
                    }
                    self.give_back(id, &named, Cause::NotNow { delay: delay + *then, reason }, now);
                }
                Outcome::Excused { delay, reason } => {
                    self.give_back(id, &named, Cause::Excused { delay: *delay, reason }, now);
                }
                Outcome::Release => self.give_back(id, &named, Cause::Released, now),
                Outcome::Extend { .. } => {}
            }
        }
        (!stale.is_empty()).then_some(Offsets::These(stale))
    }

    /// Takes back all that is left of a lease, if it still lives.
    pub(super) fn take_back(&mut self, id: LeaseId, mut cause: Cause<'_>, now: Instant) {
        if let Some(lease) = self.leases.get(&id)
            && let Some(reason) = lease.hung.values().next().cloned()
        {
            // Whatever ended the lease, we know which records are to blame.
            let hung: Vec<_> = lease.hung.keys().copied().collect();
            self.give_back(id, &hung, Cause::Retry { delay: None, reason: &reason }, now);
            cause = Cause::Recalled;
        }
        if let Some(lease) = self.leases.get(&id) {
            self.give_back(id, &lease.still_out(), cause, now);
        }
    }

    /// Returns the `named` records of a lease to their lanes, and with them every later held record of those lanes.
    pub(super) fn give_back(&mut self, id: LeaseId, named: &[usize], cause: Cause<'_>, now: Instant) {
        let lease = &self.leases[&id];
        let (client, partition_id) = (lease.client, lease.partition);
        let partition = &self.partitions[&partition_id];
        let topic = partition.name().topic.clone();
        let done = lease.records.len() - lease.out;

        // Each lane that holds more than the one record, and the first index named in it.
        let mut stopped = BTreeMap::new();
        for (index, held) in named.iter().map(|&index| (index, &lease.records[index])) {
            if partition.lanes.held(held.lane) > 1 {
                stopped.entry(held.lane).or_insert(index);
            }
        }
        let mut returning = named.to_vec();
        if !stopped.is_empty() {
            let follows = |index: usize, held: &Held| stopped.get(&held.lane).is_some_and(|&first| index > first);
            let later = lease.records.iter().enumerate().skip(named[0]);
            returning.extend(later.filter(|&(index, held)| held.out && follows(index, held)).map(|(index, _)| index));
            returning.sort_unstable();
            returning.dedup();
        }

        // Only the lane of a partition spans leases.
        let later_leases: Vec<LeaseId> = match self.policy.ordering {
            Ordering::Partition => partition.leases.range(LeaseId(id.0 + 1)..).rev().copied().collect(),
            _ => Vec::new(),
        };
        // What broke or stalled this lease may have been in a later one.
        let bystander = match cause {
            Cause::Broken { .. } => Cause::Broken { blamed: false },
            _ => Cause::Recalled,
        };
        for later in later_leases {
            self.actions.push_back(Action::Withdrawn { client, lease: later, reason: "an earlier record came back" });
            for index in self.leases[&later].still_out().into_iter().rev() {
                self.return_record(later, index, (bystander, false), false, now);
            }
            self.lease_shrank(later, now);
        }
        for &index in returning.iter().rev() {
            let cause = if named.binary_search(&index).is_ok() { (cause, true) } else { (bystander, false) };
            let leads_lane = stopped.get(&self.leases[&id].records[index].lane).is_none_or(|&first| first == index);
            self.return_record(id, index, cause, leads_lane, now);
        }
        let (mut accused, batch) = (Vec::new(), self.leases[&id].stamp.batch);
        // Lanes come free, and dead letters are written, oldest first.
        for &index in named {
            let Held { slot, lane, .. } = self.leases[&id].records[index];
            let partition = self.partitions.get_mut(&partition_id).expect("it was there above");
            partition.lanes.review(lane, &partition.failures);
            accused.extend(partition.failures.accused(slot.offset).map(|_| slot.offset));
            self.dispose_if_rejected(partition_id, slot.offset);
        }

        let sizing = &mut self.clients.get_mut(&client).expect("a client outlives its leases").sizing;
        match cause {
            Cause::Retry { .. } | Cause::Reject { .. } | Cause::NotNow { .. } | Cause::Excused { .. } => {
                sizing.setback(&topic, done)
            }
            Cause::TimedOut { .. } => sizing.timed_out(&topic),
            Cause::Released | Cause::Recalled | Cause::Broken { .. } | Cause::InBadCompany => {}
        }
        if !matches!(cause, Cause::Released | Cause::Recalled) {
            self.failures_changed(partition_id, now);
        }
        self.lease_shrank(id, now);
        for offset in accused {
            self.accuse(partition_id, offset, batch, named.len() == 1, now);
        }
        self.partition_changed(partition_id, now);
    }

    fn return_record(
        &mut self,
        id: LeaseId,
        index: usize,
        (cause, is_named): (Cause<'_>, bool),
        leads_lane: bool,
        now: Instant,
    ) {
        let lease = self.leases.get_mut(&id).expect("the caller looked");
        let partition = self.partitions.get_mut(&lease.partition).expect("a partition outlives its leases");
        let client = self.clients.get_mut(&lease.client).expect("a client outlives its leases");
        lease.hung.remove(&index);
        let held = &mut lease.records[index];
        held.out = false;
        lease.has_recalled |= !is_named;
        lease.out -= 1;
        client.held_records -= 1;
        client.held_bytes -= held.size as usize;
        let setback = Setback { cause, sent: lease.stamp, leads_lane };
        let breaker = &mut self.history.gate.breaker;
        let rules = Rules { policy: &self.policy.retry, breaker, rng: &mut self.rng, now };
        if let Some(due) = partition.take_back(lease.partition, held, setback, rules) {
            self.timers.insert((due, Timer::Lane(lease.partition, held.lane)));
        }
    }

    /// Gives the lease's client its room back, and ends the lease if it is empty.
    pub(super) fn lease_shrank(&mut self, id: LeaseId, now: Instant) {
        let lease = &self.leases[&id];
        let client_id = lease.client;
        if lease.out == 0 {
            self.history.gate.breaker.came_back(lease.stamp, now);
            self.timers.remove(&(lease.timer, Timer::Lease(id)));
            self.partitions.get_mut(&lease.partition).expect("a partition outlives its leases").leases.remove(&id);
            self.leases.remove(&id);
            let client = self.clients.get_mut(&client_id).expect("a client outlives its leases");
            client.leases.remove(&id);
            client.exclusive.take_if(|exclusive| *exclusive == id);
            self.isolated.take_if(|isolated| *isolated == id);
            if client.presence != Presence::Attached && client.leases.is_empty() {
                self.forget_client(client_id);
            }
        }
        self.offer_turn(client_id);
    }

    pub(super) fn partition_changed(&mut self, id: AssignmentId, now: Instant) {
        if self.partitions[&id].phase == Phase::Flowing {
            self.touch(id);
        } else {
            // The drain goes on at the next tick, so that it withdraws no lease that the caller is still working on.
            self.timers.insert((now, Timer::Phase(id)));
        }
    }

    pub(super) fn set_deadline(&mut self, id: LeaseId, deadline: Instant) {
        let lease = self.leases.get_mut(&id).expect("the caller looked");
        lease.deadline = deadline;
        if deadline < lease.timer {
            self.timers.remove(&(lease.timer, Timer::Lease(id)));
            self.timers.insert((deadline, Timer::Lease(id)));
            lease.timer = deadline;
        }
    }

    pub(super) fn lease_timer_fired(&mut self, id: LeaseId, now: Instant) {
        let may_be_acked = self.may_have_unread_acks(now);
        let lease = self.leases.get_mut(&id).expect("a lease takes its timer with it");
        let is_broken = matches!(self.clients[&lease.client].presence, Presence::Broken { .. });
        let is_excused = may_be_acked && !is_broken && now < lease.deadline + MAX_UNREAD;
        if lease.deadline > now || is_excused {
            lease.timer = if lease.deadline > now { lease.deadline } else { now + UNREAD_GRACE };
            self.timers.insert((lease.timer, Timer::Lease(id)));
            return;
        }
        let client = self.clients.get_mut(&lease.client).expect("a client outlives its leases");
        let cause = if let Presence::Broken { alone } = client.presence {
            Cause::Broken { blamed: alone }
        } else {
            // A client that hangs on one batch lets all those behind it time out too. So a lone record is blamed only
            // if the client went on to later batches, or if it was first in line.
            let first =
                client.last_timeout.is_none_or(|last| last <= lease.sent_at) && client.leases.first() == Some(&id);
            let stands_out = client.held_records == 1 || lease.isolation != Isolation::None;
            client.last_timeout = Some(now);
            self.actions.push_back(Action::Withdrawn {
                client: lease.client,
                lease: id,
                reason: "the ack deadline passed",
            });
            Cause::TimedOut { blamed: lease.out == 1 && (client.newest_settled > Some(id) || first && stands_out) }
        };
        self.report_expired(id, now);
        self.take_back(id, cause, now);
    }
}
