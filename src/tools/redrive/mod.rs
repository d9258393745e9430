//! Writes dead letters back to the partitions that they came from, or to another topic, each marked for its group.
//!
//! Only the letters say which topics they go to. So a first pass reads them all and checks those topics, and a second
//! pass writes.
//!
//! Progress is kept as the offsets of a consumer group that nobody joins, and is committed only behind records whose
//! write is confirmed. Each commit's metadata holds the end that its run is to stop at.

mod criteria;
mod progress;
mod tally;
mod targets;

use std::{collections::VecDeque, sync::Arc, time::Duration};

pub use self::{criteria::Criteria, tally::Tally};
use self::{
    progress::{Progress, Span},
    targets::{Target, Targets},
};
use super::Error;
use crate::{
    budget::{self, Budget},
    fetch::Reader,
    kafka::{Cause, Client, Cluster, Failure, Outgoing, Producer, Returned},
    model::{Chunk, Header, Mark, Position, Record, TopicPartition, is_internal},
};

/// How long a step waits for records. The caller can stop the run only between steps.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// The fields are the flags of `outrigger redrive`, whose help describes them.
pub struct Request {
    pub topic: String,
    pub criteria: Criteria,
    pub to: Option<String>,
    pub all_groups: bool,
    pub again: bool,
    pub restamp: bool,
    pub skip_refused: bool,
    pub progress_group: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Counts the letters, and fails if one would go to a topic that is not safe. It changes nothing.
    Check,
    Write,
}

/// Is told the partition, the offset and the cause of each dead letter that `skip_refused` passes over.
pub type OnSkip = fn(&TopicPartition, i64, &str);

/// The first record that was not written, and why.
struct Stop {
    offset: i64,
    cause: String,
}

impl Stop {
    fn refused(letter: &Returned<'_>, request: &Request, failure: &Failure) -> Self {
        let topic = request.to.as_deref().unwrap_or(letter.source.topic);
        Self { offset: letter.record.offset, cause: format!("the topic {topic} {}", failure.text) }
    }
}

/// One run. For each pass, call `begin`, and then `step` until it `is_done`. `Pass::Check` comes first.
pub struct Redrive {
    request: Request,
    cluster: Cluster,
    targets: Targets,
    progress: Progress,
    reader: Reader,
    producer: Producer,
    /// What each pass reads.
    planned: Vec<Span>,
    pass: Pass,
    /// The partitions that are left. They are read one after the other.
    spans: VecDeque<Span>,
    /// The next offset to read in the first of them.
    position: i64,
    tally: Tally,
    on_skip: OnSkip,
}

impl Redrive {
    /// Finds out what is left to read, and writes nothing.
    pub async fn open(cluster: Cluster, request: Request, on_skip: OnSkip) -> Result<Self, Error> {
        let client = Client::new(&cluster);
        let progress = Progress::new(client.clone(), &request);
        let (planned, partition_counts) = progress.survey(&request).await?;
        Ok(Self {
            reader: Reader::new(&cluster, Arc::new(Budget::new(budget::DEFAULT_BYTES)), request.topic.as_str().into()),
            producer: Producer::default(),
            targets: Targets::new(client, &request, partition_counts).await?,
            tally: Tally::default(),
            planned,
            pass: Pass::Check,
            spans: VecDeque::new(),
            position: 0,
            request,
            cluster,
            progress,
            on_skip,
        })
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn is_done(&self) -> bool {
        self.spans.is_empty()
    }

    /// Writing stores every partition's end first, so that a run that is interrupted and resumed stops at the same place.
    pub async fn begin(&mut self, pass: Pass) -> Result<(), Error> {
        (self.pass, self.tally) = (pass, Tally::new(&self.planned));
        if pass == Pass::Write {
            self.progress.save(self.planned.iter().map(|span| (span, span.start))).await?;
        }
        self.spans = self.planned.iter().filter(|span| span.start < span.end).cloned().collect();
        self.start_next_partition();
        Ok(())
    }

    fn start_next_partition(&mut self) {
        if let Some(span) = self.spans.front() {
            self.position = span.start;
            self.reader.start(span.name.partition, Position::at(span.start));
        }
    }

    /// Reads some records, and checks those that are selected, or writes them and stores the progress.
    /// Returns false if none had come.
    pub async fn step(&mut self) -> Result<bool, Error> {
        let Some((name, read)) = self.reader.next(MAX_WAIT).await else { return Ok(false) };
        if let Some(problem) = &read.problem {
            return Err(Error(format!("stopped at offset {}: {}", self.position, problem.notice(&name).message)));
        }
        let span = self.spans.front().expect("only the first span is being read").clone();
        let written = match self.pass {
            Pass::Check => Ok(self.check(read.chunk.as_slice(), &span).await?),
            Pass::Write => self.write(read.chunk.as_slice(), &span).await,
        };
        let reached = match &written {
            Ok(()) => read.position.offset.min(span.end),
            Err(stop) => stop.offset,
        };
        if self.pass == Pass::Write {
            self.progress.save([(&span, reached)]).await?;
        }
        self.tally.passed += reached - self.position;
        self.position = reached;
        if let Err(Stop { offset, cause }) = written {
            let advice = if self.request.skip_refused { "" } else { ", and --skip-refused passes over a refusal" };
            return Err(Error(format!(
                "stopped at offset {offset} of {name}: {cause}; the same command goes on from there{advice}"
            )));
        }
        if reached == span.end {
            self.reader.stop(name.partition);
            self.spans.pop_front();
            self.start_next_partition();
        }
        Ok(true)
    }

    async fn check(&mut self, chunks: &[Chunk], span: &Span) -> Result<(), Error> {
        for record in records(chunks, span) {
            let Some(letter) = self.select(record) else { continue };
            self.targets.check(&letter).await?;
            self.tally.without_partition += u64::from(self.targets.of(&letter).is_none());
            self.tally.add(&letter);
        }
        Ok(())
    }

    async fn write(&mut self, chunks: &[Chunk], span: &Span) -> Result<(), Stop> {
        let skip_refused = self.request.skip_refused;
        // What stopped the run before may stop this one, which must then not repeat the records behind it.
        let one_by_one = skip_refused || span.is_resumed && self.position == span.start;
        let (mut unconfirmed, mut missing_partition) = (Vec::new(), None);
        for record in records(chunks, span) {
            let Some(letter) = self.select(record) else { continue };
            let Some(confirmation) = self.send(&letter).await else {
                let source = TopicPartition::new(letter.source.topic, letter.source.partition);
                let cause = format!("{source} does not exist, or an ACL hides it");
                if !skip_refused {
                    missing_partition = Some(Stop { offset: record.offset, cause });
                    break;
                }
                (self.on_skip)(&span.name, record.offset, &cause);
                continue;
            };
            if !one_by_one {
                unconfirmed.push((confirmation, letter));
                continue;
            }
            match confirmation.await {
                Ok(_) => self.tally.add(&letter),
                Err(failure) if skip_refused && failure.cause != Cause::Unconfirmed => {
                    (self.on_skip)(&span.name, record.offset, &Stop::refused(&letter, &self.request, &failure).cause);
                }
                Err(failure) => return Err(Stop::refused(&letter, &self.request, &failure)),
            }
        }
        let mut first_refusal = None;
        for (confirmation, letter) in unconfirmed {
            match confirmation.await {
                Ok(_) => self.tally.add(&letter),
                Err(failure) if first_refusal.is_none() => {
                    first_refusal = Some(Stop::refused(&letter, &self.request, &failure));
                }
                Err(_) => {}
            }
        }
        first_refusal.or(missing_partition).map_or(Ok(()), Err)
    }

    /// As `Producer::send`: it queues the letter, and returns the future of its confirmation. None if its partition
    /// does not exist.
    async fn send(
        &mut self,
        letter: &Returned<'_>,
    ) -> Option<impl Future<Output = Result<(i32, i64), Failure>> + use<>> {
        let Target { topic, partition } = self.targets.of(letter)?;
        let Record { key, value, .. } = letter.record;
        let mark = Mark {
            topic,
            group: (!self.request.all_groups && !letter.group.is_empty()).then_some(letter.group),
            origin: letter.origin,
            timestamp_ms: (!self.request.restamp).then_some(letter.first_timestamp_ms),
        };
        let mark = mark.headers(key, value);
        let mut headers: Vec<_> = letter.headers().collect();
        headers.extend(mark.iter().map(Header::of_text));
        // It bears the present time, since retention could take a record with an old one before its group has read it.
        let outgoing = Outgoing { topic, partition, key, value, timestamp_ms: 0, headers };
        Some(self.producer.send(&self.cluster, outgoing).await)
    }

    /// Returns the record as a dead letter if it is to be written back, and otherwise counts it.
    fn select<'a>(&mut self, record: Record<'a>) -> Option<Returned<'a>> {
        let letter = match Returned::read(record) {
            Some(letter) if !is_internal(letter.source.topic) && letter.source.topic != self.request.topic => letter,
            _ => {
                self.tally.foreign += 1;
                return None;
            }
        };
        if !self.request.criteria.select(&letter) {
            self.tally.unselected += 1;
            return None;
        }
        Some(letter)
    }
}

fn records<'a>(chunks: &'a [Chunk], span: &Span) -> impl Iterator<Item = Record<'a>> {
    let all = chunks.iter().flat_map(|chunk| (0..chunk.len()).map(|index| chunk.get(index)));
    all.take_while(|record| record.offset < span.end)
}
