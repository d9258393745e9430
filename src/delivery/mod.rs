//! Decides who gets which record, and what may be committed.
//!
//! `Delivery` is one subscription's whole state. It does no IO and reads no clock. Its owner calls it in three ways:
//!
//! | To | It calls |
//! |---|---|
//! | Tell it what happened | Of clients: `attach`, `update_window`, `set_writable`, `settle`, `flush`, `hand_over`, `detach`, `set_policy`. Of the group: `assign`, `revoke`, `remove`, `suspend`, `left_group`, `set_group_partitions`. Of the log: those in `intake`. Of Kafka: `commit_finished`, `transaction_ended`, `hold_commits`, `keep_waiting_for_commits`, `dead_letter_written`, `parcel_written`. Of operators: those in `operator`. Of time: `tick`, `set_clock`. |
//! | Learn what to do | `poll_action`, `hand_out`, `poll_hungry`, `poll_commit`, `poll_dead_letter`, `poll_parcel` and `next_deadline` |
//! | Look, with no effect | The methods that take `&self`, most of them in `snapshot` |
//!
//! After any call of the first kind, the owner must make those of the second until they return nothing. Until then the
//! state is whole, but work waits.
//!
//! A record is *held* while a client has it in a batch, and *done* once it is acked, its dead letter is confirmed
//! or an operator skips it. A commit covers only records that are done. A record that waits may be *shelved*: it
//! leaves memory, and is read again when its key is free. An ack that has outputs, or needs a transaction, waits in the
//! partition's *journal*, and its records are done only when the brokers have confirmed that.

mod acks;
mod blocked;
mod breaker;
mod client;
mod commit;
mod dead_letters;
mod describe;
mod draft;
mod exceptions;
mod failures;
mod flush;
mod gate;
mod gather;
mod handout;
mod history;
mod inherited;
mod intake;
mod journal;
mod lanes;
mod lease;
mod ledger;
mod notices;
mod operator;
mod outputs;
mod ownership;
mod pace;
mod pacer;
mod partition;
mod pauses;
mod policy;
mod progress;
mod settle;
mod sizing;
mod snapshot;
mod stalls;
#[cfg(test)]
pub mod tests;
mod transactions;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

pub use breaker::BreakerReport;
pub use client::{ClientOptions, DEFAULT_MAX_MESSAGE_BYTES, Window};
pub use commit::CommitSettings;
pub use dead_letters::DeadLetter;
pub use flush::{AcksToConfirm, FlushId, NotStored};
pub use gate::{GateReport, LimitReport};
pub use gather::Gather;
pub use history::History;
pub use intake::Shortage;
pub use operator::Absent;
pub use outputs::Parcel;
pub use partition::{Origin, Start};
pub use pauses::Scope;
pub use policy::{LimitChange, Limits, Ordering, Policy, Retry, Schedule};
pub use settle::{NeverHeld, Offsets, Outcome, Settlement, Settlements, Stale};
pub use snapshot::{PartitionReport, RecordReport, RecordState, Unconfirmed};

use self::{
    client::{Client, Presence},
    commit::Commits,
    draft::WireSize,
    failures::Cause,
    flush::{Flush, LostAcks},
    gather::Fill,
    journal::Load,
    lanes::LaneId,
    lease::Lease,
    partition::{Partition, Phase},
    verdicts::Accused,
};
use crate::model::{AssignmentId, LeaseId, Notice, Tally, TopicPartition, WallClock};

/// A broken stream keeps its ordered lanes this long, in case its handlers are still running.
const BREAK_GRACE: Duration = Duration::from_secs(2);
/// With no order to keep, only long enough to see whether other streams broke with it.
const UNORDERED_BREAK_GRACE: Duration = Duration::from_millis(100);
/// How often memory is compacted, conditions are looked at, and clients that wait only for time get their turn.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// Never reused. A client that came later has a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It has stopped work. What it holds goes back at once.
    Finished,
    /// A Pull has its answer, and will settle by other means.
    Answered,
    /// It may be dead, or still at work.
    Broken,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Withdrawn {
        client: ClientId,
        lease: LeaseId,
        reason: &'static str,
    },
    /// This stream's ack no longer counts, and its records come again.
    Undone {
        client: ClientId,
        lease: LeaseId,
        offsets: Vec<i64>,
    },
    Notice(Notice),
    /// A revoked partition needs nothing more. Answer with `Delivery::remove`, and then the group may have it.
    Drained(AssignmentId),
    Flushed {
        flush: FlushId,
        result: Result<(), NotStored>,
    },
    /// The client is no longer attached, and holds nothing.
    ClientGone(ClientId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Lease(LeaseId),
    Lane(AssignmentId, LaneId),
    DeadLetter(AssignmentId, i64),
    Parcel(AssignmentId, u64),
    Phase(AssignmentId),
}

pub struct Delivery {
    policy: Policy,
    partitions: BTreeMap<AssignmentId, Partition>,
    clients: BTreeMap<ClientId, Client>,
    leases: BTreeMap<LeaseId, Lease>,
    /// Partitions that may have records to hand out, and clients that may have room. Both take turns.
    ready: VecDeque<AssignmentId>,
    turns: VecDeque<ClientId>,
    /// Partitions that have used up their read-ahead since `poll_hungry` last named them.
    hungry: VecDeque<AssignmentId>,
    dead_letters: VecDeque<(AssignmentId, i64)>,
    /// The tracks whose next parcel is due.
    parcels: VecDeque<(AssignmentId, u64)>,
    /// Of all journals together.
    load: Load,
    /// When outputs last left a room that they had filled.
    was_full_at: Option<Instant>,
    /// Records that wait for a verdict on their last attempt, oldest first.
    accused: VecDeque<Accused>,
    timers: BTreeSet<(Instant, Timer)>,
    /// When to ask the gate again, if it has refused to let records out.
    gate_opens: Option<Instant>,
    /// When the first batch that is being gathered must go.
    gather_ends: Option<Instant>,
    /// The largest batch that an attached client wants gathered.
    fill: Fill,
    /// How many partitions the subscription's topics have.
    group_partitions: usize,
    next_sweep: Instant,
    actions: VecDeque<Action>,
    commits: Commits,
    /// Oldest first.
    flushes: Vec<Flush>,
    /// By their sender.
    lost_acks: BTreeMap<ClientId, BTreeMap<TopicPartition, LostAcks>>,
    history: History,
    /// The counts of partitions that have gone, until `take_tallies`.
    parting_tallies: BTreeMap<Arc<str>, Tally>,
    /// The most that attached clients can receive.
    receivable: WireSize,
    /// The suspect that has a stream to itself. There is one at a time, since streams may share a process.
    isolated: Option<LeaseId>,
    last_id: u64,
    highest_assignment: AssignmentId,
    clock: WallClock,
    rng: fastrand::Rng,
}

impl Delivery {
    pub fn new(policy: Policy, commits: CommitSettings, history: History, seed: u64, clock: WallClock) -> Self {
        let now = clock.at;
        Self {
            policy,
            partitions: BTreeMap::new(),
            clients: BTreeMap::new(),
            leases: BTreeMap::new(),
            ready: VecDeque::new(),
            turns: VecDeque::new(),
            hungry: VecDeque::new(),
            dead_letters: VecDeque::new(),
            parcels: VecDeque::new(),
            load: Load::default(),
            was_full_at: None,
            accused: VecDeque::new(),
            timers: BTreeSet::new(),
            gate_opens: None,
            gather_ends: None,
            fill: Fill::default(),
            group_partitions: 0,
            next_sweep: now + SWEEP_INTERVAL,
            actions: VecDeque::new(),
            commits: Commits::new(commits, now),
            flushes: Vec::new(),
            lost_acks: BTreeMap::new(),
            history,
            parting_tallies: BTreeMap::new(),
            receivable: WireSize::default(),
            isolated: None,
            last_id: 0,
            highest_assignment: AssignmentId(0),
            clock,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// The time of day can be set, so a reading gets old.
    pub fn set_clock(&mut self, clock: WallClock) {
        self.clock = clock;
    }

    pub fn clock(&self, now: Instant) -> WallClock {
        self.clock.at(now)
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if (policy.ordering, policy.exactly_once) != (self.policy.ordering, self.policy.exactly_once) {
            let flows = self.partitions.values().any(|partition| partition.phase == Phase::Flowing);
            assert!(!flows && !self.has_clients(), "lanes that are in use cannot change their meaning");
        }
        let topic = &policy.retry.dead_letter_topic;
        let redirected = topic.is_some() && *topic != self.policy.retry.dead_letter_topic;
        let has_new_limits = policy.limits != self.policy.limits;
        self.policy = policy;
        if redirected {
            self.redirect_rejects();
        }
        if has_new_limits {
            self.limits_changed();
        }
    }

    fn limits_changed(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.lanes.wake_limited(&partition.failures);
        }
        self.options_changed();
    }

    /// A limit for the whole group is shared out by this.
    pub fn set_group_partitions(&mut self, partitions: usize) {
        self.group_partitions = partitions;
    }

    pub fn attach(&mut self, id: ClientId, options: ClientOptions) {
        let window = options.window.with_defaults(self.policy.ordering);
        self.clients.insert(id, Client::new(ClientOptions { window, ..options }));
        self.offer_turn(id);
        if window.message_bytes() > self.receivable.of(options.text) || window.gather.is_some() {
            self.options_changed();
        }
    }

    pub fn update_window(&mut self, id: ClientId, update: Window) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.options.window = update.or(client.options.window);
        let gathers = client.options.window.gather.is_some();
        self.offer_turn(id);
        if update.max_message_bytes.or(update.max_batches_per_partition).is_some() || gathers {
            self.options_changed();
        }
    }

    /// Records that no client could take before may now have one.
    fn options_changed(&mut self) {
        let attached = self.clients.values().filter(|client| client.presence == Presence::Attached);
        self.receivable = attached.fold(WireSize::default(), |receivable, client| {
            receivable.with(client.options.text, client.options.window.message_bytes())
        });
        self.fill = self.largest_fill();
        for id in self.partitions.keys().copied().collect::<Vec<_>>() {
            self.touch(id);
        }
    }

    /// A client that is not reading gets no batches, so that none pile up on the way to it.
    pub fn set_writable(&mut self, id: ClientId, writable: bool) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.writable = writable;
            self.offer_turn(id);
        }
    }

    pub fn detach(&mut self, id: ClientId, departure: Departure, now: Instant) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.presence = match departure {
            Departure::Broken => Presence::Broken { alone: client.held_records == 1 },
            Departure::Finished | Departure::Answered => Presence::Away,
        };
        // Nobody is left to ask about its acks.
        self.lost_acks.remove(&id);
        for partition in self.partitions.values_mut() {
            partition.acked_by.remove(&id);
        }
        let leases = client.leases.clone();
        let ClientOptions { window, text, hands_over, .. } = client.options;
        let was_largest = window.message_bytes() == self.receivable.of(text) || window.gather.is_some();
        if hands_over {
            self.hand_over(id, |_| true, now);
        }
        if leases.is_empty() {
            self.forget_client(id);
        }
        if departure == Departure::Broken && !leases.is_empty() {
            self.share_blame();
        }
        let grace = if self.policy.ordering == Ordering::None { UNORDERED_BREAK_GRACE } else { BREAK_GRACE };
        for lease in leases {
            match departure {
                Departure::Finished => self.take_back(lease, Cause::Recalled, now),
                Departure::Broken => self.set_deadline(lease, now + grace),
                Departure::Answered => {}
            }
        }
        if was_largest {
            self.options_changed();
        }
    }

    fn forget_client(&mut self, id: ClientId) {
        self.clients.remove(&id);
        self.actions.push_back(Action::ClientGone(id));
    }

    /// Streams that break together may be of one process, which any of their records may have killed. Only a suspect
    /// that had a stream to itself still stands out.
    fn share_blame(&mut self) {
        let broken = |client: &&mut Client| matches!(client.presence, Presence::Broken { .. });
        if self.clients.values_mut().filter(broken).count() > 1 {
            for client in self.clients.values_mut().filter(broken) {
                client.presence = Presence::Broken { alone: client.exclusive.is_some() };
            }
        }
    }

    /// A client is attached, or still has a batch.
    pub fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When `tick` or `poll_commit` next has something to do.
    pub fn next_deadline(&self) -> Instant {
        let timer = self.timers.first().map(|&(due, _)| due);
        let verdict = self.accused.front().map(|accused| accused.until);
        let others = [
            timer,
            verdict,
            self.gate_opens,
            self.gather_ends,
            self.commits.next_deadline(),
            self.next_flush_deadline(),
        ];
        others.into_iter().flatten().fold(self.next_sweep, Instant::min)
    }

    pub fn tick(&mut self, now: Instant) {
        self.gate_opens.take_if(|due| *due <= now);
        self.gather_ends.take_if(|due| *due <= now);
        self.judge(now);
        while let Some(&(due, timer)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            match timer {
                Timer::Lease(id) => self.lease_timer_fired(id, now),
                Timer::DeadLetter(id, offset) => self.queue_dead_letter(id, offset),
                Timer::Parcel(id, track) => self.parcels.push_back((id, track)),
                Timer::Phase(id) => self.advance_revoke(id, now),
                Timer::Lane(id, lane) => {
                    if let Some(partition) = self.partitions.get_mut(&id) {
                        partition.lanes.wake(lane, due, &partition.failures);
                        self.touch(id);
                    }
                }
            }
        }
        self.expire_flushes(now);
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.review_breaker(now);
            let rate_per_key = self.limits().per_key;
            for partition in self.partitions.values_mut() {
                partition.ledger.compact();
                partition.lanes.forget_idle_keys(rate_per_key, now);
            }
            for id in self.clients.keys().copied().collect::<Vec<_>>() {
                self.offer_turn(id);
            }
        }
    }
}
