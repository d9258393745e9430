//! Decides which offsets a tail reads, reads them, and reports what stands in the way.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use tokio::{task::yield_now, time::sleep};

use super::{From, Spec, output::Output};
use crate::{
    error::Error,
    fetch::{Problem, Read, Reader, throttled},
    kafka,
    kafka::{Cluster, Edge, ErrorCode},
    model::{Code, Notice, NoticeIdentity, Position, TopicPartition},
};

/// How often a tail that follows a whole topic looks for added partitions.
const RECOUNT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// A tail that does not follow gives up on brokers that are connected and silent. Java's consumer waits as long, since a
/// busy broker, or one that reads from tiered storage, can take many seconds.
const PATIENCE: Duration = Duration::from_secs(30);

/// The offsets of one partition that the caller asked for, as far as they exist now.
struct Span {
    partition: i32,
    start: i64,
    end: i64,
}

/// Why a tail cannot start yet.
enum Obstacle {
    Kafka(kafka::Error),
    NoSuchPartition { partition: i32, count: i32 },
}

pub struct Tail<'a> {
    cluster: &'a Cluster,
    spec: &'a Spec,
    reader: Reader,
    output: Output<'a>,
    /// The partitions still being read, and the offset at which each ends.
    ends: BTreeMap<i32, i64>,
    /// The troubles that the caller has been told of.
    reported: BTreeSet<NoticeIdentity>,
    /// When a broker last answered a fetch.
    heard_at: Instant,
}

impl<'a> Tail<'a> {
    pub fn new(cluster: &'a Cluster, spec: &'a Spec, reader: Reader, output: Output<'a>) -> Self {
        let (ends, reported) = (BTreeMap::new(), BTreeSet::new());
        Self { cluster, spec, reader, output, ends, reported, heard_at: Instant::now() }
    }

    pub async fn run(mut self) -> Result<(), Error> {
        self.start(&self.spec.partitions, self.spec.from).await?;
        self.heard_at = Instant::now();
        let mut counted_at = Instant::now();
        while !self.ends.is_empty() && self.output.wants_more() {
            if self.spec.follow && self.spec.partitions.is_empty() && counted_at.elapsed() > RECOUNT {
                self.add_new_partitions().await?;
                counted_at = Instant::now();
            }
            if let Some((name, read)) = self.reader.next(RETRY).await {
                self.pass_on(&name, read).await?;
                // A search for a key may send nothing for a long time, and subscriptions share this thread.
                yield_now().await;
                continue;
            }
            if let Some(broker) = self.reader.throttling() {
                self.heard_at = Instant::now();
                self.tell_once(Notice::new(Code::Throttled, throttled(broker))).await?;
            }
            let is_silent = !self.spec.follow && self.heard_at.elapsed() > PATIENCE;
            if let Some(cause) =
                self.reader.cut_off().cloned().or(is_silent.then(|| ErrorCode::OperationTimedOut.into()))
            {
                self.report(kafka::unreachable(self.cluster, &cause)).await?;
            }
        }
        Ok(())
    }

    /// A tail that follows says what is wrong, once, and goes on. Any other tail ends with an error.
    async fn report(&mut self, notice: Notice) -> Result<(), Error> {
        if !self.spec.follow {
            return Err(match notice.code {
                Code::TopicNotFound => Error::NotFound(notice.message),
                Code::TopicForbidden => Error::Forbidden(notice.message),
                _ => Error::Unreachable(notice.message),
            });
        }
        self.tell_once(notice).await
    }

    async fn tell_once(&mut self, notice: Notice) -> Result<(), Error> {
        if self.reported.insert(notice.identity()) {
            self.output.notify(&mut self.reader, notice).await?;
        }
        Ok(())
    }

    /// Starts to read these partitions, or all if none is named. A tail that follows tries until it can.
    async fn start(&mut self, partitions: &[i32], mut from: From) -> Result<(), Error> {
        let spans = loop {
            let notice = match self.locate(partitions, from).await {
                Ok(spans) => break spans,
                Err(obstacle) => self.explain(obstacle),
            };
            if let (Code::TopicNotFound, From::Last(_)) = (notice.code, from) {
                // Once the topic exists, all that it holds is new to this caller.
                from = From::Offset(0);
            }
            self.report(notice).await?;
            self.reader.resting(sleep(RETRY)).await;
        };
        for Span { partition, start, end } in spans {
            let end = if self.spec.follow { i64::MAX } else { end };
            if start < end {
                self.reader.start(partition, Position::at(start));
                self.ends.insert(partition, end);
            }
        }
        Ok(())
    }

    async fn locate(&mut self, asked: &[i32], from: From) -> Result<Vec<Span>, Obstacle> {
        let count = self.reader.partition_count().await.map_err(Obstacle::Kafka)?;
        if let Some(&partition) = asked.iter().find(|&&partition| partition >= count) {
            return Err(Obstacle::NoSuchPartition { partition, count });
        }
        let partitions = if asked.is_empty() { (0..count).collect() } else { asked.to_vec() };
        let first_edge = if let From::TimeMs(time) = from { Edge::Time(time) } else { Edge::Earliest };
        let ends = self.reader.offsets(&partitions, Edge::Latest).await.map_err(Obstacle::Kafka)?;
        let firsts = self.reader.offsets(&partitions, first_edge).await.map_err(Obstacle::Kafka)?;
        let mut spans = Vec::new();
        for ((partition, first), end) in partitions.into_iter().zip(firsts).zip(ends) {
            let start = match from {
                From::Last(records) => end - i64::from(records),
                From::Offset(offset) => offset.min(end),
                From::TimeMs(_) => first,
            };
            spans.push(Span { partition, start: start.max(first), end });
        }
        Ok(spans)
    }

    fn explain(&self, obstacle: Obstacle) -> Notice {
        let topic = &self.spec.topic;
        match obstacle {
            Obstacle::Kafka(error) => {
                kafka::topic_trouble(topic, error.code).unwrap_or_else(|| kafka::unreachable(self.cluster, &error))
            }
            Obstacle::NoSuchPartition { partition, count } => {
                let last = count - 1;
                let message = format!("the topic {topic} has no partition {partition}; its partitions are 0 to {last}");
                Notice::new(Code::TopicNotFound, message).topic(topic)
            }
        }
    }

    async fn add_new_partitions(&mut self) -> Result<(), Error> {
        let counting = self.reader.partition_count();
        let count = self.reader.resting(counting).await.unwrap_or(0);
        let new: Vec<_> = (self.ends.len() as i32..count).collect();
        if new.is_empty() { Ok(()) } else { self.start(&new, From::Offset(0)).await }
    }

    async fn pass_on(&mut self, name: &TopicPartition, read: Read) -> Result<(), Error> {
        let end = self.ends[&name.partition];
        if let Some(chunk) = read.chunk {
            self.output.send_chunk(&mut self.reader, name, chunk, end).await?;
        }
        if read.position.offset >= end || read.at_end && !self.spec.follow {
            self.stop(name.partition);
        }
        match read.problem.filter(|_| self.ends.contains_key(&name.partition)) {
            None => {
                self.heard_at = Instant::now();
                self.reported.retain(|(code, ..)| *code != Code::BrokersUnreachable);
                Ok(())
            }
            Some(Problem::OutOfRange(error)) => self.start_over(name, &error).await,
            Some(Problem::Truncated(parting)) => {
                self.reader.start(name.partition, parting);
                let message = format!("{name} goes on at offset {}, where its log was truncated", parting.offset);
                self.output
                    .notify(&mut self.reader, Notice::new(Code::OffsetReset, message).record(name, parting.offset))
                    .await
            }
            Some(problem) => self.report(problem.notice(name)).await,
        }
    }

    fn stop(&mut self, partition: i32) {
        self.reader.stop(partition);
        self.ends.remove(&partition);
    }

    /// The partition's position is no longer in its log.
    async fn start_over(&mut self, name: &TopicPartition, cause: &kafka::Error) -> Result<(), Error> {
        self.stop(name.partition);
        let message = format!("{name} starts again at its earliest offset: {cause}");
        self.output.notify(&mut self.reader, Notice::new(Code::OffsetReset, message).partition(name)).await?;
        self.start(&[name.partition], From::Offset(0)).await
    }
}
