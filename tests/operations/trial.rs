//! A group under load that an operator steers, whose history the checker judges at the end.
//!
//! It moves in turns, on the case's own thread. A client acks in one turn what it received in the last, so a command
//! that is given between two turns finds work out.
//!
//! After a seek, the checker is told of a new partition whose log begins at that offset. So it demands every record
//! from there on once more, in order, and objects to an earlier one and to a commit that rests on an earlier ack.

use std::collections::{BTreeSet, HashMap};

use super::now_ms;
use crate::{
    history::{self, Event as Entry, History, Partition, check, check::Verdict},
    support::{self, topic::Writer, *},
};

pub struct Trial<'a> {
    topic: &'a Topic,
    /// None once the load has ended.
    writer: Option<Writer>,
    /// Each partition's records so far. A record's value is its offset, and its time is that many seconds after `epoch_ms`.
    written: i64,
    epoch_ms: i64,
    members: Vec<Member>,
    journal: Journal,
    sought: Option<i64>,
    committed: Vec<i64>,
}

struct Member {
    number: u64,
    stream: Stream,
    /// How many of the stream's events are in the journal.
    noted: usize,
    held: Vec<Batch>,
    /// The partitions that have delivered since `await_flow` began.
    flowing: BTreeSet<i32>,
}

#[derive(Default)]
struct Journal {
    events: Vec<Entry>,
    members: u64,
    batches: HashMap<String, history::Batch>,
    /// The partitions whose clients have heard of the seek.
    moved: BTreeSet<i32>,
}

fn life(partition: i32, after_seek: bool) -> Partition {
    partition as Partition + if after_seek { 1000 } else { 0 }
}

impl<'a> Trial<'a> {
    pub fn on(topic: &'a Topic) -> Self {
        Self {
            topic,
            writer: Some(topic.writer(&[("linger.ms", "0")])),
            written: 0,
            epoch_ms: now_ms() - 86_400_000,
            members: Vec::new(),
            journal: Journal::default(),
            sought: None,
            committed: Vec::new(),
        }
    }

    pub fn join(&mut self, sidecar: &Sidecar) {
        self.add(sidecar.attach(self.topic.subscribe().batches_of(100)));
    }

    /// There is nothing to pause before a client has subscribed, so that one keeps its window shut until then.
    pub fn join_paused(&mut self, sidecar: &Sidecar) {
        let stream = sidecar.attach(self.topic.subscribe().batches_of(100).holding(0));
        let (client, selector) = (sidecar.client(), Selector { group: self.topic.group.clone(), ..Default::default() });
        client.wait(client.admin().pause(PauseRequest { selector: Some(selector) })).unwrap();
        stream.set_window(Window { max_records: Some(1000), ..Window::default() });
        self.add(stream);
    }

    fn add(&mut self, stream: Stream) {
        self.journal.members += 1;
        let number = self.journal.members;
        self.members.push(Member { number, stream, noted: 0, held: Vec::new(), flowing: BTreeSet::new() });
    }

    /// The offset and the time that each partition's next record will have.
    pub fn next_record(&self) -> (i64, i64) {
        (self.written, self.epoch_ms + self.written * 1000)
    }

    /// To be called before the next turn, when every partition was moved.
    pub fn has_moved_to(&mut self, offset: i64) {
        self.sought = Some(offset);
    }

    pub fn deliveries(&self) -> usize {
        self.journal.batches.len()
    }

    pub fn turn(&mut self) {
        if let Some(writer) = &self.writer {
            let (offset, time_ms) = self.next_record();
            let record = |partition| support::Entry::of(offset.to_string()).partition(partition).at(time_ms);
            writer.write((0..self.topic.partitions).map(record));
            self.written += 1;
        }
        self.members.retain_mut(|member| member.turn(&mut self.journal));
        self.committed = self.topic.committed();
        for (partition, &offset) in (0..).zip(&self.committed).filter(|(_, offset)| **offset >= 0) {
            let partition = life(partition, self.sought.is_some());
            self.journal.events.push(Entry::Committed { partition, offset, done: Vec::new() });
        }
    }

    #[track_caller]
    fn turn_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, || {
            self.turn();
            holds(self).then_some(())
        });
    }

    /// Until every partition has delivered anew, and every member has had a part in that.
    #[track_caller]
    pub fn await_flow(&mut self) {
        self.members.iter_mut().for_each(|member| member.flowing.clear());
        self.turn_until("records to flow", |trial| {
            let partitions: BTreeSet<_> = trial.members.iter().flat_map(|member| &member.flowing).collect();
            partitions.len() == trial.topic.partitions as usize && trial.members.iter().all(|it| !it.flowing.is_empty())
        });
    }

    /// Until the members that still run have these numbers of partitions.
    #[track_caller]
    pub fn await_shares(&mut self, shares: &[usize]) {
        self.turn_until(&format!("shares of {shares:?}"), |trial| {
            trial.members.iter().map(|member| member.stream.owned().len()).eq(shares.iter().copied())
        });
    }

    /// Until no batch of these paused sidecars is out, or on its way.
    #[track_caller]
    pub fn await_rest(&mut self, sidecars: &[&Sidecar]) {
        let is_at_rest = |sidecar: &&Sidecar| {
            let client = sidecar.client();
            let status = client.wait(client.admin().status(StatusRequest::default())).unwrap().into_inner();
            status.subscriptions[0].partitions.iter().all(|partition| partition.held == 0)
        };
        self.turn_until("the last acks", |_| sidecars.iter().all(is_at_rest));
    }

    #[track_caller]
    pub fn await_work_out(&mut self) {
        self.turn_until("work to be out", |trial| trial.members.iter().any(|member| !member.held.is_empty()));
    }

    #[track_caller]
    pub fn await_commits_beyond(&mut self, offset: i64) {
        self.turn_until("the commits", |trial| trial.committed.iter().all(|&committed| committed > offset));
    }

    /// Ends the load, waits for the commits to reach the end, and has the checker find the history sound.
    #[track_caller]
    pub fn judge(mut self) -> Verdict {
        self.writer = None;
        self.await_commits_beyond(self.written - 1);
        let (mut events, mut ends) = (Vec::new(), Vec::new());
        for number in 0..self.topic.partitions {
            for (after_seek, start) in [(false, 0)].into_iter().chain(self.sought.map(|offset| (true, offset))) {
                let partition = life(number, after_seek);
                let produced = |offset| Entry::Produced {
                    partition,
                    offset,
                    lane: Some(0),
                    digest: offset as u64,
                    aborted: false,
                };
                events.extend((start..self.written).map(produced));
            }
            ends.push((life(number, self.sought.is_some()), self.written));
        }
        events.append(&mut self.journal.events);
        // One thread wrote them, so their order is all that the checker needs of time.
        let events = (0..).map(Duration::from_millis).zip(events).collect();
        let verdict = check(&History { events, ends, long_drains: true });
        verdict.assert_sound();
        verdict
    }
}

impl Member {
    /// Returns false once the stream has ended.
    fn turn(&mut self, journal: &mut Journal) -> bool {
        for done in std::mem::take(&mut self.held) {
            let (batch, offsets) = (journal.batches[&done.id], offsets([&done]));
            journal.events.push(Entry::Settled { batch, offsets: offsets.clone(), outcome: history::Outcome::Ack });
            self.stream.settle([ack(&done).only(offsets)]);
        }
        while let Some(read) = self.stream.read_within(Duration::from_millis(5)) {
            self.note_events(journal);
            self.note_batches(journal);
            if !matches!(read, Ok(true)) {
                journal.events.push(Entry::Left { client: self.number, cleanly: true });
                return false;
            }
        }
        true
    }

    fn note_events(&mut self, journal: &mut Journal) {
        let Journal { events, batches, moved, .. } = journal;
        let client = self.number;
        for event in &self.stream.events[self.noted..] {
            let lives = |some: &Partitions| -> Vec<_> {
                some.partitions
                    .iter()
                    .flat_map(|each| [false, true].map(|after| life(each.partition(), after)))
                    .collect()
            };
            match event {
                Event::Assigned(some) => {
                    events.extend(lives(some).into_iter().map(|partition| Entry::Assigned { client, partition }));
                }
                Event::Revoking(some) | Event::Revoked(some) => {
                    events.extend(lives(some).into_iter().map(|partition| Entry::Revoked { client, partition }));
                }
                Event::Withdrawn(some) => {
                    events.extend(
                        some.batches.iter().filter_map(|id| Some(Entry::Withdrawn { batch: *batches.get(id)? })),
                    );
                }
                Event::Stale(late) => {
                    events.push(Entry::Stale { batch: batches[&late.batch], offsets: late.offsets.clone() })
                }
                Event::Notice(notice) if notice.code == "OFFSET_RESET" => drop(moved.insert(notice.partition())),
                Event::Notice(_) | Event::Subscribed(_) => {}
            }
        }
        self.noted = self.stream.events.len();
    }

    fn note_batches(&mut self, journal: &mut Journal) {
        for delivered in self.stream.batches.drain(..) {
            let (batch, number) = (journal.batches.len() as history::Batch, delivered.partition());
            journal.batches.insert(delivered.id.clone(), batch);
            let digests = values([&delivered]).into_iter().map(|value| value.parse().unwrap());
            journal.events.push(Entry::Delivered {
                owner: self.number,
                client: self.number,
                batch,
                partition: life(number, journal.moved.contains(&number)),
                records: offsets([&delivered]).into_iter().zip(digests).collect(),
            });
            self.flowing.insert(number);
            self.held.push(delivered);
        }
    }
}
