//! Follows the topic, its dead letters and `__consumer_offsets`, with none of the product's code.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{BorrowedMessage, Headers},
};

use super::{
    cluster::OFFSETS_TOPIC,
    load::LAST,
    wire::{self, Commit},
};

/// A partition and an offset.
pub type Place = (i32, i64);

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn digest<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    timestamp_ms: i64,
) -> u64 {
    hash((key, value, headers.collect::<Vec<_>>(), timestamp_ms))
}

pub struct Written {
    pub key: Option<u64>,
    pub digest: u64,
    /// The digest without the timestamp, which the dead-letter topic replaces.
    pub content: u64,
}

pub struct DeadLetter {
    pub group: String,
    pub source: Place,
    pub content: u64,
    /// When the broker took it.
    pub timestamp_ms: i64,
}

#[derive(Default)]
pub struct Seen {
    /// Aborted records too.
    pub written: BTreeMap<Place, Written>,
    /// What a `read_committed` consumer gets, and whether each is its partition's last record.
    pub visible: BTreeMap<Place, bool>,
    pub dead_letters: Vec<DeadLetter>,
    pub commits: Vec<Commit>,
}

impl Seen {
    /// The last record of the partition that both readers have got.
    pub fn newest(&self, partition: i32) -> Option<i64> {
        let mut places = self.visible.range((partition, 0)..(partition + 1, 0)).rev().map(|(place, _)| place);
        places.find(|place| self.written.contains_key(place)).map(|&(_, offset)| offset)
    }

    /// Known once the last record has been read.
    pub fn end(&self, partition: i32) -> Option<i64> {
        self.newest(partition).filter(|&offset| self.visible[&(partition, offset)]).map(|last| last + 2)
    }

    pub fn commit(&self, group: &str, partition: i32) -> Option<&Commit> {
        self.commits.iter().rfind(|commit| commit.group == group && commit.partition == partition)
    }
}

/// Its readers end when it is dropped.
pub struct Audit(Arc<Mutex<Seen>>);

impl Audit {
    /// `partitions` counts those that are yet to be added.
    pub fn start(config: &ClientConfig, topic: &str, partitions: i32, dead_letter_topic: &str) -> Self {
        let audit = Self(Arc::default());
        audit.follow(config, "read_uncommitted", topic, partitions, |seen, message| {
            let (key, value) = (message.key(), message.payload());
            let at = |timestamp_ms| digest(key, value, headers(message), timestamp_ms);
            let written = Written { key: key.map(hash), digest: at(timestamp_ms(message)), content: at(0) };
            seen.written.insert((message.partition(), message.offset()), written);
        });
        audit.follow(config, "read_committed", topic, partitions, |seen, message| {
            seen.visible.insert((message.partition(), message.offset()), message.payload() == Some(LAST));
        });
        audit.follow(config, "read_committed", dead_letter_topic, 1, |seen, message| {
            seen.dead_letters.push(dead_letter(message));
        });
        audit.follow(config, "read_committed", OFFSETS_TOPIC, 1, |seen, message| {
            seen.commits.extend(message.key().zip(message.payload()).and_then(|(k, v)| wire::stored_commit(k, v)));
        });
        audit
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap()
    }

    fn follow(
        &self,
        config: &ClientConfig,
        isolation: &str,
        topic: &str,
        partitions: i32,
        note: fn(&mut Seen, &BorrowedMessage),
    ) {
        let mut config = config.clone();
        config.set("group.id", "audit").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        let consumer: BaseConsumer = config.set("isolation.level", isolation).create().unwrap();
        let mut list = TopicPartitionList::new();
        (0..partitions).for_each(|partition| list.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
        consumer.assign(&list).unwrap();
        let seen = Arc::downgrade(&self.0);
        thread::spawn(move || {
            while seen.strong_count() > 0 {
                // Errors are about brokers that are down and partitions that are yet to come, and pass by themselves.
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(200))
                    && let Some(seen) = seen.upgrade()
                {
                    note(&mut seen.lock().unwrap(), &message);
                }
            }
        });
    }
}

fn headers<'a>(message: &'a BorrowedMessage) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
    message.headers().into_iter().flat_map(Headers::iter).map(|header| (header.key, header.value))
}

fn timestamp_ms(message: &BorrowedMessage) -> i64 {
    message.timestamp().to_millis().unwrap()
}

fn dead_letter(message: &BorrowedMessage) -> DeadLetter {
    let text = |name| str::from_utf8(headers(message).find(|(key, _)| *key == name).unwrap().1.unwrap()).unwrap();
    let original = headers(message).filter(|(name, _)| !name.starts_with("outrigger."));
    DeadLetter {
        group: text("outrigger.group").to_owned(),
        source: (text("outrigger.partition").parse().unwrap(), text("outrigger.offset").parse().unwrap()),
        content: digest(message.key(), message.payload(), original, 0),
        timestamp_ms: timestamp_ms(message),
    }
}
