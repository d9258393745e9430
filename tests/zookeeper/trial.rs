//! A group under load, whose history the checker judges at the end.
//!
//! Each sidecar has one client, which holds a batch for a moment and then acks all of it. So no ack lies above the
//! commit, and a drained handover repeats nothing even where there is no checkpoint.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::SystemTime,
};

use super::{group::Group, scala::Scala};
use crate::{
    history::{self, Cause, Event as Entry, History, Owner, check, check::Verdict},
    support::{self, *},
};

/// Between two rounds of records, one for each partition.
const PACE: Duration = Duration::from_millis(40);
/// How long a client holds a batch. Near `PACE`, so that most faults find work out.
const WORK: Duration = Duration::from_millis(10);

struct Journal {
    begun: SystemTime,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    events: Vec<(Duration, Entry)>,
    numbers: u64,
    /// The sidecar that delivered last, and when.
    last_delivery: BTreeMap<i32, (Owner, Duration)>,
    /// When each sidecar last gave a notice of each code.
    notices: HashMap<(Owner, String), Duration>,
}

impl Journal {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }

    fn now(&self) -> Duration {
        self.begun.elapsed().unwrap_or_default()
    }

    fn record(&self, event: Entry) {
        self.notes().events.push((self.now(), event));
    }

    fn number(&self) -> u64 {
        let mut notes = self.notes();
        notes.numbers += 1;
        notes.numbers
    }
}

pub struct Trial<'a> {
    group: &'a Group,
    journal: Arc<Journal>,
    load: Repeating,
}

/// A sidecar with its client.
pub struct Member {
    pub sidecar: Sidecar,
    owner: Owner,
    client: JoinHandle<()>,
}

impl Member {
    pub fn stop(mut self) {
        self.sidecar.stop();
        self.client.join().unwrap();
    }
}

impl<'a> Trial<'a> {
    /// Starts the load, and follows the offsets in ZooKeeper.
    pub fn start(group: &'a Group) -> Self {
        let journal = Arc::new(Journal { begun: SystemTime::now(), notes: Mutex::default() });
        for partition in 0..group.partitions {
            let journal = Arc::downgrade(&journal);
            group.nodes.follow(group.offset_node(partition), move |text| {
                let Some(journal) = journal.upgrade() else { return false };
                text.parse().into_iter().for_each(|offset| journal.record(committed(partition, offset)));
                true
            });
        }
        let (writer, partitions, mut serial) = (group.writer(&[("linger.ms", "0")]), group.partitions, 0..);
        let load = Repeating::every(PACE, move || {
            let values = (0..partitions).zip(&mut serial);
            writer.write(values.map(|(partition, value)| support::Entry::of(value.to_string()).partition(partition)));
        });
        Self { group, journal, load }
    }

    /// Follows the offsets in Kafka too, until the result is dropped. Nothing may write to ZooKeeper meanwhile, since
    /// the two would be seen in no fixed order.
    pub fn follow_kafka(&self) -> Repeating {
        let (group, journal) = (self.group, self.journal.clone());
        let (reader, topic, partitions) =
            (kafka::OffsetReader::new(group.config.clone(), &group.group), group.name.clone(), group.partitions);
        Repeating::every(PACE, move || {
            for (partition, offset) in (0..).zip(reader.committed(&topic, partitions)) {
                offset.into_iter().for_each(|offset| journal.record(committed(partition, offset)));
            }
        })
    }

    pub fn join(&self, sidecar: Sidecar) -> Member {
        let (owner, journal) = (self.journal.number(), self.journal.clone());
        let stream = sidecar.attach(self.group.subscribe());
        Member { sidecar, owner, client: thread::spawn(move || serve(stream, owner, &journal)) }
    }

    /// Waits until, from now on, every partition has delivered through one of `members`, and each of those has a part.
    #[track_caller]
    pub fn await_flow(&self, members: &[&Member]) {
        self.await_flow_of(0..self.group.partitions, members);
    }

    #[track_caller]
    pub fn await_flow_of(&self, partitions: std::ops::Range<i32>, members: &[&Member]) {
        let since = self.journal.now();
        let mut expected: Vec<_> = members.iter().map(|member| Some(member.owner)).collect();
        expected.sort();
        eventually_eq("the sidecars that deliver", expected, || {
            let notes = self.journal.notes();
            let deliverer = |partition| notes.last_delivery.get(&partition).filter(|(_, at)| *at > since);
            let mut owners: Vec<_> = partitions.clone().map(|partition| Some(deliverer(partition)?.0)).collect();
            owners.sort();
            owners.dedup();
            owners
        });
    }

    #[track_caller]
    pub fn await_notice(&self, member: &Member, code: &str, since: Duration) {
        let notice = (member.owner, code.to_owned());
        eventually(code, || self.journal.notes().notices.get(&notice).filter(|&&at| at >= since).copied());
    }

    /// How often any client was told that a partition goes.
    pub fn revokes(&self) -> usize {
        self.journal.notes().events.iter().filter(|(_, event)| matches!(event, Entry::Revoked { .. })).count()
    }

    pub fn now(&self) -> Duration {
        self.journal.now()
    }

    /// A fault that began at `since` is over, and explains repeats of what `member` had not committed.
    pub fn excuse(&self, member: &Member, cause: Cause, since: Duration) {
        self.journal.record(Entry::Excuse { owner: Some(member.owner), cause, since });
    }

    /// Stops an old consumer, and enters what it read. Each of its rebalances can repeat a record.
    pub fn retire(&self, mut scala: Scala) {
        scala.stop();
        let (owner, consumed) = (self.journal.number(), scala.consumed());
        assert!(!consumed.is_empty(), "the old consumer read nothing");
        for record in consumed {
            let (batch, at) = (self.journal.number(), record.at.duration_since(self.journal.begun).unwrap());
            let (partition, records) =
                (record.partition as u32, vec![(record.offset, digest(record.value.as_bytes()))]);
            self.journal.notes().events.extend([
                (at, Entry::Delivered { owner, client: owner, batch, partition, records }),
                (at, Entry::Settled { batch, offsets: vec![record.offset], outcome: history::Outcome::Ack }),
            ]);
        }
        self.journal.record(Entry::Excuse { owner: Some(owner), cause: Cause::LostPartition, since: Duration::ZERO });
    }

    /// Ends the load, waits for the commits to reach the end, and has the checker find the history sound.
    #[track_caller]
    pub fn judge(self) -> Verdict {
        drop(self.load);
        let mut history = History { long_drains: true, ..History::default() };
        for number in 0..self.group.partitions {
            let (log, partition) = (self.group.read(number), number as u32);
            history.ends.push((partition, log.len() as i64));
            for Stored { offset, value, .. } in log {
                let produced = Entry::Produced {
                    partition,
                    offset,
                    lane: Some(0),
                    digest: digest(&value.unwrap()),
                    aborted: false,
                };
                history.events.push((Duration::ZERO, produced));
            }
        }
        eventually_eq("the commits", history.ends.iter().copied().collect::<BTreeMap<_, _>>(), || {
            let notes = self.journal.notes();
            let commits = notes.events.iter().filter_map(|(_, event)| match *event {
                Entry::Committed { partition, offset, .. } => Some((partition, offset)),
                _ => None,
            });
            commits.collect()
        });
        history.events.append(&mut self.journal.notes().events);
        let verdict = check(&history);
        verdict.assert_sound();
        verdict
    }
}

fn committed(partition: i32, offset: i64) -> Entry {
    Entry::Committed { partition: partition as u32, offset, done: Vec::new() }
}

fn digest(value: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Runs until the stream ends. An end excuses no repeat: a case that kills a sidecar says so.
fn serve(mut stream: Stream, owner: Owner, journal: &Journal) {
    let (client, mut numbers) = (owner, HashMap::new());
    while let Some(Ok(true)) | None = stream.read_within(PATIENCE) {
        for event in std::mem::take(&mut stream.events) {
            let each = |some: Partitions| some.partitions.into_iter().map(|each| each.partition() as u32);
            let entries = match event {
                Event::Assigned(some) => each(some).map(|partition| Entry::Assigned { client, partition }).collect(),
                Event::Revoking(some) | Event::Revoked(some) => {
                    each(some).map(|partition| Entry::Revoked { client, partition }).collect()
                }
                Event::Withdrawn(some) => {
                    some.batches.iter().map(|id| Entry::Withdrawn { batch: numbers[id] }).collect()
                }
                Event::Stale(late) => vec![Entry::Stale { batch: numbers[&late.batch], offsets: late.offsets }],
                Event::Notice(notice) => {
                    journal.notes().notices.insert((owner, notice.code), journal.now());
                    continue;
                }
                Event::Subscribed(_) => continue,
            };
            entries.into_iter().for_each(|entry| journal.record(entry));
        }
        let held = std::mem::take(&mut stream.batches);
        for delivered in &held {
            let (batch, partition) = (journal.number(), delivered.partition());
            numbers.insert(delivered.id.clone(), batch);
            let records = delivered.records.iter().map(|record| (record.offset(), digest(record.value()))).collect();
            journal.record(Entry::Delivered { owner, client, batch, partition: partition as u32, records });
            journal.notes().last_delivery.insert(partition, (owner, journal.now()));
        }
        if !held.is_empty() {
            thread::sleep(WORK);
        }
        for done in &held {
            let offsets = offsets([done]);
            journal.record(Entry::Settled {
                batch: numbers[&done.id],
                offsets: offsets.clone(),
                outcome: history::Outcome::Ack,
            });
            stream.settle([ack(done).only(offsets)]);
        }
    }
    journal.record(Entry::Left { client, cleanly: true });
}

/// A thread that takes one step again and again, until this is dropped.
pub struct Repeating {
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    fn every(pause: Duration, mut step: impl FnMut() + Send + 'static) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let told = stopped.clone();
        let thread = thread::spawn(move || {
            while !told.load(Relaxed) {
                step();
                thread::sleep(pause);
            }
        });
        Self { stopped, thread: Some(thread) }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "a thread of the trial failed");
    }
}
