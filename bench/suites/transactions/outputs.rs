//! The topic that a contestant writes to, and a `read_committed` reader that checks and times what it finds there.

use std::{
    sync::mpsc::{self, TryRecvError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::BorrowedMessage,
};

use crate::{
    Result,
    payload::{Payload, now_ns},
    source::Source,
    stage::Stage,
    topic::{Shape, Topic},
};

/// A contestant that has committed its last input has committed its outputs too, so only a lost one takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

const READER: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    // At the defaults, a full queue stops fetching for a second, and a drained partition for half of one.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "10"),
];

pub struct Outputs {
    topic: Topic,
    warm_up: Topic,
    /// Takes the offsets up to which the reader is to read. Dropping it ends the reader at once.
    ends: mpsc::Sender<Vec<i64>>,
    reader: JoinHandle<Result<Seen>>,
}

pub struct Seen {
    /// When the last output became visible, by `now_ns`.
    pub last_ns: u64,
    /// For each output whose input had a due time, how long after that it became visible.
    pub delays: Vec<(Payload, Duration)>,
    /// The sequence number that each lane is to have next.
    expected: Vec<u32>,
    /// All values of a topic have the same bytes after their payload.
    filler: Vec<u8>,
    count: u64,
}

impl Outputs {
    /// `shape` is that of the inputs.
    pub fn follow(stage: &Stage, shape: Shape) -> Result<Self> {
        let topic = Topic::create(stage, shape);
        let warm_up = Topic::named(stage, format!("{}-warm-up", topic.name), shape);
        let mut config = stage.kafka.client_config();
        config.extend(READER.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
        let consumer: BaseConsumer = config.set("group.id", stage.fresh_name("reader")).create()?;
        let mut partitions = TopicPartitionList::new();
        for partition in 0..shape.partitions as i32 {
            partitions.add_partition_offset(&topic.name, partition, Offset::Offset(0))?;
        }
        consumer.assign(&partitions)?;
        let (ends, told) = mpsc::channel();
        Ok(Self { topic, warm_up, ends, reader: thread::spawn(move || read(&consumer, shape, &told)) })
    }

    pub fn name(&self) -> &str {
        &self.topic.name
    }

    /// Fails unless the topic has each input's output once. The contestant must have ended. Deletes the topic.
    pub fn finish(self, stage: &Stage) -> Result<Seen> {
        // If the reader has failed, joining it tells why.
        let _ = self.ends.send(stage.kafka.end_offsets(&self.topic.name, self.topic.shape.partitions as i32));
        let seen = self.reader.join().map_err(|_| "the reader of the outputs panicked")??;
        if seen.count != self.topic.shape.records {
            return Err(format!("{} inputs gave {} outputs", self.topic.shape.records, seen.count).into());
        }
        self.topic.delete(stage)?;
        self.warm_up.delete(stage)?;
        Ok(seen)
    }
}

fn read(consumer: &BaseConsumer, shape: Shape, told: &mpsc::Receiver<Vec<i64>>) -> Result<Seen> {
    let filler = Source::new(shape).next_in(0, 0).value[Payload::BYTES..].to_vec();
    let mut seen = Seen { last_ns: 0, delays: Vec::new(), expected: vec![0; shape.lanes() as usize], filler, count: 0 };
    let mut read_what_has_come = || {
        while let Some(message) = consumer.poll(Duration::from_millis(100)) {
            seen.note(&message?)?;
        }
        Result::Ok(())
    };
    let ends = loop {
        read_what_has_come()?;
        match told.try_recv() {
            Ok(ends) => break ends,
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Err("the run has failed".into()),
        }
    };
    let deadline = Instant::now() + PATIENCE;
    while !has_reached(consumer, &ends)? {
        if Instant::now() > deadline {
            return Err("a transaction on the output topic has not ended".into());
        }
        read_what_has_come()?;
    }
    Ok(seen)
}

/// A consumer's position also passes the markers of transactions.
fn has_reached(consumer: &BaseConsumer, ends: &[i64]) -> Result<bool> {
    Ok(consumer.position()?.elements().iter().all(|position| {
        let next = if let Offset::Offset(next) = position.offset() { next } else { 0 };
        next >= ends[position.partition() as usize]
    }))
}

impl Seen {
    fn note(&mut self, message: &BorrowedMessage) -> Result {
        let value = message.payload().unwrap_or_default();
        let payload @ Payload { lane, sequence, due_ns, .. } = Payload::read(value).ok_or("an output has no value")?;
        if message.key() != Some(&lane.to_be_bytes()) || value[Payload::BYTES..] != self.filler {
            return Err(format!("output {sequence} of lane {lane} differs from its input").into());
        }
        let expected = self.expected.get_mut(lane as usize).ok_or("an output names a lane that was never written")?;
        if sequence != *expected {
            return Err(format!("lane {lane} gave its output {sequence} when {expected} was due").into());
        }
        *expected += 1;
        self.count += 1;
        self.last_ns = now_ns();
        if due_ns != 0 {
            self.delays.push((payload, Duration::from_nanos(self.last_ns - due_ns)));
        }
        Ok(())
    }
}
