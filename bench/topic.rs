//! Creates topics, writes checkable records to them, and asks the broker what a group committed.

use std::{
    fmt, thread,
    time::{Duration, Instant},
};

use rdkafka::{
    admin::AdminOptions,
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{
    Result,
    kafka::block_on,
    keys::Keys,
    payload::Payload,
    report::number,
    source::{HEADERS, Record, Source},
    stage::Stage,
    tools::write_back,
    wire::WireProducer,
};

/// Only a broken broker takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A client that stays attached leaves its last acks to the sidecar's periodic commit, which comes every second.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

/// For a backlog: full batches of 128 KiB, before any compression. The queue has room to fill 1,000 at once.
const BULK: &[(&str, &str)] = &[
    ("batch.size", "131072"),
    ("linger.ms", "1000"),
    ("queue.buffering.max.messages", "1500000"),
    ("queue.buffering.max.kbytes", "262144"),
];

/// For a paced load: each record leaves at once.
pub const PROMPT: &[(&str, &str)] = &[("linger.ms", "0"), ("socket.nagle.disable", "true")];

/// How the producer packs the records of a backlog.
#[derive(Clone, Copy, PartialEq)]
pub enum Batching {
    Full,
    /// Full, of JSON events. Each has a random token of this many bytes, which sets how well they compress.
    Compressed {
        codec: &'static str,
        token_bytes: usize,
    },
    /// One record in each batch. Such records have no keys or headers.
    Single,
}

/// What a topic holds once it is written.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub partitions: u32,
    pub records: u64,
    pub value_bytes: usize,
    /// Without keys, the records go to the partitions in turn.
    pub keys: Option<Keys>,
    /// Whether the keys are printable, for a consumer that takes no others.
    pub text_keys: bool,
    /// The least and the most work that a record takes.
    pub work_us: (u32, u32),
    pub headers: usize,
    pub batching: Batching,
}

impl Shape {
    pub const fn new(partitions: u32, records: u64, value_bytes: usize) -> Self {
        Self {
            partitions,
            records,
            value_bytes,
            keys: None,
            text_keys: false,
            work_us: (0, 0),
            headers: 0,
            batching: Batching::Full,
        }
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
        Self::named(stage, stage.fresh_name("topic"), shape)
    }

    pub fn named(stage: &Stage, name: String, shape: Shape) -> Self {
        stage.kafka.create_topic(&name, shape.partitions as i32, &[]);
        Self { name, shape }
    }

    /// Creates a topic that already holds all of its records.
    pub fn load(stage: &Stage, shape: Shape) -> Result<Self> {
        Self::load_with(stage, shape, |payload, value| payload.write(value))
    }

    /// As `load`, with the values that `encode` makes.
    pub fn load_with(stage: &Stage, shape: Shape, encode: impl Fn(Payload, &mut Vec<u8>)) -> Result<Self> {
        let began = Instant::now();
        let topic = Self::create(stage, shape);
        match shape.batching {
            Batching::Full => topic.write_full(stage, &[], encode)?,
            Batching::Compressed { codec, .. } => topic.write_full(stage, &[("compression.type", codec)], encode)?,
            Batching::Single => topic.write_singly(stage, encode)?,
        }
        write_back()?;
        eprintln!("loaded {shape} of {} bytes in {:.1} s", shape.value_bytes, began.elapsed().as_secs_f64());
        Ok(topic)
    }

    /// As `load`, with one record for each entry of `lanes`. `settings` are as in `write_full`.
    pub fn load_lanes(stage: &Stage, shape: Shape, lanes: &[u32], settings: &[(&str, &str)]) -> Result<Self> {
        let began = Instant::now();
        let topic = Self::create(stage, shape);
        topic.append(stage, lanes, settings)?;
        write_back()?;
        eprintln!("loaded {shape} of {} bytes in {:.1} s", shape.value_bytes, began.elapsed().as_secs_f64());
        Ok(topic)
    }

    /// Writes one record for each entry of `lanes`. Sequence numbers start at 0, so these lanes must still be empty.
    pub fn append(&self, stage: &Stage, lanes: &[u32], settings: &[(&str, &str)]) -> Result {
        let mut writer = self.writer(stage, &[BULK, settings].concat())?;
        lanes.iter().try_for_each(|&lane| writer.send_made(|source| source.next_in(lane, 0)))?;
        writer.flush()
    }

    /// Writes all the records. `settings` override those of the producer of a backlog.
    pub fn write_full(
        &self,
        stage: &Stage,
        settings: &[(&str, &str)],
        encode: impl Fn(Payload, &mut Vec<u8>),
    ) -> Result {
        let mut writer = self.writer(stage, &[BULK, settings].concat())?;
        (0..self.shape.records).try_for_each(|_| writer.send_with(0, &encode))?;
        writer.flush()
    }

    fn write_singly(&self, stage: &Stage, encode: impl Fn(Payload, &mut Vec<u8>)) -> Result {
        let (mut source, mut producer) = (Source::new(self.shape), self.wire_producer(stage)?);
        for made in 1..=self.shape.records {
            let record = source.next_with(0, &encode);
            producer.add(record.partition, record.value);
            if made % u64::from(self.shape.partitions) == 0 || made == self.shape.records {
                producer.send()?;
            }
        }
        producer.flush()
    }

    pub fn delete(self, stage: &Stage) -> Result {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        for result in block_on(stage.kafka.admin().delete_topics(&[&self.name], &options))? {
            result.map_err(|(name, error)| format!("cannot delete {name}: {error}"))?;
        }
        Ok(())
    }

    /// The size of the topic's files, as the broker gives it.
    pub fn log_bytes(&self, stage: &Stage) -> Result<u64> {
        let output = stage.kafka.tool("LogDirsCommand", &["--describe", "--topic-list", &self.name]);
        let answer: serde_json::Value = serde_json::from_str(output.lines().last().unwrap_or_default())?;
        let partitions = answer["brokers"][0]["logDirs"][0]["partitions"].as_array();
        let sizes = partitions.and_then(|all| all.iter().map(|partition| partition["size"].as_u64()).sum());
        Ok(sizes.ok_or_else(|| format!("cannot find the sizes of partitions in {output}"))?)
    }

    pub fn wire_producer(&self, stage: &Stage) -> Result<WireProducer> {
        WireProducer::connect(&stage.kafka.address(), &self.name, self.shape.partitions)
    }

    pub fn writer(&self, stage: &Stage, settings: &[(&str, &str)]) -> Result<Writer<'_>> {
        let mut config = stage.kafka.client_config();
        // Without idempotence a retry could reorder records, and the consumer would get the blame.
        config.set("enable.idempotence", "true").set("delivery.report.only.error", "true");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        Ok(Writer { topic: self, producer: config.create()?, source: Source::new(self.shape) })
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
    source: Source,
}

impl Writer<'_> {
    pub fn send(&mut self, due_ns: u64) -> Result {
        self.send_with(due_ns, |payload, value| payload.write(value))
    }

    /// As `send`, with the value that `encode` makes.
    pub fn send_with(&mut self, due_ns: u64, encode: impl Fn(Payload, &mut Vec<u8>)) -> Result {
        self.send_made(|source| source.next_with(due_ns, encode))
    }

    fn send_made(&mut self, make: impl FnOnce(&mut Source) -> Record<'_>) -> Result {
        let Topic { name, shape } = self.topic;
        let Record { partition, key, value } = make(&mut self.source);
        let mut record = BaseRecord::<[u8], [u8]>::to(name).partition(partition).payload(value);
        record.key = key.as_ref().map(|key| key.as_slice());
        if shape.headers > 0 {
            let add = |headers: OwnedHeaders, &(key, value)| headers.insert(Header { key, value: Some(value) });
            record.headers = Some(HEADERS[..shape.headers].iter().fold(OwnedHeaders::new(), add));
        }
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
