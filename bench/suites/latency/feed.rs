//! Writes to topics at a steady pace, whether or not the broker and the consumers keep up.
//!
//! Each record is stamped with the time at which it was due, not that at which it left. A stall that holds up the
//! producer then counts against every record that it delayed.

use std::{thread, time::Duration};

use crate::{
    Result, payload::now_ns, source::Source, stage::Stage, stats::percentile, topic::Topic, wire::WireProducer,
};

/// In each tick a topic gets one request. Two topics then have a millisecond each to deliver in.
const TICK_NS: u64 = 2_000_000;
const TICKS_PER_SECOND: u64 = 1_000_000_000 / TICK_NS;
/// Each run starts with records that are not measured, while its partitions start up.
const LEAD_IN_TICKS: u64 = TICKS_PER_SECOND;
/// A producer that has been held up sends all that is overdue at once, up to this, which keeps a batch under 1 MiB.
const MAX_TICKS_PER_REQUEST: u64 = TICKS_PER_SECOND;

#[derive(Clone, Copy)]
pub struct Pace {
    records_per_tick: u64,
    ticks: u64,
}

impl Pace {
    pub fn new(records_per_second: u64, measured: Duration) -> Self {
        assert!(records_per_second.is_multiple_of(TICKS_PER_SECOND), "a tick has a whole number of records");
        let ticks = LEAD_IN_TICKS + measured.as_nanos() as u64 / TICK_NS;
        Self { records_per_tick: records_per_second / TICKS_PER_SECOND, ticks }
    }

    /// With the one that `Feed::open` sends.
    pub fn records(self) -> u64 {
        1 + self.ticks * self.records_per_tick
    }
}

pub struct Feed {
    pace: Pace,
    partitions: u32,
    source: Source,
    producer: WireProducer,
    start_ns: u64,
    next_tick: u64,
    /// How late each measured tick left.
    late_ms: Vec<f64>,
}

/// Sends every record of the feeds, whose ticks are spread evenly between each other's.
pub fn serve_in_turn(feeds: &mut [Feed]) -> Result {
    let (start_ns, count) = (now_ns(), feeds.len() as u64);
    for (feed, position) in feeds.iter_mut().zip(0..) {
        feed.start_ns = start_ns + position * TICK_NS / count;
    }
    loop {
        let unfinished = feeds.iter_mut().filter(|feed| feed.next_tick < feed.pace.ticks);
        let Some(feed) = unfinished.min_by_key(|feed| feed.due_ns(feed.next_tick)) else { return Ok(()) };
        thread::sleep(Duration::from_nanos(feed.due_ns(feed.next_tick).saturating_sub(now_ns())));
        feed.send_due()?;
    }
}

impl Feed {
    /// Sends one record, whose arrival shows that the consumer has joined its group.
    pub fn open(stage: &Stage, topic: &Topic, pace: Pace) -> Result<Self> {
        let (mut source, mut producer) = (Source::new(topic.shape), topic.wire_producer(stage)?);
        let first = source.next_in(0, 0);
        producer.add(first.partition, first.value);
        producer.send()?;
        producer.flush()?;
        let (partitions, late_ms) = (topic.shape.partitions, Vec::with_capacity(pace.ticks as usize));
        Ok(Self { pace, partitions, source, producer, start_ns: 0, next_tick: 0, late_ms })
    }

    /// Returns how late the ticks left at the 99th percentile, in milliseconds.
    pub fn close(mut self) -> Result<f64> {
        self.producer.flush()?;
        self.late_ms.sort_by(f64::total_cmp);
        Ok(percentile(&self.late_ms, 0.99).expect("some ticks are measured"))
    }

    fn due_ns(&self, tick: u64) -> u64 {
        self.start_ns + tick * TICK_NS
    }

    fn send_due(&mut self) -> Result {
        let (first, begun) = (self.next_tick, 1 + now_ns().saturating_sub(self.start_ns) / TICK_NS);
        self.next_tick = begun.clamp(first + 1, self.pace.ticks.min(first + MAX_TICKS_PER_REQUEST));
        for tick in first..self.next_tick {
            // One partition at a time, as Kafka's producers do without keys. A batch for each would keep the broker
            // so busy that one topic's delivery ran into the other's.
            let partition = (tick % u64::from(self.partitions)) as u32;
            let stamp = if tick < LEAD_IN_TICKS { 0 } else { self.due_ns(tick) };
            for _ in 0..self.pace.records_per_tick {
                let record = self.source.next_in(partition, stamp);
                self.producer.add(record.partition, record.value);
            }
        }
        // Before the write, which wakes a broker that may take this thread's core.
        let left_ns = now_ns();
        self.producer.send()?;
        for tick in first.max(LEAD_IN_TICKS)..self.next_tick {
            self.late_ms.push((left_ns - self.due_ns(tick)) as f64 / 1e6);
        }
        Ok(())
    }
}
