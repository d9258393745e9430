//! A stream or a Pull, as delivery sees it: what it may hold, and what it does hold.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    gather::{Fill, Gather},
    policy::{Ordering, Policy},
    sizing::{MAX_BATCH_RECORDS, Sizing},
};
use crate::model::LeaseId;

/// With key or no ordering, every held record may be a running task in the client.
const DEFAULT_PARALLEL_RECORDS: u32 = 1000;
/// Enough to keep a fast client busy on dozens of partitions.
const DEFAULT_MAX_BYTES: u64 = 16 << 20;
/// What gRPC libraries receive unless told otherwise.
pub const DEFAULT_MAX_MESSAGE_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub max_records: Option<u32>,
    pub max_bytes: Option<u64>,
    pub max_batch_records: Option<u32>,
    pub max_batches_per_partition: Option<u32>,
    pub max_message_bytes: Option<u32>,
    pub gather: Option<Gather>,
}

impl Window {
    /// This window, with its absent fields taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            max_records: self.max_records.or(other.max_records),
            max_bytes: self.max_bytes.or(other.max_bytes),
            max_batch_records: self.max_batch_records.or(other.max_batch_records),
            max_batches_per_partition: self.max_batches_per_partition.or(other.max_batches_per_partition),
            max_message_bytes: self.max_message_bytes.or(other.max_message_bytes),
            gather: self.gather.or(other.gather),
        }
    }

    pub fn with_defaults(self, ordering: Ordering) -> Self {
        let by_partition = ordering == Ordering::Partition;
        let two_batches = self.fill().map_or(0, |fill| (fill.records as u32).saturating_mul(2));
        self.or(Self {
            max_records: (!by_partition).then_some(DEFAULT_PARALLEL_RECORDS.max(two_batches)),
            max_bytes: Some(DEFAULT_MAX_BYTES),
            max_batch_records: None,
            max_batches_per_partition: by_partition.then_some(1),
            max_message_bytes: Some(DEFAULT_MAX_MESSAGE_BYTES),
            gather: None,
        })
    }

    pub fn message_bytes(&self) -> usize {
        self.max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES) as usize
    }

    /// A full batch, if the client wants them gathered.
    pub fn fill(&self) -> Option<Fill> {
        let records = self.max_batch_records.map_or(MAX_BATCH_RECORDS, |most| most as usize);
        self.gather.map(|_| Fill {
            records: records.min(self.max_records.map_or(usize::MAX, |most| most as usize)),
            bytes: self.message_bytes().min(self.max_bytes.map_or(usize::MAX, |most| most as usize)),
        })
    }

    pub fn batches_per_partition(&self) -> usize {
        self.max_batches_per_partition.unwrap_or(1) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ClientOptions {
    pub window: Window,
    pub ack_deadline: Duration,
    pub text: bool,
    /// A partition that moves away waits for its `Delivery::hand_over`.
    pub hands_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Attached,
    /// A Pull that was answered. Its batches live until they are settled or their deadline passes.
    Away,
    /// Its stream broke. `alone`: while it held one record, and no other could be the cause.
    Broken {
        alone: bool,
    },
}

pub struct Client {
    pub options: ClientOptions,
    pub presence: Presence,
    /// False while it has not read what it was sent.
    pub writable: bool,
    /// It is in `Delivery::turns`.
    pub listed: bool,
    pub leases: BTreeSet<LeaseId>,
    pub held_records: usize,
    pub held_bytes: usize,
    pub sizing: Sizing,
    pub last_sent: Option<Instant>,
    /// The newest lease that it has settled anything of.
    pub newest_settled: Option<LeaseId>,
    pub last_timeout: Option<Instant>,
    /// A suspect waits for it to hold nothing, until this time.
    pub clearing_until: Option<Instant>,
    /// It holds a suspect, and gets nothing beside it.
    pub exclusive: Option<LeaseId>,
}

impl Client {
    pub fn new(options: ClientOptions) -> Self {
        Self {
            options,
            presence: Presence::Attached,
            writable: true,
            listed: false,
            leases: BTreeSet::new(),
            held_records: 0,
            held_bytes: 0,
            sizing: Sizing::default(),
            last_sent: None,
            newest_settled: None,
            last_timeout: None,
            clearing_until: None,
            exclusive: None,
        }
    }

    /// The time in which a batch should come back.
    pub fn target(&self, policy: &Policy) -> Duration {
        policy.handover_time().min(self.options.ack_deadline) / 2
    }

    /// How many more records it may be sent now.
    pub fn free_records(&self, policy: &Policy, now: Instant) -> usize {
        let room = self.room_in_window(policy, now);
        // A gathered batch waits for room too, since to fill the rest of a window would split every later batch in two.
        // Half the window is enough, or one slow record would hold up all the others.
        let window = &self.options.window;
        let half = window.max_records.map_or(usize::MAX, |most| most as usize / 2);
        if window.fill().is_some_and(|fill| room < fill.records.min(half)) { 0 } else { room }
    }

    pub fn room_in_window(&self, policy: &Policy, now: Instant) -> usize {
        let window = &self.options.window;
        let busy = !self.leases.is_empty();
        let waits = self.presence != Presence::Attached
            || !self.writable
            || self.exclusive.is_some()
            || busy && self.clearing_until.is_some_and(|until| now < until)
            || busy && self.free_bytes() == 0
            || self.is_at_depth(policy, now);
        if waits {
            0
        } else {
            window.max_records.map_or(usize::MAX, |max| max as usize).saturating_sub(self.held_records)
        }
    }

    fn is_at_depth(&self, policy: &Policy, now: Instant) -> bool {
        let window = &self.options.window;
        let left_to_us = window.max_records.or(window.max_batch_records).is_none()
            && window.gather.is_none()
            && window.batches_per_partition() == 1;
        left_to_us
            && self.sizing.depth(self.target(policy)).is_some_and(|(depth, patience)| {
                self.leases.len() >= depth && self.last_sent.is_some_and(|sent| now < sent + patience)
            })
    }

    pub fn free_bytes(&self) -> usize {
        self.options.window.max_bytes.map_or(usize::MAX, |max| max as usize).saturating_sub(self.held_bytes)
    }

    pub fn batch_records(&self, ordering: Ordering, topic: &str) -> usize {
        match (self.options.window.max_batch_records, ordering) {
            (Some(max), _) => max as usize,
            (None, Ordering::Partition) if self.options.window.gather.is_none() => self.sizing.batch_records(topic),
            (None, _) => MAX_BATCH_RECORDS,
        }
    }
}
