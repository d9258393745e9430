//! Creates topics, writes checkable records to them, and asks the broker what a group committed.

use std::{
    fmt,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{
    Result,
    keys::{KeyPicker, Keys},
    payload::Payload,
    report::number,
    stage::Stage,
    tools::complete,
};

/// Only a broken broker takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A client that stays attached leaves its last acks to the sidecar's periodic commit, which comes every second.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

/// For a backlog: full, uncompressed batches of 128 KiB.
const BULK: &[(&str, &str)] = &[
    ("batch.size", "131072"),
    ("linger.ms", "1000"),
    ("queue.buffering.max.messages", "500000"),
    ("queue.buffering.max.kbytes", "131072"),
];

/// For a paced load: each record leaves at once.
pub const PROMPT: &[(&str, &str)] = &[("linger.ms", "0"), ("socket.nagle.disable", "true")];

/// What a topic holds once it is written.
#[derive(Clone, Copy)]
pub struct Shape {
    pub partitions: u32,
    pub records: u64,
    pub value_bytes: usize,
    /// Without keys, the records go to the partitions in turn.
    pub keys: Option<Keys>,
    /// The least and the most work that a record takes.
    pub work_us: (u32, u32),
}

impl Shape {
    pub const fn new(partitions: u32, records: u64, value_bytes: usize) -> Self {
        Self { partitions, records, value_bytes, keys: None, work_us: (0, 0) }
    }

    pub fn lanes(&self) -> u32 {
        self.keys.map_or(self.partitions, Keys::count)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.partitions == 1 { "" } else { "s" };
        write!(f, "{} partition{plural}, {} records", self.partitions, number(Some(self.records as f64), 0))
    }
}

pub struct Topic {
    pub name: String,
    pub shape: Shape,
}

impl Topic {
    pub fn create(stage: &Stage, shape: Shape) -> Self {
        let name = stage.fresh_name("topic");
        stage.kafka.create_topic(&name, shape.partitions as i32, &[]);
        Self { name, shape }
    }

    /// Creates a topic that already holds all of its records.
    pub fn load(stage: &Stage, shape: Shape) -> Result<Self> {
        Self::load_with(stage, shape, |payload, value| payload.write(value))
    }

    /// As `load`, with the values that `encode` makes.
    pub fn load_with(stage: &Stage, shape: Shape, encode: impl Fn(Payload, &mut Vec<u8>)) -> Result<Self> {
        eprintln!("loading {} records of {} bytes", shape.records, shape.value_bytes);
        let topic = Self::create(stage, shape);
        let mut writer = topic.writer(stage, BULK)?;
        (0..shape.records).try_for_each(|_| writer.send_with(0, &encode))?;
        writer.flush()?;
        // Otherwise the kernel would write the log to disk during somebody's run.
        complete(&mut Command::new("sync"))?;
        Ok(topic)
    }

    pub fn writer(&self, stage: &Stage, settings: &[(&str, &str)]) -> Result<Writer<'_>> {
        let mut config = stage.kafka.client_config();
        // Without idempotence a retry could reorder records, and the consumer would get the blame.
        config.set("enable.idempotence", "true").set("delivery.report.only.error", "true");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        let mut value = vec![0; self.shape.value_bytes];
        // A fixed seed gives every benchmark the same records.
        let mut rng = Rng::with_seed(1);
        rng.fill(&mut value);
        let keys = self.shape.keys.map(Keys::picker);
        let sequences = vec![0; self.shape.lanes() as usize];
        Ok(Writer { topic: self, producer: config.create()?, rng, keys, value, sequences, sent: 0 })
    }

    /// Fails unless the log holds every record, and `group` has committed the end of every partition.
    pub fn check_committed(&self, stage: &Stage, group: &str) -> Result {
        let reader = stage.kafka.offset_reader(group);
        self.check_offsets(stage, |partitions| reader.committed(&self.name, partitions))
    }

    /// As `check_committed`, wherever the offsets are kept. `read` is given the number of partitions.
    pub fn check_offsets(&self, stage: &Stage, read: impl Fn(i32) -> Vec<Option<i64>>) -> Result {
        let partitions = self.shape.partitions as i32;
        let ends = stage.kafka.end_offsets(&self.name, partitions);
        let deadline = Instant::now() + COMMIT_GRACE;
        loop {
            let committed = read(partitions);
            if committed.iter().copied().eq(ends.iter().copied().map(Some)) {
                break;
            } else if Instant::now() > deadline {
                return Err(format!("the partitions end at {ends:?}, but the commits are at {committed:?}").into());
            }
            thread::sleep(Duration::from_millis(100));
        }
        let records = ends.iter().sum::<i64>() as u64;
        if records != self.shape.records {
            return Err(format!("the log holds {records} records, not {}", self.shape.records).into());
        }
        Ok(())
    }
}

pub struct Writer<'a> {
    topic: &'a Topic,
    producer: BaseProducer,
    rng: Rng,
    keys: Option<KeyPicker>,
    value: Vec<u8>,
    /// The next sequence number of each lane.
    sequences: Vec<u32>,
    sent: u64,
}

impl Writer<'_> {
    pub fn send(&mut self, due_ns: u64) -> Result {
        self.send_with(due_ns, |payload, value| payload.write(value))
    }

    fn send_with(&mut self, due_ns: u64, encode: impl Fn(Payload, &mut Vec<u8>)) -> Result {
        let Topic { name, shape } = self.topic;
        let lane = match &self.keys {
            Some(keys) => keys.pick(&mut self.rng),
            None => (self.sent % u64::from(shape.partitions)) as u32,
        };
        let work_us = self.rng.u32(shape.work_us.0..=shape.work_us.1);
        let sequence = &mut self.sequences[lane as usize];
        encode(Payload { lane, sequence: *sequence, due_ns, work_us }, &mut self.value);
        *sequence += 1;
        self.sent += 1;

        let partition = (lane % shape.partitions) as i32;
        let mut record = BaseRecord::<[u8], [u8]>::to(name).partition(partition).payload(&self.value);
        let key = lane.to_be_bytes();
        record.key = shape.keys.map(|_| key.as_slice());
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => record = refused,
                Err((error, _)) => return Err(error.into()),
            }
            // A record that failed keeps its room in the queue until it is polled for.
            self.producer.poll(Duration::ZERO);
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn flush(&self) -> Result {
        Ok(self.producer.flush(TIMEOUT)?)
    }
}
