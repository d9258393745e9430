//! A topic and a consumer group that belong to one case.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

use rdkafka::{
    ClientConfig, ClientContext,
    admin::AdminOptions,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext},
    types::RDKafkaErrorCode,
};

use super::{
    Duration, Kafka, PATIENCE, PullRequest, Subscribe, TailRequest, broker, eventually_eq,
    kafka::{OffsetReader, block_on},
    millis, subscribe,
};

/// A record to write.
#[derive(Clone, Default)]
pub struct Entry {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(&'static str, Option<Vec<u8>>)>,
    pub timestamp_ms: Option<i64>,
}

impl Entry {
    pub fn of(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub fn at(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }
}

pub struct Topic {
    pub name: String,
    pub group: String,
    pub partitions: i32,
    pub config: ClientConfig,
    pub offsets: OffsetReader,
}

impl Topic {
    /// An empty topic on the shared broker.
    pub fn new(partitions: i32) -> Self {
        Self::planned(broker(), partitions).create(broker(), &[])
    }

    /// A topic with `count` records in each partition.
    pub fn filled(partitions: i32, count: usize) -> Self {
        let topic = Self::new(partitions);
        topic.fill(count);
        topic
    }

    /// A topic of one partition, with a record for each key. The values are the offsets.
    pub fn keyed<K: Into<Vec<u8>>>(keys: impl IntoIterator<Item = K>) -> Self {
        let topic = Self::new(1);
        topic.write(keys.into_iter().enumerate().map(|(offset, key)| Entry::of(offset.to_string()).key(key)));
        topic
    }

    /// A topic that does not exist until `create`. It is named after the case, for whoever reads the logs.
    pub fn planned(kafka: &Kafka, partitions: i32) -> Self {
        Self::planned_at(kafka.client_config(), partitions)
    }

    pub fn planned_at(config: ClientConfig, partitions: i32) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let case = thread::current().name().unwrap_or("case").replace("::", "-");
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let (name, group) = (format!("t{serial}-{case}"), format!("g{serial}-{case}"));
        Self { offsets: OffsetReader::new(config.clone(), &group), config, name, group, partitions }
    }

    pub fn create(self, kafka: &Kafka, config: &[(&str, &str)]) -> Self {
        kafka.create_topic(&self.name, self.partitions, config);
        self
    }

    /// Appends `count` records to each partition, with the values `0`, `1` and so on.
    pub fn fill(&self, count: usize) {
        let to_all = |index: usize| (0..self.partitions).map(move |p| Entry::of(index.to_string()).partition(p));
        self.write((0..count).flat_map(to_all));
    }

    pub fn write(&self, entries: impl IntoIterator<Item = Entry>) {
        self.writer(&[]).write(entries);
    }

    pub fn writer(&self, properties: &[(&str, &str)]) -> Writer {
        let mut config = self.config.clone();
        config.set("enable.idempotence", "false").set("max.in.flight", "1").set("message.max.bytes", "16777216");
        config.set("queue.buffering.max.kbytes", "32768");
        for (key, value) in properties {
            config.set(*key, *value);
        }
        Writer { producer: config.create_with_context(MustDeliver).unwrap(), topic: self.name.clone() }
    }

    /// Begins a transaction, which stays open until `commit` or `abort`.
    pub fn transaction(&self) -> Writer {
        let writer = self.writer(&[("enable.idempotence", "true"), ("transactional.id", &self.name)]);
        writer.producer.init_transactions(PATIENCE).unwrap();
        writer.producer.begin_transaction().unwrap();
        writer
    }

    pub fn subscribe(&self) -> Subscribe {
        subscribe(&self.group, &[&self.name])
    }

    pub fn pull(&self) -> PullRequest {
        PullRequest { subscription: self.subscribe().subscription, max_wait: millis(40_000), ..Default::default() }
    }

    pub fn tail(&self) -> TailRequest {
        TailRequest { topic: self.name.clone(), ..Default::default() }
    }

    /// What the broker has stored for the group, by partition; -1 where it has nothing.
    pub fn committed(&self) -> Vec<i64> {
        self.offsets.committed(&self.name, self.partitions).iter().map(|offset| offset.unwrap_or(-1)).collect()
    }

    #[track_caller]
    pub fn await_committed(&self, expected: &[i64]) {
        eventually_eq("the committed offsets", expected.to_vec(), || self.committed());
    }

    /// Deletes the group from the shared broker, which refuses while it has a member.
    pub fn delete_group(&self) -> Result<(), RDKafkaErrorCode> {
        let mut results = block_on(broker().admin().delete_groups(&[&self.group], &AdminOptions::new())).unwrap();
        results.remove(0).map(drop).map_err(|(_, code)| code)
    }
}

pub struct Writer {
    producer: BaseProducer<MustDeliver>,
    topic: String,
}

impl Writer {
    /// Returns once the broker has them all.
    pub fn write(&self, entries: impl IntoIterator<Item = Entry>) -> &Self {
        for entry in entries {
            let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic).partition(entry.partition);
            record.key = entry.key.as_deref();
            record.payload = entry.value.as_deref();
            record.timestamp = entry.timestamp_ms;
            for (key, value) in &entry.headers {
                let headers = record.headers.take().unwrap_or_else(OwnedHeaders::new);
                record.headers = Some(headers.insert(Header { key, value: value.as_deref() }));
            }
            while let Err((error, refused)) = self.producer.send(record) {
                assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull));
                self.producer.poll(Duration::from_millis(10));
                record = refused;
            }
        }
        self.producer.flush(PATIENCE).unwrap();
        self
    }

    pub fn commit(&self) {
        self.producer.commit_transaction(PATIENCE).unwrap();
    }

    pub fn abort(&self) {
        self.producer.abort_transaction(PATIENCE).unwrap();
    }
}

struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result
            && !thread::panicking()
        {
            panic!("the broker refused a record: {error}");
        }
    }
}
