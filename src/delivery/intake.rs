//! How records come in: from the first reader, which goes through the log once, and from the second, which catches up on
//! shelves. Also what happens when memory for them is short.

use std::time::{Duration, Instant};

use super::{Action, Delivery, partition::Partition};
use crate::model::{AssignmentId, Chunk, Code, Notice, Position};

/// Lanes that move are shelved only when memory has been short for this long, since a burst soon passes by itself.
const SLOW_AFTER: Duration = Duration::from_secs(1);
/// To find what can be shelved takes a look at every lane. After one that found little, the next waits this long.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Since when a partition's memory has been short.
#[derive(Clone, Copy)]
pub struct Pressure {
    since: Instant,
    next_look: Instant,
}

/// What memory is short for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    NewRecords,
    CatchingUp,
}

impl Partition {
    fn append(&mut self, chunk: Chunk) -> Option<Notice> {
        // A done run may end on a marker, below the chunk.
        self.advance(Position::at(chunk.offset(0)));
        let notice = if self.inherited.predates(&chunk) { self.distrust_checkpoint() } else { None };
        let (from, end) = (self.ledger.position().offset, chunk.last_offset() + 1);
        let done = self.inherited.sort(&chunk, |key| self.lanes.hash(key), &mut self.exceptions);
        self.ledger.append(chunk, &done);
        self.passed(from, end);
        notice
    }

    fn advance(&mut self, position: Position) {
        let from = self.ledger.position().offset;
        if from < position.offset {
            self.ledger.advance(position);
            self.inherited.advance(position.offset);
            self.passed(from, position.offset);
        }
    }

    /// Drops what we were told of records between these offsets that turn out to be done, or gone.
    fn passed(&mut self, from: i64, to: i64) {
        self.inherited.note_epoch(self.ledger.position());
        self.failures.forget_absent(from..to, |offset| self.ledger.find(offset).is_none());
        for (key, lane) in self.inherited.take_ended_lanes() {
            self.lanes.shelves.count(key, lane.unread);
            self.inherited.uncounted = self.inherited.uncounted.saturating_sub(lane.unread);
        }
        self.settle_counts();
    }

    fn settle_counts(&mut self) {
        if self.lanes.shelves.is_empty() && !self.inherited.has_lanes() {
            self.inherited.uncounted = 0;
        }
    }

    /// The log turns out not to hold the records that the previous owner had done from here on.
    fn distrust_checkpoint(&mut self) -> Option<Notice> {
        if !self.inherited.distrust() {
            return None;
        }
        self.withdraw_promises();
        let (name, position) = (self.name().clone(), self.ledger.position().offset);
        self.failures.forget_absent(position..i64::MAX, |_| true);
        self.passed(position, position);
        let message = format!(
            "the log of {name} was truncated below records that its checkpoint lists as done; the records now at those \
             offsets are delivered, passing over 0 offsets"
        );
        Some(Notice::new(Code::OffsetReset, message).partition(&name))
    }

    /// Without a lane's anchor, its key can only be guessed, and a wrong guess repeats records that are done. A pause
    /// lasts, shows everywhere, and lets an operator decide.
    fn pause_at_lost_anchor(&mut self, now_ms: u64) -> Option<Notice> {
        let (offset, name) = (self.inherited.lost_anchor.take()?, self.name().clone());
        self.set_paused(self.paused_at_ms.or(Some(now_ms)));
        let message = format!(
            "{name} is paused, because its log has lost the record at offset {offset}, which was not done; without its key \
             some later records that are done may come again, and have their outputs written twice; `outrigger resume` \
             accepts that, and loses nothing"
        );
        Some(self.reported.repeat.insert(Notice::new(Code::RepeatPossible, message).record(&name, offset)).clone())
    }

    fn report_blindness(&mut self) -> Option<Notice> {
        let offset = self.inherited.blind_from.take()?;
        let message = format!(
            "the record at offset {offset} of {} was not done and is no longer in the log, and the checkpoint had no \
             room to tell its key; so that none of that key is lost, {} done records after it come again",
            self.name(),
            if self.inherited.is_pool_gone { "a few" } else { "all" }
        );
        Some(Notice::new(Code::CheckpointFull, message).record(self.name(), offset))
    }
}

impl Delivery {
    /// Takes in fetched records. Every record below `position` is in `chunks` or came before.
    pub fn fetched(&mut self, id: AssignmentId, chunks: impl IntoIterator<Item = Chunk>, position: Position) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        let had_holds = partition.failures.inherited_holds().next().is_some();
        for chunk in chunks {
            self.actions.extend(partition.append(chunk).map(Action::Notice));
        }
        partition.advance(position);
        let doubt = if partition.journal.is_transactional {
            partition.pause_at_lost_anchor(self.clock.unix_ms())
        } else {
            partition.report_blindness()
        };
        self.actions.extend(doubt.map(Action::Notice));
        // Status and operators should know all blocked keys, also while the partition is paused or no client has room.
        if had_holds {
            self.fill_lanes(id);
        }
        self.touch(id);
    }

    /// Puts all fetched records into their lanes, without waiting for a client.
    fn fill_lanes(&mut self, id: AssignmentId) {
        let Partition { lanes, ledger, failures, .. } = self.partitions.get_mut(&id).expect("the caller looked");
        let met = lanes.take_in_all(ledger, failures);
        self.follow_up(id, &met);
    }

    /// Until this is known, a checkpoint that is short of room prepares for compaction.
    pub fn set_compacted(&mut self, id: AssignmentId, may_be: bool) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        if std::mem::replace(&mut partition.may_be_compacted, may_be) != may_be && partition.is_short_of_room() {
            partition.ledger.note_change();
        }
    }

    /// The log ends at the position last given to `fetched`.
    pub fn reached_end(&mut self, id: AssignmentId) {
        self.actions.extend(self.partitions.get_mut(&id).and_then(Partition::distrust_checkpoint).map(Action::Notice));
    }

    /// How many offsets the first reader could leap over, since the previous owner's checkpoint accounts for them.
    pub fn could_leap(&self, id: AssignmentId) -> i64 {
        // Without an epoch, the fetcher could not tell that the log was truncated in between.
        let partition =
            self.partitions.get(&id).filter(|it| !it.inherited.is_spent() && it.inherited.leader_epoch() >= 0);
        partition.map_or(0, |it| it.inherited.next_needed(it.lanes.are_keys()) - it.ledger.position().offset)
    }

    /// Leaps, and returns where the first reader goes on. The lanes that the previous owner had in that stretch are
    /// shelved, so that an old blocked key does not keep new records waiting. None means that it must wait for a client.
    pub fn leap(&mut self, id: AssignmentId) -> Option<Position> {
        let distance = self.could_leap(id);
        self.fill_lanes(id);
        let partition = self.partitions.get_mut(&id).filter(|partition| partition.ledger.unseen_records() == 0)?;
        let from = partition.ledger.position().offset;
        let to = Position { offset: from + distance, leader_epoch: partition.inherited.leader_epoch() };
        if partition.lanes.are_keys() {
            let until = to.offset.min(partition.inherited.horizon());
            for (key, lane) in partition.inherited.open_lanes() {
                partition.lanes.shelve_unread(key, lane, (from, until), &partition.failures);
            }
        }
        for range in partition.inherited.ranges().take_while(|range| range.start < to.offset) {
            partition.exceptions.add(range.start..range.end.min(to.offset), None);
        }
        partition.ledger.note_done(to.offset - 1);
        self.fetched(id, None, to);
        Some(to)
    }

    pub fn has_shelves(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| !partition.lanes.shelves.is_empty())
    }

    /// If some shelf wants its records: the memory that those take which have come back already.
    pub fn catch_up_demand(&self, id: AssignmentId) -> Option<usize> {
        let partition = self.partitions.get(&id).filter(|partition| partition.wants_to_catch_up())?;
        Some(partition.ledger.bytes_taken_back())
    }

    /// The offset that the second reader must read next. It reads through `near` offsets rather than move.
    pub fn place_second_reader(&mut self, id: AssignmentId, near: i64) -> Option<i64> {
        let partition = self.partitions.get_mut(&id)?;
        // Only the oldest records make room in a full checkpoint, so the reader keeps to them.
        if partition.journal.overflows() {
            return partition.lanes.place_reader_for_oldest();
        }
        partition.lanes.place_reader(near, &partition.failures)
    }

    /// The second reader has read from its place up to `end`. Give what this returns to `caught_up`, before it reads on.
    pub fn select(&mut self, id: AssignmentId, chunk: Option<Chunk>, end: i64) -> Option<Chunk> {
        let partition = self.partitions.get_mut(&id)?;
        partition.lanes.select(chunk, end, &partition.exceptions, &partition.failures)
    }

    /// Takes in selected records, all at once or in parts. Every one below `end` is in `chunk` or came before.
    pub fn caught_up(&mut self, id: AssignmentId, chunk: Option<Chunk>, end: i64) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        let shelves = partition.lanes.shelves.iter().len();
        let Partition { lanes, exceptions, ledger, failures, inherited, .. } = partition;
        let chunk = chunk.and_then(|chunk| lanes.take_off_shelves(chunk, exceptions, inherited));
        let met = lanes.unshelve(chunk, end, ledger, failures);
        if lanes.shelves.iter().len() < shelves {
            ledger.note_change();
        }
        partition.settle_counts();
        self.follow_up(id, &met);
        self.touch(id);
    }

    /// Says whether the partition's memory is short. If so it frees what it can, and returns whether that was any.
    pub fn make_room(&mut self, id: AssignmentId, shortage: Option<Shortage>, now: Instant) -> bool {
        let Some(partition) = self.partitions.get_mut(&id) else { return false };
        let Some(shortage) = shortage else {
            partition.pressure = None;
            return false;
        };
        let before = partition.bytes();
        let pressure = partition.pressure.get_or_insert(Pressure { since: now, next_look: now });
        if now >= pressure.next_look {
            // While it has records that no lane has seen, it is the clients that it waits for.
            let would_help = shortage == Shortage::CatchingUp || partition.ledger.unseen_records() == 0;
            let (slow_too, records) = (would_help && now >= pressure.since + SLOW_AFTER, partition.ledger.records());
            let out_of_order = partition.journal.from(0).filter(|(_, entry)| entry.is_exception);
            let passed: Vec<_> = out_of_order.flat_map(|(_, entry)| entry.slots()).collect();
            let shelved = partition.lanes.shelve(slow_too, &passed, &mut partition.ledger, &mut partition.failures);
            if shelved * 8 <= records {
                pressure.next_look = now + LOOK_INTERVAL;
            }
            if slow_too {
                pressure.since = now;
                if shortage == Shortage::CatchingUp {
                    partition.lanes.share_reader();
                }
            }
        }
        partition.ledger.compact();
        partition.bytes() < before
    }

    /// The next partition that wants records and did not when last asked.
    pub fn poll_hungry(&mut self) -> Option<AssignmentId> {
        let id = self.hungry.pop_front()?;
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.hungry = false;
        }
        Some(id)
    }

    pub fn has_hungry(&self) -> bool {
        !self.hungry.is_empty()
    }

    /// Whether the partition wants records from the first reader.
    pub fn wants_records(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|partition| partition.wants_records(self.fill))
    }

    /// Whether some of the partition's memory will soon come free, since its records are with clients, will be, or are acked.
    /// While the checkpoint has no room for acks, more acks free nothing.
    pub fn is_at_work(&self, id: AssignmentId) -> bool {
        self.partitions.get(&id).is_some_and(|Partition { held, ledger, journal, .. }| {
            journal.load().writable > 0 || !journal.overflows() && held + ledger.unseen_records() > 0
        })
    }

    pub fn bytes(&self, id: AssignmentId) -> usize {
        self.partitions.get(&id).map_or(0, Partition::bytes)
    }
}
