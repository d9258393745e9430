//! Moves the ends of long lanes onto shelves when memory is short, and brings their records back in order.
//!
//! A lane always keeps its first waiting record, which has the lane's attempts and its wait. What is known of a record
//! that is shelved is forgotten, so all that `Failures` knows of is in memory.

use std::collections::BTreeSet;

use super::{Lane, LaneId, Lanes, Met};
use crate::{
    checkpoint::key_hash,
    delivery::{
        exceptions::Exceptions,
        failures::Failures,
        inherited::{Inherited, OpenLane},
        ledger::{Ledger, Slot},
        policy::Ordering,
    },
    model::{Chunk, Position},
};

/// A lane that catches up is read ahead by this much, and is hungry again when a quarter of it is left.
const READ_AHEAD_BYTES: usize = 256 << 10;
/// A slow lane is shelved if it has more records than this, or a sixteenth of all that wait. Keys that are all about as
/// slow as each other are just a slow service, and reading their records twice would not help it.
const LONG: usize = 32;
/// A lane that leaves the second reader needs a pass of its own. So it must be this many times as long as the median of
/// those that catch up with it.
const OUTLIER: usize = 8;

impl Lanes {
    fn lane_of(&self, key: u64) -> Option<&Lane> {
        self.by_key.get(&key).map(|&id| &self.lanes[id as usize])
    }

    fn waiting_of(&self, key: u64) -> usize {
        self.lane_of(key).map_or(0, |lane| lane.waiting.len())
    }

    /// Shelves what waits in blocked lanes, and with `slow_too` half of each long one. Returns how many records that was.
    ///
    /// It spares the keys of the records in `passed`, which were settled out of order and are not done yet. A shelf would
    /// take such a record for one of its own.
    pub fn shelve(&mut self, slow_too: bool, passed: &[Slot], ledger: &mut Ledger, failures: &mut Failures) -> usize {
        if !self.are_keys() {
            return 0;
        }
        let rides = |key| self.shelves.get(key).is_some_and(|shelf| Some(shelf.from) == self.shelves.reader());
        let mut riders: Vec<_> = self.shelves.iter().filter(|it| rides(it.0)).map(|it| self.waiting_of(it.0)).collect();
        riders.sort_unstable();
        let median = riders.get(riders.len().saturating_sub(1) / 2).copied().unwrap_or(0);
        let long = (self.waiting / 16).clamp(2, LONG);

        let too_large = self.set_aside_lanes();
        let is_stuck = |id, lane: &Lane| lane.is_blocked(failures) || too_large.contains(&(id as LaneId));
        let stuck = self.lanes.iter().filter(|(id, lane)| is_stuck(*id, lane));
        let (heads, behind) = stuck.fold((0, 0), |(heads, behind), (_, lane)| {
            (heads + lane.waiting.len().min(1), behind + lane.waiting.len().saturating_sub(1))
        });
        // A few short back-offs cost less than reading the log again for them. The heads stay either way, so they must not
        // make what waits behind them seem few.
        let stuck_matter = behind * 4 >= self.waiting - heads;
        let spared: BTreeSet<_> = passed.iter().filter_map(|&slot| self.key_of(&ledger.record(slot))).collect();
        let cut = |(id, lane): (usize, &Lane)| {
            let key = lane.key.filter(|key| !lane.is_disordered && !spared.contains(key))?;
            let waiting = lane.waiting.len();
            let is_long = slow_too && waiting > long && (!rides(key) || waiting > long + median * OUTLIER);
            let keep =
                if is_stuck(id, lane) && (stuck_matter || is_long) { 1 } else { is_long.then_some(waiting / 2)? };
            Some((id as LaneId, key, keep))
        };
        let cuts: Vec<_> = self.lanes.iter().filter_map(cut).collect();
        cuts.into_iter().map(|(id, key, keep)| self.cut(id, key, keep, ledger, failures)).sum()
    }

    fn cut(&mut self, id: LaneId, key: u64, keep: usize, ledger: &mut Ledger, failures: &mut Failures) -> usize {
        let waiting = &mut self.lanes[id as usize].waiting;
        // A dead letter that is on its way would be written twice.
        let must_stay =
            waiting.iter().rposition(|slot| failures.rejected(slot.offset).is_some_and(|it| it.topic.is_some()));
        let keep = keep.max(must_stay.map_or(1, |index| index + 1));
        if keep >= waiting.len() {
            return 0;
        }
        let (last, stretch) = (waiting[keep - 1], (waiting[keep].offset, waiting[waiting.len() - 1].offset + 1));
        let hash = key_hash(ledger.record(last).key.expect("the lane has a key"));
        self.shelves.put(key, (ledger.position_of(last), hash), stretch);
        let count = waiting.len() - keep;
        for slot in waiting.drain(keep..) {
            failures.forget(slot.offset);
            ledger.shelve(slot);
        }
        waiting.shrink_to_fit();
        self.shelves.count(key, count as u64);
        self.shelves.set_hungry(key, false);
        self.waiting -= count;
        count
    }

    /// The first reader passes over a stretch of the log, in which this lane of the previous owner may have records.
    pub fn shelve_unread(&mut self, key: u64, lane: OpenLane, stretch: (i64, i64), failures: &Failures) {
        self.shelves.put(key, (lane.previous, lane.hash), stretch);
        self.review_shelf(key, failures);
    }

    /// A lane whose first record has failed must get past that, before the log is read again for its sake.
    pub(super) fn review_shelf(&mut self, key: u64, failures: &Failures) {
        // A lane that is spent is about to go, and its back-off with it.
        let lane = self.lane_of(key).filter(|lane| lane.held > 0 || !lane.waiting.is_empty());
        let is_troubled = |lane: &Lane| lane.waiting.front().is_some_and(|head| failures.is_troubled(head.offset));
        if lane.is_some_and(|lane| lane.is_blocked(failures) || is_troubled(lane)) {
            self.shelves.set_hungry(key, false);
        } else if lane.is_none_or(|lane| lane.held == 0 && lane.waiting.len() <= self.read_ahead / 4) {
            self.shelves.set_hungry(key, true);
        }
    }

    /// Where the second reader should read now. It reads through `near` offsets rather than move.
    pub fn place_reader(&mut self, near: i64, failures: &Failures) -> Option<i64> {
        if !self.shelves.any_hungry() {
            return None;
        }
        let (reader, mut lowest) = (self.shelves.reader(), i64::MAX);
        for (key, shelf) in self.shelves.iter() {
            // Keys that are freed together get past their first records one by one. They should still share one pass.
            let is_nearly_free = |lane: &Lane| !lane.is_blocked(failures) && lane.waiting.len() <= 1;
            if shelf.is_hungry() || self.lane_of(key).is_some_and(is_nearly_free) {
                if reader.is_some_and(|reader| (0..=near).contains(&(shelf.from - reader))) {
                    return reader;
                }
                lowest = lowest.min(shelf.from);
            }
        }
        self.shelves.move_reader(lowest);
        Some(lowest)
    }

    /// As `place_reader`, for the hungry shelf that holds the commit point back most.
    pub fn place_reader_for_oldest(&mut self) -> Option<i64> {
        let hungry = self.shelves.iter().map(|(_, shelf)| shelf).filter(|shelf| shelf.is_hungry());
        let from = hungry.min_by_key(|shelf| shelf.previous.offset)?.from;
        self.shelves.move_reader(from);
        Some(from)
    }

    /// The second reader waits for the keys that it serves. Another key that has nothing left gets it for a while.
    pub fn share_reader(&mut self) {
        self.shelves.give_turn(|key| !self.by_key.contains_key(&key));
    }

    /// The second reader has read `chunk`, and all up to `end`. Returns the records that shelves may want of it.
    pub fn select(
        &mut self,
        chunk: Option<Chunk>,
        end: i64,
        exceptions: &Exceptions,
        failures: &Failures,
    ) -> Option<Chunk> {
        let head = |key| self.lanes[*self.by_key.get(&key)? as usize].waiting.front();
        let is_rejected = |key| head(key).is_some_and(|head| failures.rejected(head.offset).is_some());
        self.shelves.board(end, |key| !is_rejected(key));
        let chunk = chunk?;
        let is_expected = |index| {
            let record = chunk.get(index);
            record.key.is_some_and(|key| self.shelves.expects(self.hash(key), record.offset))
                && !exceptions.contains(record.offset)
        };
        let expected: Vec<_> = (0..chunk.len()).map(is_expected).collect();
        chunk.retain(&expected)
    }

    /// Of what `select` has returned, the records that are on shelves. They must go on to `unshelve`.
    pub fn take_off_shelves(
        &mut self,
        chunk: Chunk,
        exceptions: &Exceptions,
        inherited: &mut Inherited,
    ) -> Option<Chunk> {
        let take = |index| {
            let record = chunk.get(index);
            let key = self.hash(record.key.expect("it was selected by its key"));
            let place = Position { offset: record.offset, leader_epoch: chunk.leader_epoch };
            let taken = if exceptions.contains(record.offset) { None } else { self.shelves.take_out(key, place) };
            taken.inspect(|&was_counted| inherited.note_read(key, place, was_counted)).is_some()
        };
        let shelved: Vec<_> = (0..chunk.len()).map(take).collect();
        chunk.retain(&shelved)
    }

    /// Puts the records into their lanes. Every selected record below `end` is in `chunk` or came before.
    pub fn unshelve(&mut self, chunk: Option<Chunk>, end: i64, ledger: &mut Ledger, failures: &mut Failures) -> Met {
        let mut met = Met::default();
        if let (Some(chunk), Ordering::Key { max_per_key }) = (chunk, self.ordering) {
            self.read_ahead = (READ_AHEAD_BYTES * chunk.len() / chunk.footprint()).max(4 * max_per_key as usize);
            for slot in ledger.take_back(chunk) {
                let record = ledger.record(slot);
                let key = self.key_of(&record).expect("it was on a shelf");
                let id = self.by_key.get(&key).copied().unwrap_or_else(|| self.open_empty(Some(key)));
                self.queue(id, slot, &record, &mut met, failures);
                self.review(id, failures);
                if self.lanes[id as usize].waiting.len() >= self.read_ahead {
                    self.shelves.set_hungry(key, false);
                }
            }
        }
        self.shelves.arrive(end);
        met
    }
}
