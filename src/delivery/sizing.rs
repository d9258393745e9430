//! Sizes batches for a client that gave no window, under partition ordering.
//!
//! The aim is the largest batches that come back within `target`, half of the time that a drain or a deadline
//! allows. A topic's batches start at one record, double while they come back in time, and shrink in proportion when
//! they do not.
//!
//! That alone fails a slow client that works through its batches one after another: with twelve partitions and 2 s a
//! batch, each comes back after 24 s whatever its size, so none would ever grow. Such a client shows itself by
//! settling single records late, evenly spaced and in the order sent. It then gets only as many batches at once as it
//! can finish in time.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

/// Beyond this a batch saves no measurable CPU.
pub const MAX_BATCH_RECORDS: usize = 2048;

/// Late single records in a row that show a client to be serial. One or two may be chance.
const EVIDENCE: u32 = 3;

#[derive(Default)]
pub struct Sizing {
    records: BTreeMap<Arc<str>, usize>,
    /// The client once finished a batch before an older one, so it is not serial.
    concurrent: bool,
    late_in_a_row: u32,
    fastest: Option<Duration>,
    last_settled: Option<Instant>,
    /// How long a serial client worked on its last batch.
    serial_pace: Option<Duration>,
}

pub struct Sample<'a> {
    pub topic: &'a Arc<str>,
    pub records: usize,
    pub mean_records: usize,
    pub sent_at: Instant,
    /// An older batch is still out.
    pub overtook: bool,
}

impl Sizing {
    pub fn batch_records(&self, topic: &str) -> usize {
        self.records.get(topic).copied().unwrap_or(1)
    }

    /// For a serial client: how many batches it may hold, and how long it may be silent before it gets another
    /// anyway, since it may have set one aside.
    pub fn depth(&self, target: Duration) -> Option<(usize, Duration)> {
        let pace = self.serial_pace?.max(Duration::from_micros(1));
        Some(((target.div_duration_f64(pace * 2) as usize).max(1), (pace * 4).max(target * 2)))
    }

    /// The client has acked the whole of a batch.
    pub fn record(&mut self, sample: Sample<'_>, target: Duration, now: Instant) {
        let took = now - sample.sent_at;
        let worked = self.last_settled.replace(now).map_or(took, |last| took.min(now - last));
        let fastest = *self.fastest.insert(self.fastest.map_or(took, |fastest| fastest.min(took)));

        let size = if took <= target {
            // A batch that queued behind smaller ones says little of how its size will do once all have it.
            let tried = if took > target / 8 { sample.records.min(sample.mean_records) } else { sample.records };
            self.batch_records(sample.topic).max(tried * 2)
        } else {
            (sample.records as f64 * target.div_duration_f64(took)) as usize
        };
        self.resize(sample.topic, size);

        self.concurrent |= sample.overtook;
        let queued = sample.records == 1 && took > target.max(fastest * 2) && worked > fastest / 2;
        self.late_in_a_row = if queued { self.late_in_a_row + 1 } else { 0 };
        let serial = !self.concurrent && (self.serial_pace.is_some() || self.late_in_a_row >= EVIDENCE);
        self.serial_pace = serial.then_some(worked);
    }

    /// A batch came back unfinished, of which `done` records were acked. Sending thousands of records again and
    /// again behind one that fails is waste.
    pub fn setback(&mut self, topic: &Arc<str>, done: usize) {
        self.resize(topic, (self.batch_records(topic) / 2).max(done));
    }

    pub fn timed_out(&mut self, topic: &Arc<str>) {
        self.resize(topic, 1);
    }

    fn resize(&mut self, topic: &Arc<str>, records: usize) {
        self.records.insert(topic.clone(), records.clamp(1, MAX_BATCH_RECORDS));
    }
}
