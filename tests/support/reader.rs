//! A topic's records, as a plain consumer reads them.

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::Headers,
};

use super::{PATIENCE, Topic};

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub timestamp_ms: Option<i64>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Stored {
    /// The text of the only header with this name.
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let named: Vec<_> = self.headers.iter().filter(|header| header.0 == name).collect();
        let [(_, Some(value))] = named[..] else { panic!("the headers named {name} are {named:?}") };
        str::from_utf8(value).unwrap()
    }
}

impl Topic {
    /// All that a partition holds now.
    pub fn read(&self, partition: i32) -> Vec<Stored> {
        let mut config = self.config.clone();
        config.set("group.id", "reader").set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();

        let mut records = Vec::new();
        loop {
            let message = match consumer.poll(PATIENCE).expect("the end of the partition did not come") {
                Err(KafkaError::PartitionEOF(_)) => return records,
                result => result.unwrap(),
            };
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            records.push(Stored {
                offset: message.offset(),
                key: message.key().map(Vec::from),
                value: message.payload().map(Vec::from),
                timestamp_ms: message.timestamp().to_millis(),
                headers: headers.map(|header| (header.key.to_owned(), header.value.map(Vec::from))).collect(),
            });
        }
    }

    /// For a dead-letter topic: the offsets that its records came from.
    pub fn dead_offsets(&self) -> Vec<i64> {
        self.read(0).iter().map(|letter| letter.header("outrigger.offset").parse().unwrap()).collect()
    }
}
