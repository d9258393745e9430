//! Checks that every record arrives once and in order, and keeps the time.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    Result,
    payload::{Payload, now_ns},
    stats::percentile,
};

pub struct Tally {
    /// The sequence number that each lane is to have next.
    expected: Vec<u32>,
    remaining: u64,
    started: Option<Instant>,
    elapsed: Duration,
    work: Duration,
    latencies_ms: Vec<f64>,
}

impl Tally {
    pub fn new(lanes: usize, records: u64) -> Self {
        let expected = vec![0; lanes];
        Self {
            expected,
            remaining: records,
            started: None,
            elapsed: Duration::ZERO,
            work: Duration::ZERO,
            latencies_ms: Vec::new(),
        }
    }

    /// Takes up a record. Fails unless every earlier record of its lane has been finished, and it has not.
    pub fn begin(&mut self, value: Option<&[u8]>) -> Result<Payload> {
        self.begin_payload(value.and_then(Payload::read).ok_or("a record has lost its value")?)
    }

    /// As `begin`, for a value of another layout.
    pub fn begin_payload(&mut self, payload: Payload) -> Result<Payload> {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            println!("first");
        }
        let Payload { lane, sequence, due_ns, .. } = payload;
        let expected = *self.expected.get(lane as usize).ok_or("a record names a lane that was never written")?;
        if sequence != expected {
            return Err(format!("lane {lane} gave its record {sequence} when {expected} was due").into());
        }
        if due_ns != 0 {
            // Growing later would stall the consumer, and show in the latencies.
            self.latencies_ms.reserve(self.remaining as usize);
            self.latencies_ms.push((now_ns() - due_ns) as f64 / 1e6);
        }
        Ok(payload)
    }

    pub fn finish(&mut self, payload: Payload) {
        self.expected[payload.lane as usize] += 1;
        self.remaining -= 1;
        if self.is_complete() {
            self.elapsed = self.started.expect("a record was begun").elapsed();
            println!("last");
        }
    }

    pub fn add_work(&mut self, took: Duration) {
        self.work += took;
    }

    /// For a record that takes no work.
    pub fn count(&mut self, value: Option<&[u8]>) -> Result {
        self.begin(value).map(|payload| self.finish(payload))
    }

    pub fn is_complete(&self) -> bool {
        self.remaining == 0
    }

    pub fn figures(mut self) -> Value {
        let mut figures = json!({ "seconds": self.elapsed.as_secs_f64(), "work_seconds": self.work.as_secs_f64() });
        self.latencies_ms.sort_by(f64::total_cmp);
        for (name, rank) in [("median_ms", 0.5), ("p99_ms", 0.99)] {
            if let Some(latency) = percentile(&self.latencies_ms, rank) {
                figures[name] = latency.into();
            }
        }
        figures
    }
}

/// Fails unless a record has `expected` headers with a name and a value.
pub fn check_headers<'a>(headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>, expected: usize) -> Result {
    match headers.filter(|(name, value)| !name.is_empty() && value.is_some_and(|value| !value.is_empty())).count() {
        whole if whole == expected => Ok(()),
        whole => Err(format!("a record has {whole} whole headers, not {expected}").into()),
    }
}
