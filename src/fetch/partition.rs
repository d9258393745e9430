//! One partition: who serves it, how far it has been fetched and read, and how much to ask for next.
//!
//! What is fetched and not yet read can be dropped at any time. Fetching then goes back to the position that was read.

use std::time::{Duration, Instant};

use kafka_protocol::messages::{fetch_response::PartitionData, offset_for_leader_epoch_response::EpochEndOffset};

use super::{
    Problem, Read,
    records::{Aborted, Body, Context, Damage, Unpacker, inspect},
    session::Ask,
};
use crate::{
    kafka::{Error, ErrorCode, Settings},
    model::{Position, TopicId, TopicPartition},
};

/// A request begins at this size, and grows while the reader has to wait for answers.
const MIN_ASK_BYTES: usize = 256 << 10;
/// Room for the start of one more batch, whose offset vouches for the one before it.
const NEIGHBOUR_BYTES: usize = 32;
/// Between tries of a damaged batch.
const DAMAGE_RETRY: Duration = Duration::from_secs(5);
/// An error that may pass, such as a change of leader, is reported once nothing has come for this long.
const SILENCE: Duration = Duration::from_secs(15);
/// A new leader may not know yet where our position's epoch ends. After this long, it has another log.
const EPOCH_PATIENCE: Duration = Duration::from_secs(10);
/// Then the leader is asked again which replica to read from, as Java's consumer does.
const FOLLOWER_LEASE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub broker: i32,
    pub epoch: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Demand {
    /// The reader wanted records, and there were none.
    Waiting,
    Reading,
    SetAside(Instant),
}

/// What a partition needs of its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The leader must say where its log parts from the one that we read (KIP-320).
    EpochCheck,
    /// Nobody has told where the log ends.
    FirstLook,
    Backlog,
    /// It is behind, and a request for its backlog has come back empty.
    SlowBacklog,
    /// It is at the end of the log.
    NewRecords,
}

pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    /// The caller gave the id, and sees to it if the topic is created anew.
    id_is_given: bool,
    /// None until metadata has told, and again after an error.
    leader: Option<Leader>,
    follower: Option<(i32, Instant)>,
    /// The leader epoch in which the position is known to be in the log.
    checked_epoch: Option<i32>,
    epoch_unknown_since: Option<Instant>,

    pub unpacker: Unpacker,
    /// The offset to fetch next, and whether a batch is known to end just before it.
    next_offset: i64,
    at_boundary: bool,
    /// By the last answer. Under `read_committed` it is the last stable offset.
    end: Option<i64>,
    /// The last `Read` said that it was at the end.
    reported: (Position, bool),

    demand: Demand,
    was_read_since_asked: bool,
    ask_bytes: usize,
    /// Since it last went back to the position that was read.
    fetched_bytes: usize,
    batch_bytes: usize,
    bytes_per_offset: usize,
    /// Those with the lowest go first in a request.
    pub served: u64,
    pub is_slow: bool,
    /// The broker whose long poll has it now.
    pub polled_at: Option<i32>,

    /// It is reported once all before it has been read. Nothing is fetched meanwhile.
    problem: Option<Problem>,
    has_stopped: bool,
    hidden_damage: Option<Damage>,
    was_beyond_end: Option<i64>,
    pub not_before: Option<Instant>,
    failures: u32,
    last_error: Option<Error>,
    /// Since when we have waited for a broker in vain. None once that has been reported.
    silent_since: Option<Instant>,
}

impl Partition {
    pub fn new(name: TopicPartition, topic_id: TopicId, position: Position, settings: &Settings, now: Instant) -> Self {
        Self {
            name,
            topic_id,
            id_is_given: topic_id.0 != 0,
            leader: None,
            follower: None,
            checked_epoch: None,
            epoch_unknown_since: None,
            unpacker: Unpacker::new(position, settings.max_answer_bytes),
            next_offset: position.offset,
            at_boundary: false,
            end: None,
            reported: (position, false),
            demand: Demand::SetAside(now),
            was_read_since_asked: false,
            ask_bytes: MIN_ASK_BYTES,
            fetched_bytes: 0,
            batch_bytes: 1,
            bytes_per_offset: 256,
            served: 0,
            is_slow: false,
            polled_at: None,
            problem: None,
            has_stopped: false,
            hidden_damage: None,
            was_beyond_end: None,
            not_before: None,
            failures: 0,
            last_error: None,
            silent_since: Some(now),
        }
    }

    /// It replaces `before`, at another position. What that had learned saves a round trip.
    pub fn take_over(&mut self, before: &Self) {
        (self.batch_bytes, self.bytes_per_offset) = (before.batch_bytes, before.bytes_per_offset);
        if let Some(leader) = before.leader.filter(|_| self.topic_id == before.topic_id) {
            self.learn_leader(leader);
        }
    }

    pub fn bytes_per_offset(&self) -> usize {
        self.bytes_per_offset
    }

    pub fn leader(&self) -> Option<Leader> {
        self.leader
    }

    pub fn lacks_leader(&self) -> bool {
        self.leader.is_none() && !self.has_stopped && self.problem.is_none()
    }

    pub fn is_behind(&self) -> bool {
        self.end.is_some_and(|end| self.next_offset < end)
    }

    pub fn reads_from_follower(&self) -> bool {
        self.follower.is_some()
    }

    /// What it needs now, and of which broker. It fetches ahead of its reader only if memory is not tight.
    pub fn need(&self, is_tight: bool, now: Instant) -> Option<(Need, i32)> {
        let leader = self.leader?;
        if self.has_stopped || self.problem.is_some() || self.not_before.is_some_and(|at| now < at) {
            return None;
        }
        if self.checked_epoch != Some(leader.epoch) {
            return Some((Need::EpochCheck, leader.broker));
        }
        let broker = self.follower.filter(|(_, until)| now < *until).map_or(leader.broker, |(follower, _)| follower);
        let has_room = self.unpacker.buffered_bytes() < self.ask_bytes;
        let is_starved = self.demand == Demand::Waiting && self.unpacker.is_empty();
        let (need, holds) = match self.end {
            None => (Need::FirstLook, is_starved),
            Some(_) if self.is_behind() => {
                let need = if self.is_slow { Need::SlowBacklog } else { Need::Backlog };
                (need, is_starved || has_room && self.was_read_since_asked && !is_tight)
            }
            Some(_) => (Need::NewRecords, has_room),
        };
        holds.then_some((need, broker))
    }

    /// `share` is its part of a request. It asks for whole batches, since one that is cut short must come again.
    pub fn ask(&mut self, share: usize, settings: &Settings) -> Ask {
        self.ask_bytes = self.ask_bytes.min(share.max(MIN_ASK_BYTES));
        self.was_read_since_asked = false;
        let batches = self.ask_bytes.min(share).min(settings.max_partition_bytes) / self.batch_bytes;
        Ask {
            name: self.name.clone(),
            topic_id: self.topic_id,
            leader_epoch: self.leader.map_or(-1, |leader| leader.epoch),
            offset: self.next_offset,
            max_bytes: batches.max(1) * self.batch_bytes + NEIGHBOUR_BYTES,
        }
    }

    /// A guess at what an `ask` with this share would bring.
    pub fn expected_bytes(&self, share: usize) -> usize {
        let offsets = self.end.map_or(0, |end| end.saturating_sub(self.next_offset));
        let backlog = usize::try_from(offsets).unwrap_or(0).saturating_mul(self.bytes_per_offset);
        backlog.min(self.ask_bytes.min(share)).max(self.batch_bytes)
    }

    /// False if it has moved since, or its leader has.
    pub fn still_awaits(&self, ask: &Ask) -> bool {
        (ask.offset, ask.topic_id, Some(ask.leader_epoch)) == (self.next_offset, self.topic_id, self.checked_epoch)
            && ask.name == self.name
            && self.problem.is_none()
            && !self.has_stopped
    }

    /// Drops what is fetched and not read.
    pub fn rewind(&mut self) {
        let read_to = self.unpacker.position().offset;
        self.at_boundary &= self.next_offset == read_to;
        (self.next_offset, self.problem, self.was_read_since_asked) = (read_to, None, false);
        self.fetched_bytes = 0;
        self.unpacker.clear();
    }

    /// Drops what nobody has wanted for `patience`, and asks next for only as much as was used.
    pub fn evict(&mut self, patience: Duration, now: Instant) {
        if self.is_set_aside_for(patience, now) && !self.unpacker.is_empty() {
            let used = self.fetched_bytes.saturating_sub(self.unpacker.buffered_bytes());
            self.ask_bytes = used.clamp(self.batch_bytes.min(MIN_ASK_BYTES), MIN_ASK_BYTES);
            self.rewind();
        }
    }

    pub fn is_set_aside_for(&self, time: Duration, now: Instant) -> bool {
        matches!(self.demand, Demand::SetAside(since) if now >= since + time)
    }

    pub fn set_aside(&mut self, now: Instant) {
        if !matches!(self.demand, Demand::SetAside(_)) {
            self.demand = Demand::SetAside(now);
        }
    }

    /// Metadata has named the topic's id. Returns false if that is not our topic.
    pub fn learn_topic(&mut self, id: TopicId) -> bool {
        if !self.topic_id.differs_from(id) {
            self.topic_id = id;
            return true;
        }
        let error = Error { code: ErrorCode::UnknownTopicId, text: "the topic was deleted and created again".into() };
        if !self.id_is_given {
            self.problem = Some(Problem::OutOfRange(error.clone()));
        }
        (self.leader, self.last_error) = (None, Some(error));
        false
    }

    pub fn learn_leader(&mut self, leader: Leader) {
        if self.leader.is_some_and(|known| leader == known || leader.epoch < known.epoch) {
            return;
        }
        let is_same_epoch = self.checked_epoch == Some(leader.epoch);
        if !is_same_epoch {
            // The new leader may lack what we have fetched.
            self.rewind();
            (self.checked_epoch, self.end, self.follower, self.not_before) = (None, None, None, None);
        }
        let read_in = self.unpacker.position().leader_epoch;
        if (0..read_in).contains(&leader.epoch) {
            // The broker that said so may be out of date, so another is asked.
            return (self.leader, self.last_error) = (None, Some(self.unknown_epoch()));
        }
        if is_same_epoch || read_in < 0 || leader.epoch <= read_in {
            (self.checked_epoch, self.epoch_unknown_since) = (Some(leader.epoch), None);
        }
        self.leader = Some(leader);
    }

    fn unknown_epoch(&self) -> Error {
        let Position { offset, leader_epoch } = self.unpacker.position();
        let text = format!("offset {offset} is of the leader epoch {leader_epoch}, which the brokers do not know");
        Error { code: ErrorCode::UnknownLeaderEpoch, text }
    }

    /// The leader of `leader_epoch` has said where our position's epoch ends. None if it is too old to be asked.
    pub fn epoch_checked(
        &mut self,
        leader_epoch: i32,
        answer: Option<&EpochEndOffset>,
        settings: &Settings,
        now: Instant,
    ) {
        if self.leader.is_none_or(|leader| leader.epoch != leader_epoch) || self.checked_epoch == Some(leader_epoch) {
            return;
        }
        if let Some(&EpochEndOffset { error_code, leader_epoch: shared_epoch, end_offset, .. }) = answer {
            if let Err(error) = Error::check(error_code) {
                return self.refused(error, settings, now);
            }
            if shared_epoch < 0 || end_offset < 0 {
                if now >= *self.epoch_unknown_since.get_or_insert(now) + EPOCH_PATIENCE {
                    self.problem = Some(Problem::OutOfRange(self.unknown_epoch()));
                }
                return self.refused(self.unknown_epoch(), settings, now);
            }
            // The leader may have more of the last epoch that we share than our log had, and what we read in a later
            // epoch is not in its log either way.
            let offset = self.unpacker.first_offset_after(shared_epoch).map_or(end_offset, |it| it.min(end_offset));
            if offset < self.unpacker.position().offset {
                self.problem = Some(Problem::Truncated(Position { offset, leader_epoch: shared_epoch }));
            } else {
                self.unpacker.forget_epochs_after(shared_epoch);
            }
        }
        (self.checked_epoch, self.epoch_unknown_since) = (Some(leader_epoch), None);
    }

    /// Its broker could not be asked.
    pub fn failed(&mut self, error: Error) {
        if !error.may_pass() && self.last_error.as_ref() != Some(&error) {
            self.problem.get_or_insert(Problem::Failed(error.clone()));
        }
        (self.follower, self.last_error) = (None, Some(error));
    }

    /// A broker gave an error for this partition. The next metadata tells whom to ask then.
    pub fn refused(&mut self, error: Error, settings: &Settings, now: Instant) {
        let wait = Duration::from_millis(10) * (1 << self.failures.min(16));
        (self.leader, self.failures) = (None, self.failures.saturating_add(1));
        self.not_before = Some(now + wait.min(settings.error_backoff));
        self.failed(error);
    }

    /// A broker has answered, and has records or nothing new for it.
    pub fn heard(&mut self, now: Instant) {
        if self.silent_since.replace(now).is_none() {
            // The next read tells the reader that all is well again.
            self.reported.1 = false;
        }
        (self.failures, self.last_error) = (0, None);
    }

    /// It has waited for its reader or for its turn until now, and not for a broker.
    pub fn excuse_silence(&mut self, now: Instant) {
        self.silent_since = self.silent_since.map(|_| now);
    }

    /// Takes in the answer to `ask`. A broker sends a whole batch, however large, for the first partition that has any.
    pub fn answered(&mut self, ask: &Ask, data: PartitionData, is_first: bool, settings: &Settings, now: Instant) {
        match Error::check(data.error_code) {
            Ok(()) => {}
            Err(Error { code: ErrorCode::OffsetOutOfRange, .. })
                if self.follower.is_some_and(|(_, until)| now < until) =>
            {
                // A follower may just be behind. Only the leader can tell.
                return self.refused(ErrorCode::ReplicaNotAvailable.into(), settings, now);
            }
            Err(error @ Error { code: ErrorCode::OffsetOutOfRange, .. }) => {
                return self.problem = Some(Problem::OutOfRange(error));
            }
            Err(Error { code: ErrorCode::InvalidMessage, .. }) => {
                return self.problem = Some(Problem::Damaged(Damage::new(ask.offset, 0, "the broker cannot read it")));
            }
            Err(error) => {
                self.refused(error, settings, now);
                let hint = Leader { broker: data.current_leader.leader_id.0, epoch: data.current_leader.leader_epoch };
                if hint.broker >= 0 && hint.epoch > ask.leader_epoch {
                    self.learn_leader(hint);
                }
                return;
            }
        }
        let is_stable = settings.read_committed && data.last_stable_offset >= 0;
        let end = if is_stable { data.last_stable_offset } else { data.high_watermark };
        // A follower hears of the end later than the leader, which has already told us of it.
        self.end = Some(if self.reads_from_follower() { self.end.unwrap_or(end).max(end) } else { end });
        if data.preferred_read_replica.0 >= 0 {
            self.follower = Some((data.preferred_read_replica.0, now + FOLLOWER_LEASE));
        }
        self.take_records(ask, data, is_first, settings);
        self.is_slow &= self.is_behind();
        if self.next_offset > ask.offset || !self.is_behind() {
            self.heard(now);
        }
    }

    fn take_records(&mut self, ask: &Ask, data: PartitionData, is_first: bool, settings: &Settings) {
        let records = data.records.unwrap_or_default();
        let context = Context {
            offset: ask.offset,
            at_boundary: self.at_boundary,
            high_watermark: if data.high_watermark < 0 { i64::MAX } else { data.high_watermark },
            was_beyond_end: self.was_beyond_end,
            is_all: records.len() < ask.max_bytes,
            checks_crcs: settings.checks_crcs,
        };
        let found = inspect(&records, context);
        self.was_beyond_end = found.is_beyond_end.then_some(found.next_offset);
        if let Some(damage) = self.hidden_damage.take_if(|damage| damage.offset == ask.offset)
            && found.first_offset != Some(ask.offset)
        {
            self.hidden_damage = Some(damage.clone());
            return self.problem = Some(Problem::Damaged(damage));
        }
        if found.largest_batch > 0 {
            self.batch_bytes = found.largest_batch.min(settings.max_answer_bytes);
        }
        let is_cut = is_first && found.good.is_empty() && found.largest_batch > records.len();
        let damage = found
            .damage
            .or(is_cut.then(|| Damage::new(ask.offset, 0, "the broker has less of it than its length says")));
        if let Some(damage) = damage {
            if damage.is_hidden {
                self.hidden_damage = Some(damage.clone());
            }
            self.problem = Some(Problem::Damaged(damage));
        }
        if found.good.is_empty() {
            return;
        }
        let (was_starved, unread) =
            (self.demand == Demand::Waiting && self.unpacker.is_empty(), self.unpacker.buffered_bytes());
        self.bytes_per_offset = found.good.len().div_ceil((found.next_offset - ask.offset) as usize);
        (self.next_offset, self.at_boundary) = (found.next_offset, true);
        // This settles near what the reader takes during one round trip.
        if was_starved && self.fetched_bytes > 0 && self.is_behind() {
            self.ask_bytes = self.ask_bytes.saturating_mul(2);
        } else if unread > self.ask_bytes / 2 && self.ask_bytes > MIN_ASK_BYTES {
            self.ask_bytes = (self.ask_bytes / 4 * 3).max(MIN_ASK_BYTES);
        }
        self.fetched_bytes += found.good.len();
        let listed = data.aborted_transactions.into_iter().flatten().filter(|_| settings.read_committed);
        let aborted = Aborted::new(listed.map(|it| (it.first_offset, it.producer_id.0)).collect());
        self.unpacker.push(records.slice(found.good), aborted, ask.leader_epoch);
    }

    /// Whether `read` may have something to return.
    pub fn has_news(&self) -> bool {
        !self.unpacker.is_empty() || self.problem.is_some() || self.is_at_end() && !self.reported.1
    }

    fn is_at_end(&self) -> bool {
        self.unpacker.is_empty() && self.problem.is_none() && self.end.is_some() && !self.is_behind()
    }

    /// As `Fetcher::read`. `step` is that of `Unpacker::read`.
    pub fn read(
        &mut self,
        max_bytes: usize,
        step: impl FnMut(Body) -> Option<Body>,
        settings: &Settings,
        now: Instant,
    ) -> Option<Read> {
        if self.demand != Demand::Waiting || !self.unpacker.is_empty() {
            self.excuse_silence(now);
        }
        let (chunk, damage) = self.unpacker.read(max_bytes, step);
        if let Some(damage) = damage {
            self.rewind();
            self.problem = Some(Problem::Damaged(damage));
        }
        let (position, at_end) = (self.unpacker.position(), self.is_at_end());
        let before = std::mem::replace(&mut self.reported, (position, at_end));
        if position.offset > before.0.offset || at_end && !before.1 {
            (self.demand, self.was_read_since_asked) = (Demand::Reading, true);
            return Some(Read { chunk, position, at_end, problem: None });
        }
        self.demand = Demand::Waiting;
        if !self.unpacker.is_empty() || self.has_stopped {
            return None;
        }
        let problem = self.problem.take().or_else(|| self.silence(settings, now))?;
        match problem {
            Problem::OutOfRange(_) | Problem::Truncated(_) => self.has_stopped = true,
            Problem::Damaged(_) => self.not_before = Some(now + DAMAGE_RETRY),
            Problem::Failed(_) => {}
        }
        self.silent_since = None;
        Some(Read { problem: Some(problem), ..Read::at(position) })
    }

    fn silence(&self, settings: &Settings, now: Instant) -> Option<Problem> {
        self.silent_since.filter(|since| now >= *since + SILENCE + settings.max_wait)?;
        let cause = self.last_error.as_ref().map(|error| format!(" ({})", error.with_advice())).unwrap_or_default();
        let text = format!(
            "no broker has answered with the record at offset {}, or with the log's end{cause}",
            self.next_offset
        );
        Some(Problem::Failed(Error { code: ErrorCode::OperationTimedOut, text }))
    }
}
