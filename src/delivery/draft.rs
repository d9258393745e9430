//! A batch in the making, and the limits that it must keep.

use std::time::Instant;

use super::{
    ClientId,
    breaker::Probe,
    failures::{Failures, Isolation},
    lanes::{LaneId, Met},
    lease::Held,
    ledger::Slot,
};
use crate::model::{LeaseId, Record};

/// A number of bytes on the wire, without and with `text`, which can more than double a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WireSize([usize; 2]);

impl WireSize {
    pub fn needed_by(record: &Record<'_>) -> Self {
        Self([false, true].map(|text| record.wire_size(text)))
    }

    pub fn of(self, text: bool) -> usize {
        self.0[usize::from(text)]
    }

    pub fn with(mut self, text: bool, bytes: usize) -> Self {
        self.0[usize::from(text)] = self.of(text).max(bytes);
        self
    }

    pub fn less(self, bytes: usize) -> Self {
        Self(self.0.map(|size| size.saturating_sub(bytes)))
    }

    pub fn covers(self, needed: Self) -> bool {
        [false, true].into_iter().any(|text| needed.of(text) <= self.of(text))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub records: usize,
    /// What is left of the window's `max_bytes`.
    pub window_bytes: usize,
    /// What is left of the response.
    pub wire_bytes: usize,
    /// What a response to this client can take if it holds one record and no more.
    pub largest_record: usize,
    /// The response is still empty.
    pub first: bool,
    /// The client will work on this batch together with earlier ones.
    pub has_company: bool,
    /// The client holds nothing.
    pub idle: bool,
    /// A record that needs a stream to itself may go.
    pub isolated: bool,
    pub text: bool,
    pub probe: Option<Probe>,
    pub rate_per_key: Option<f64>,
    pub now: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Not in this batch.
    Full,
    /// Not to this client.
    TooLarge(WireSize),
}

pub struct Draft {
    pub room: Room,
    /// The lease that it would become, and that lease's client.
    pub holder: (LeaseId, ClientId),
    pub held: Vec<Held>,
    pub met: Met,
    pub wire_bytes: usize,
    /// That of the one record in the batch, if it is a suspect.
    pub isolation: Isolation,
    /// The next record needs a stream to itself, and this one is busy.
    pub needs_idle_stream: bool,
    /// The next record is larger than what is left of the window or the response.
    pub lacked_room: bool,
}

impl Draft {
    pub fn new(room: Room, holder: (LeaseId, ClientId), expected_records: usize) -> Self {
        let held = Vec::with_capacity(room.records.min(expected_records));
        Self {
            room,
            holder,
            held,
            met: Met::default(),
            wire_bytes: 0,
            isolation: Isolation::None,
            needs_idle_stream: false,
            lacked_room: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= self.room.records
    }

    #[inline(always)]
    pub fn add(&mut self, slot: Slot, record: &Record<'_>, lane: LaneId, failures: &Failures) -> Result<(), Refusal> {
        if self.is_full() {
            return Err(Refusal::Full);
        }
        let (size, wire_size) = (record.size(), record.wire_size(self.room.text));
        if wire_size > self.room.largest_record {
            return Err(Refusal::TooLarge(WireSize::needed_by(record)));
        }
        let alone = self.held.is_empty();
        if size > self.room.window_bytes && !(alone && self.room.idle)
            || self.wire_bytes + wire_size > self.room.wire_bytes && !(alone && self.room.first)
        {
            self.lacked_room = true;
            return Err(Refusal::Full);
        }
        let isolation = failures.isolation(slot.offset);
        if isolation != Isolation::None {
            self.needs_idle_stream = isolation == Isolation::OwnStream && !self.room.isolated;
            if !alone || self.room.has_company || self.needs_idle_stream {
                return Err(Refusal::Full);
            }
            self.isolation = isolation;
            self.room.records = 1;
        }
        if size > self.room.window_bytes {
            self.room.records = 1;
        }
        self.room.window_bytes = self.room.window_bytes.saturating_sub(size);
        self.wire_bytes += wire_size;
        self.held.push(Held { slot, lane, size: size as u32, timestamp_ms: record.timestamp_ms, out: true });
        Ok(())
    }
}
