//! Moves records from the fetchers into delivery, as far as partitions want them and the memory budget allows.
//!
//! A partition has two readers. The first goes through the log once. The second reads again what delivery has shelved. Each
//! kind has a fetcher of its own, since one request cannot name a partition twice.

mod decoding;
mod fetch;
mod room;
mod sieve;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use tokio::sync::Notify;

pub use self::fetch::Fetch;
use self::{decoding::Decoding, sieve::Sieve};
use super::{Spec, notices::Notices};
use crate::{
    budget::Account,
    checkpoint::LogIdentity,
    decode::Decoder,
    delivery::{Delivery, RecordReport, RecordState},
    fetch::{Damage, Problem, Read, throttled},
    kafka,
    model::{AssignmentId, Code, Notice, Position, Tally, TopicId, TopicPartition},
};

/// Records that are passed over never fill a partition's read-ahead, so nothing else would end the reading of a backlog
/// of them. After this many reads that had any, or no records, which is about one read-ahead, the partition waits for the next turn.
const MAX_SIFTED_READS: usize = 4;

/// To move a reader costs a round trip or two. So it reads through a gap of up to one part in this many of the memory
/// budget, which is about what one answer brings.
const NEAR_SHARE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    First,
    Again,
}

/// The second goes first, since its records are older.
const PASSES: [Pass; 2] = [Pass::Again, Pass::First];

type Reader = (AssignmentId, Pass);

struct Flowing {
    name: TopicPartition,
    topic_id: TopicId,
    /// For each pass: a notice says that it cannot be read, for this reason.
    troubles: [Option<Problem>; 2],
    /// The offset that its second reader reads next, while it has one.
    second_reader: Option<i64>,
    /// The damaged batches that an operator has skipped, by the offset behind each.
    skipped: BTreeSet<i64>,
    /// Rises each time that it gets records.
    served: u64,
}

impl Flowing {
    fn notice(&self, pass: Pass, problem: &Problem) -> Notice {
        let mut notice = problem.notice(&self.name);
        if let Problem::Damaged(Damage { offset, .. }) = problem {
            let who = if pass == Pass::First { "the partition waits" } else { "its shelved keys wait" };
            notice.message +=
                &format!("; {who} until a broker has it intact, or `outrigger skip --offset {offset}` gives it up");
        }
        if pass == Pass::First { notice } else { notice.subject("catching up") }
    }

    fn end_trouble(&mut self, pass: Pass, notices: &mut Notices) {
        if let Some(problem) = self.troubles[pass as usize].take() {
            notices.end(&self.notice(pass, &problem));
        }
    }
}

/// Partitions are read in this order, so that memory which comes free goes to the one that has waited longest.
type Place = (u64, AssignmentId);

#[derive(Default)]
pub struct Fed {
    pub any_records: bool,
    /// These are no longer fetched, since their positions are not in the log.
    pub out_of_range: Vec<(TopicPartition, kafka::Error)>,
    /// Nor are these, whose logs are other ones from the given position on.
    pub truncated: Vec<(TopicPartition, Position)>,
}

pub struct Feed {
    /// One for each pass.
    fetchers: [Box<dyn Fetch>; 2],
    /// The second fetcher has been used, and so may have connections and timers to look after.
    has_read_again: bool,
    near_bytes: usize,
    sieve: Sieve,
    decoding: Decoding,
    account: Account,
    wake: Arc<Notify>,
    flowing: BTreeMap<AssignmentId, Flowing>,
    /// The partitions to look at in the next `run`.
    due: BTreeSet<Place>,
    /// Those that hold nothing, and wait for memory.
    crowded_out: BTreeSet<Place>,
    last_served: u64,
}

impl Feed {
    pub fn new(
        fetchers: [Box<dyn Fetch>; 2],
        decoder: Arc<Decoder>,
        spec: &Spec,
        account: Account,
        wake: Arc<Notify>,
    ) -> Self {
        let decoding = Decoding::new(decoder, spec.formats.clone(), wake.clone());
        let sieve = Sieve::new(spec.group.clone(), spec.filters.clone());
        let (flowing, due, crowded_out) = Default::default();
        let (has_read_again, near_bytes) = (false, account.budget_bytes() / NEAR_SHARE);
        Self {
            fetchers,
            has_read_again,
            near_bytes,
            sieve,
            decoding,
            account,
            wake,
            flowing,
            due,
            crowded_out,
            last_served: 0,
        }
    }

    pub fn start(&mut self, id: AssignmentId, log: &LogIdentity, position: Position, now: Instant) {
        self.decoding.open(log);
        self.account.open(id);
        let (name, topic_id, (troubles, second_reader, skipped)) = (log.name.clone(), log.topic_id, Default::default());
        self.flowing.insert(id, Flowing { name, topic_id, troubles, second_reader, skipped, served: 0 });
        self.move_reader((id, Pass::First), position, now);
    }

    fn move_reader(&mut self, (id, pass): Reader, position: Position, now: Instant) {
        let flowing = self.flowing.get_mut(&id).expect("the caller looked");
        self.fetchers[pass as usize].add(id, flowing.name.clone(), flowing.topic_id, position, now);
        if pass == Pass::Again {
            (flowing.second_reader, self.has_read_again) = (Some(position.offset), true);
        }
    }

    /// What the partition holds still counts toward the budget, until `forget`.
    pub fn stop(&mut self, id: AssignmentId) {
        self.crowded_out.remove(&self.place(id));
        self.fetchers.iter_mut().for_each(|fetcher| fetcher.remove(id));
        self.flowing.remove(&id);
        self.decoding.forget(id);
    }

    fn place(&self, id: AssignmentId) -> Place {
        (self.flowing.get(&id).map_or(0, |flowing| flowing.served), id)
    }

    pub fn bytes_per_offset(&self, id: AssignmentId) -> usize {
        self.fetchers[Pass::First as usize].bytes_per_offset(id)
    }

    fn damage(&self, id: AssignmentId) -> Option<(Pass, &Damage)> {
        PASSES.into_iter().find_map(|pass| match self.flowing.get(&id)?.troubles[pass as usize].as_ref()? {
            // It may have come intact while the partition wanted no records.
            Problem::Damaged(damage) if !self.fetchers[pass as usize].has_records(id) => Some((pass, damage)),
            _ => None,
        })
    }

    /// The damaged batch that a reader of the partition stands at, as if it were a record, and the offset behind it.
    pub fn damaged(&self, id: AssignmentId) -> Option<(RecordReport, i64)> {
        let (_, Damage { offset, resume_at, cause, .. }) = self.damage(id)?;
        let (state, reason) = (RecordState::Damaged, Some(cause.as_str().into()));
        let report = RecordReport {
            offset: *offset,
            key: None,
            key_is_cut: false,
            timestamp_ms: -1,
            state,
            attempts: 0,
            reason,
            is_undecodable: false,
            waiting_behind: 0,
        };
        Some((report, *resume_at))
    }

    /// Goes on behind that batch. To delivery, it is a gap in the log.
    pub fn skip_damage(&mut self, id: AssignmentId, delivery: &mut Delivery, notices: &mut Notices, now: Instant) {
        let (pass, &Damage { resume_at, .. }) = self.damage(id).expect("the caller looked");
        let flowing = self.flowing.get_mut(&id).expect("it is damaged");
        flowing.skipped.insert(resume_at);
        flowing.end_trouble(pass, notices);
        match (pass, flowing.second_reader) {
            (Pass::First, _) => {
                self.move_reader((id, pass), Position::at(resume_at), now);
                delivery.fetched(id, None, Position::at(resume_at));
            }
            // It meets the batch again at once, and then passes it as it does all that were skipped.
            (Pass::Again, offset) => self.move_reader((id, pass), Position::at(offset.expect("it was read")), now),
        }
        self.due.insert(self.place(id));
    }

    /// The record that the partition stands at because it waits for its schema.
    pub fn undecoded(&self, id: AssignmentId) -> Option<RecordReport> {
        self.decoding.waiting(id)
    }

    /// Has that record rejected. Returns false if it only waits for the registry to answer.
    pub fn give_up_undecoded(&mut self, id: AssignmentId, same_schema: bool) -> bool {
        self.due.insert(self.place(id));
        self.decoding.give_up(id, same_schema)
    }

    pub fn forget(&mut self, id: AssignmentId) {
        self.stop(id);
        self.account.close(id);
    }

    /// Brings the partition's use of memory up to date, and looks at it in the next `run`.
    fn review(&mut self, id: AssignmentId, delivery: &Delivery) {
        self.charge(id, delivery);
        self.due.insert(self.place(id));
    }

    /// Looks at every partition at the next `run`, which finds the room that other subscriptions have freed.
    pub fn sweep(&mut self, delivery: &Delivery, notices: &mut Notices, now: Instant) {
        for id in self.account.partitions() {
            self.review(id, delivery);
        }
        let broker = self.fetchers.iter().find_map(|fetcher| fetcher.throttling(now));
        notices.set(Code::Throttled, broker.is_some(), || throttled(broker.unwrap_or_default()));
    }

    pub fn run(&mut self, delivery: &mut Delivery, notices: &mut Notices, now: Instant) -> Fed {
        let decoded = self.decoding.collect(delivery, notices);
        let mut fed = Fed { any_records: !decoded.is_empty(), ..Fed::default() };
        let arrivals = self.fetchers.each_mut().map(|fetcher| fetcher.take_arrivals(now));
        for id in arrivals.into_iter().flatten().chain(decoded) {
            self.due.insert(self.place(id));
        }
        while let Some(id) = delivery.poll_hungry() {
            self.review(id, delivery);
        }
        let (mut unfinished, mut has_room) = (Vec::new(), true);
        // Once one of those that wait for memory finds none, the rest of them need not look.
        while let Some(&place) = self.due.first().into_iter().chain(self.crowded_out.first().filter(|_| has_room)).min()
        {
            self.due.remove(&place);
            self.crowded_out.remove(&place);
            if PASSES.map(|pass| self.feed((place.1, pass), delivery, notices, &mut fed, now)).contains(&false) {
                unfinished.push(self.place(place.1));
            }
            has_room &= !self.crowded_out.contains(&place);
        }
        if !unfinished.is_empty() {
            self.due.extend(unfinished);
            self.wake.notify_one();
        }
        self.fetchers.iter_mut().take(1 + usize::from(self.has_read_again)).for_each(|fetcher| fetcher.sync(now));
        fed
    }

    /// Has the reader read for as long as its records are wanted. Returns false if it should go on in the next turn.
    fn feed(
        &mut self,
        reader: Reader,
        delivery: &mut Delivery,
        notices: &mut Notices,
        fed: &mut Fed,
        now: Instant,
    ) -> bool {
        let ((id, pass), mut sifted_reads) = (reader, 0);
        while let Some(mut read) = self.read(reader, delivery, notices, now) {
            let flowing = self.flowing.get_mut(&id).expect("it was just read");
            if flowing.troubles[pass as usize] != read.problem {
                flowing.end_trouble(pass, notices);
            }
            if read.chunk.is_some() {
                self.last_served += 1;
                flowing.served = self.last_served;
            }
            let passed_over = self.sieve.sift(&flowing.name.topic, &mut read.chunk);
            if pass == Pass::Again {
                flowing.second_reader = Some(read.position.offset);
                read.chunk = delivery.select(id, read.chunk, read.position.offset);
            } else if passed_over != Tally::default() {
                delivery.add_to_tally(id, passed_over);
            }
            sifted_reads += usize::from(pass == Pass::Again || passed_over != Tally::default() || read.chunk.is_none());
            fed.any_records |= read.chunk.is_some();
            self.decoding.fetched((reader, &flowing.name), (read.chunk, read.position, read.at_end), delivery, now);
            match read.problem {
                None => {}
                Some(Problem::OutOfRange(error)) => fed.out_of_range.push((flowing.name.clone(), error)),
                Some(Problem::Truncated(parting)) => fed.truncated.push((flowing.name.clone(), parting)),
                Some(problem) => {
                    notices.raise(flowing.notice(pass, &problem));
                    flowing.troubles[pass as usize] = Some(problem);
                }
            }
            if sifted_reads == MAX_SIFTED_READS {
                return false;
            }
        }
        true
    }

    fn read(&mut self, reader: Reader, delivery: &mut Delivery, notices: &mut Notices, now: Instant) -> Option<Read> {
        let (id, pass) = reader;
        let flowing = self.flowing.get_mut(&id)?;
        if pass == Pass::Again && !delivery.has_shelves(id) && !self.decoding.is_busy(reader) {
            if flowing.second_reader.take().is_some() {
                flowing.end_trouble(pass, notices);
                self.fetchers[pass as usize].remove(id);
            }
            return None;
        }
        let Some(max_bytes) = self.allowance(reader, delivery, now) else {
            self.fetchers[pass as usize].set_aside(id, now);
            return None;
        };
        let read = self.fetchers[pass as usize].read(id, max_bytes, now)?;
        match read.problem {
            Some(Problem::Damaged(Damage { resume_at, .. })) if self.flowing[&id].skipped.contains(&resume_at) => {
                self.move_reader(reader, Position::at(resume_at), now);
                Some(Read::at(Position::at(resume_at)))
            }
            _ => Some(read),
        }
    }
}
