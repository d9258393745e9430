//! Ordinary librdkafka consumers, which read and commit only when the case says so.

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
};

use crate::support::{kafka::retry, *};

pub const CLIENT_ID: &str = "stock-reader";

/// The only member of a group whose topic has one partition. It leaves when dropped.
pub struct Stock {
    consumer: BaseConsumer,
    topic: String,
    next: i64,
}

impl Stock {
    pub fn join(topic: &Topic, protocol: &str) -> Self {
        let mut config = topic.config.clone();
        config.set("group.id", &topic.group).set("group.protocol", protocol).set("client.id", CLIENT_ID);
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "earliest").set("fetch.wait.max.ms", "50");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[&topic.name]).unwrap();
        Self { consumer, topic: topic.name.clone(), next: 0 }
    }

    #[track_caller]
    pub fn read(&mut self, count: usize) -> &mut Self {
        for _ in 0..count {
            let message = eventually("a record", || self.consumer.poll(Duration::from_millis(200))?.ok());
            self.next = message.offset() + 1;
        }
        self
    }

    pub fn go_back_to(&mut self, offset: i64) -> &mut Self {
        self.consumer.seek(&self.topic, 0, Offset::Offset(offset), PATIENCE).unwrap();
        self.next = offset;
        self
    }

    /// Also when it has not moved.
    pub fn commit(&self) {
        retry("commit", || self.consumer.commit(&positions(&self.topic, &[self.next]), CommitMode::Sync));
    }
}

pub fn positions(topic: &str, offsets: &[i64]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, &offset) in (0..).zip(offsets) {
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
    }
    list
}

pub fn outsider(topic: &Topic, group: &str) -> BaseConsumer {
    topic.config.clone().set("group.id", group).create().unwrap()
}

/// From outside the group, as a tool does. `offsets` are by partition.
pub fn commit_as(group: &str, topic: &Topic, offsets: &[i64]) {
    let consumer = outsider(topic, group);
    retry("commit", || consumer.commit(&positions(&topic.name, offsets), CommitMode::Sync));
}

pub fn commit(topic: &Topic, offsets: &[i64]) {
    commit_as(&topic.group, topic, offsets);
}
