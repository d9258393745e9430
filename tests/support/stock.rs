//! An ordinary librdkafka consumer as a fellow member. It commits by itself, and leaves the group when dropped.

use std::{
    sync::mpsc::{self, Receiver, Sender, TryRecvError},
    thread::{self, JoinHandle},
};

use rdkafka::{
    Message,
    consumer::{BaseConsumer, Consumer},
};

use super::{Duration, PATIENCE, Topic};

pub struct StockConsumer {
    records: Receiver<(i32, i64)>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl StockConsumer {
    pub fn join(topic: &Topic, assignor: &str) -> Self {
        let mut config = topic.config.clone();
        config.set("group.id", &topic.group).set("partition.assignment.strategy", assignor);
        config.set("auto.offset.reset", "earliest").set("auto.commit.interval.ms", "100");
        config.set("heartbeat.interval.ms", "200").set("fetch.wait.max.ms", "50");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[&topic.name]).unwrap();
        let ((read, records), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        let polling = thread::spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(50)) {
                    read.send((message.partition(), message.offset())).unwrap();
                }
            }
        });
        Self { records, running: Some((stop, polling)) }
    }

    /// The partitions and offsets of the next `count` records, sorted.
    #[track_caller]
    pub fn take(&self, count: usize) -> Vec<(i32, i64)> {
        let next = |_| self.records.recv_timeout(PATIENCE).expect("the stock consumer got too few records");
        let mut records: Vec<_> = (0..count).map(next).collect();
        records.sort();
        records
    }
}

impl Drop for StockConsumer {
    fn drop(&mut self) {
        let (stop, polling) = self.running.take().unwrap();
        drop(stop);
        polling.join().unwrap();
    }
}
