//! Lanes: the records of one partition that must stay in order, and which of them may go out now.
//!
//! A cursor passes each fetched record once, in offset order, and only when a client has room. It hands the record
//! out if its lane is free, and else queues it in the lane. So a lane exists only while it has a record that is held
//! or was passed, and the backlog ahead of the cursor costs nothing per key. A lane that comes free joins `ready`,
//! which goes before the cursor because its records are older. No step looks at more than one lane.
//!
//! Within a lane, every held record is older than every waiting one, and those are older than all on its key's shelf.
//! Only an ack that is undone upsets that, until the held ones are back. A lane stops at a record that `Failures` has as
//! rejected.

mod blocked;
mod limits;
mod probe;
mod shelves;
mod shelving;
mod single;
mod undo;

use std::{
    collections::{BTreeSet, VecDeque},
    hash::BuildHasher,
    time::Instant,
};

use foldhash::{HashMap, quality::FixedState};
use slab::Slab;

use self::shelves::Shelves;
use super::{
    ClientId,
    draft::{Draft, Refusal, WireSize},
    failures::{Failures, Hindrance, Isolation},
    ledger::{Ledger, Slot},
    pacer::Pacer,
    policy::Ordering,
};
use crate::model::{LeaseId, Record};

pub type LaneId = u32;

/// Under partition ordering there is one lane, and it is never removed.
const ONLY: LaneId = 0;

/// Why a lane is held back for a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    #[default]
    Backoff,
    NotNow,
    Limit,
}

/// What delivery must follow up, of the records that lanes have just taken in.
#[derive(Default)]
pub struct Met {
    /// These are rejected, because they cannot be decoded.
    pub undecodable: Vec<i64>,
    /// These are rejected, because the previous owner had parked them.
    pub parked: Vec<i64>,
    /// Lanes that now wait, each with the time to wake it.
    pub delayed: Vec<(Instant, LaneId)>,
}

#[derive(Default)]
struct Lane {
    /// The hash of its key. Two keys that collide share a lane, which keeps the order of both.
    key: Option<u64>,
    waiting: VecDeque<Slot>,
    held: u32,
    /// The lease that took from it last, and that lease's client.
    holder: Option<(LeaseId, ClientId)>,
    /// Records came back, so nothing goes out until the rest is settled too.
    resting: bool,
    /// While it rests: an ack was undone, so records may be held that are later than some which wait.
    is_disordered: bool,
    not_before: Option<Instant>,
    /// Why, while there is a `not_before`.
    wait: Wait,
    /// It is in `ready`, `untried` or `too_large`.
    listed: bool,
}

impl Lane {
    fn is_open(&self, failures: &Failures) -> bool {
        !self.resting
            && self.not_before.is_none()
            && self.waiting.front().is_none_or(|head| failures.rejected(head.offset).is_none())
    }
}

pub struct Lanes {
    ordering: Ordering,
    lanes: Slab<Lane>,
    by_key: HashMap<u64, LaneId>,
    /// The lanes that are a record by itself, while that waits.
    by_offset: HashMap<i64, LaneId>,
    hasher: FixedState,
    ready: VecDeque<LaneId>,
    /// Free lanes that the breaker's probes have passed over, oldest first. They may be a run of poison, so they go
    /// out newest first, and get only every other batch.
    untried: Vec<LaneId>,
    untried_first: bool,
    /// By the key's hash, for keys that have lately used some of `max_rate_per_key`.
    pacers: HashMap<u64, Pacer>,
    /// Lanes whose next record a client could not take, by its size on the wire without and with `text`.
    too_large: [BTreeSet<(usize, WireSize, LaneId)>; 2],
    /// Alternates, so that records which fail again and again, or a flood from shelves, get only every other batch.
    retries_first: bool,
    waiting: usize,
    pub shelves: Shelves,
    /// How many records a lane with a shelf should have waiting.
    read_ahead: usize,
}

impl Lanes {
    pub fn new(ordering: Ordering, seed: u64) -> Self {
        let mut lanes = Slab::new();
        if ordering == Ordering::Partition {
            lanes.insert(Lane::default());
        }
        Self {
            ordering,
            lanes,
            by_key: HashMap::default(),
            by_offset: HashMap::default(),
            hasher: FixedState::with_seed(seed),
            ready: VecDeque::new(),
            untried: Vec::new(),
            untried_first: false,
            pacers: HashMap::default(),
            too_large: Default::default(),
            retries_first: false,
            waiting: 0,
            shelves: Shelves::default(),
            read_ahead: 4,
        }
    }

    /// The policy's can change while the partition drains.
    pub fn ordering(&self) -> Ordering {
        self.ordering
    }

    pub fn are_keys(&self) -> bool {
        matches!(self.ordering, Ordering::Key { .. })
    }

    /// Under partition ordering, the client that holds records of the partition.
    pub fn sole_holder(&self) -> Option<ClientId> {
        let lane = self.lanes.get(ONLY as usize).filter(|lane| self.ordering == Ordering::Partition && lane.held > 0);
        lane?.holder.map(|(_, client)| client)
    }

    /// About how many records could go out, to clients that can receive records of this size. Zero is exact.
    pub fn available(&self, ledger: &Ledger, failures: &Failures, receivable: WireSize) -> usize {
        let large = usize::from(
            self.too_large.iter().flat_map(BTreeSet::first).any(|&(_, needed, _)| receivable.covers(needed)),
        );
        if self.ordering != Ordering::Partition {
            return self.ready.len() + self.untried.len() + ledger.unseen_records() + large;
        }
        let lane = &self.lanes[ONLY as usize];
        if !lane.is_open(failures) {
            0
        } else if lane.listed {
            large
        } else {
            lane.waiting.len() + ledger.unseen_records()
        }
    }

    /// Moves as many records into `draft` as it takes and order allows.
    pub fn fill(&mut self, draft: &mut Draft, ledger: &mut Ledger, failures: &mut Failures) {
        while let Some(&(size, needed, id)) = self.too_large[usize::from(draft.room.text)].first()
            && size <= draft.room.largest_record
        {
            for text in [false, true] {
                self.too_large[usize::from(text)].remove(&(needed.of(text), needed, id));
            }
            self.lanes[id as usize].listed = false;
            self.review(id, failures);
        }
        match (draft.room.probe, self.ordering) {
            (Some(probe), _) => self.fill_probe(probe, draft, ledger, failures),
            (_, Ordering::Partition) => self.fill_in_order(draft, ledger, failures),
            (_, Ordering::Key { max_per_key }) => self.fill_by_lane(draft, ledger, failures, max_per_key),
            (_, Ordering::None) => self.fill_by_lane(draft, ledger, failures, 1),
        }
        self.spend_rates(draft);
    }

    fn fill_in_order(&mut self, draft: &mut Draft, ledger: &mut Ledger, failures: &mut Failures) {
        let lane = &self.lanes[ONLY as usize];
        if lane.listed || !lane.is_open(failures) {
            return;
        }
        self.take_waiting(ONLY, u32::MAX, draft, ledger, failures);
        if !self.lanes[ONLY as usize].waiting.is_empty() {
            return;
        }
        let before = draft.held.len();
        while let Some((slot, record)) = ledger.next_unseen() {
            if must_wait(&record, failures) {
                self.queue(ONLY, slot, &record, &mut draft.met, failures);
                ledger.pass_unseen();
                continue;
            } else if !self.lanes[ONLY as usize].waiting.is_empty() {
                break;
            }
            match draft.add(slot, &record, ONLY, failures) {
                Ok(()) => ledger.pass_unseen(),
                Err(Refusal::TooLarge(size)) if draft.held.is_empty() => {
                    ledger.pass_unseen();
                    self.enqueue(ONLY, slot);
                    self.set_aside(ONLY, size);
                    break;
                }
                Err(_) => break,
            }
        }
        let lane = &mut self.lanes[ONLY as usize];
        lane.held += (draft.held.len() - before) as u32;
        if !draft.held.is_empty() {
            lane.holder = Some(draft.holder);
        }
    }

    fn fill_by_lane(&mut self, draft: &mut Draft, ledger: &mut Ledger, failures: &mut Failures, max_per_lane: u32) {
        self.untried_first = !self.untried_first && !self.untried.is_empty();
        if self.untried_first {
            self.take_untried(draft, ledger, failures, max_per_lane);
            if draft.is_full() {
                return;
            }
        }
        let takes_turns = self.ready.front().map(|&id| &self.lanes[id as usize]).is_some_and(|next| {
            let (offset, fills_batch) = (next.waiting[0].offset, self.ready.len() >= draft.room.records);
            let is_retry = failures.has_failed(offset) && failures.isolation(offset) == Isolation::None;
            is_retry || fills_batch && self.has_shelf(next.key)
        });
        self.retries_first ^= takes_turns;
        if takes_turns && !self.retries_first {
            self.take_unseen(draft, ledger, failures, max_per_lane);
        }
        if self.take_ready(draft, ledger, failures, max_per_lane) {
            self.take_unseen(draft, ledger, failures, max_per_lane);
            self.take_untried(draft, ledger, failures, max_per_lane);
        }
    }

    /// Returns false if the draft could not take them all.
    fn take_ready(&mut self, draft: &mut Draft, ledger: &Ledger, failures: &Failures, max_per_lane: u32) -> bool {
        while let Some(id) = self.ready.pop_front() {
            if !self.take_listed(id, draft, ledger, failures, max_per_lane) {
                self.ready.push_front(id);
                return false;
            }
        }
        true
    }

    /// Returns false if the draft has no room for it, and it must stay in its list.
    #[inline]
    fn take_listed(&mut self, id: LaneId, draft: &mut Draft, ledger: &Ledger, failures: &Failures, most: u32) -> bool {
        self.lanes[id as usize].listed = false;
        match self.allowance(self.lanes[id as usize].key, draft) {
            Ok(allowed) => self.take_waiting(id, most.min(allowed), draft, ledger, failures),
            Err(until) => {
                self.wait_for_rate(id, until, draft);
                return true;
            }
        }
        let lane = &mut self.lanes[id as usize];
        let stays = lane.held == 0 && !lane.listed;
        lane.listed |= stays;
        !stays
    }

    #[inline]
    fn key_of(&self, record: &Record<'_>) -> Option<u64> {
        match self.ordering {
            Ordering::None => None,
            _ => record.key.map(|key| self.hash(key)),
        }
    }

    /// Stands for the key, wherever the partition must tell its keys apart.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Puts the cursor's record on its key's shelf.
    fn pass_to_shelf(&mut self, slot: Slot, key: Option<u64>, ledger: &mut Ledger, failures: &mut Failures) {
        self.shelves.take_in(key.expect("it has a shelf"), slot.offset);
        failures.forget(slot.offset);
        ledger.pass_unseen();
        ledger.shelve(slot);
    }

    #[inline]
    fn has_shelf(&self, key: Option<u64>) -> bool {
        !self.shelves.is_empty() && key.is_some_and(|key| self.shelves.get(key).is_some())
    }

    fn take_unseen(&mut self, draft: &mut Draft, ledger: &mut Ledger, failures: &mut Failures, max_per_lane: u32) {
        while !draft.is_full()
            && let Some((slot, record)) = ledger.next_unseen()
        {
            let key = self.key_of(&record);
            if self.has_shelf(key) {
                self.pass_to_shelf(slot, key, ledger, failures);
                continue;
            }
            let known = key.and_then(|key| self.by_key.get(&key)).copied();
            let allowance = self.allowance(key, draft);
            if must_wait(&record, failures) {
                let id = known.unwrap_or_else(|| self.open_empty(key));
                self.queue(id, slot, &record, &mut draft.met, failures);
            } else if let Some(id) = known {
                let lane = &mut self.lanes[id as usize];
                let most = max_per_lane.min(allowance.unwrap_or(0));
                let joins = lane.holder == Some(draft.holder) && lane.held < most && lane.waiting.is_empty();
                if joins && draft.add(slot, &record, id, failures).is_ok() {
                    lane.held += 1;
                } else {
                    self.enqueue(id, slot);
                }
            } else if let Err(until) = allowance {
                let id = self.open_empty(key);
                self.enqueue(id, slot);
                self.wait_for_rate(id, until, draft);
            } else {
                let id = self.lanes.vacant_key() as LaneId;
                match draft.add(slot, &record, id, failures) {
                    Ok(()) => self.open(Lane { key, held: 1, holder: Some(draft.holder), ..Lane::default() }),
                    Err(Refusal::TooLarge(size)) => {
                        self.open_empty(key);
                        self.enqueue(id, slot);
                        self.set_aside(id, size);
                    }
                    Err(Refusal::Full) => return,
                }
            }
            ledger.pass_unseen();
        }
    }

    /// Moves the cursor past all records, and hands none out. The lane of a partition gains nothing by that.
    pub fn take_in_all(&mut self, ledger: &mut Ledger, failures: &mut Failures) -> Met {
        let mut met = Met::default();
        while self.ordering != Ordering::Partition
            && let Some((slot, record)) = ledger.next_unseen()
        {
            let key = self.key_of(&record);
            if self.has_shelf(key) {
                self.pass_to_shelf(slot, key, ledger, failures);
                continue;
            }
            let id = key.and_then(|key| self.by_key.get(&key)).copied().unwrap_or_else(|| self.open_empty(key));
            self.queue(id, slot, &record, &mut met, failures);
            self.review(id, failures);
            ledger.pass_unseen();
        }
        met
    }

    fn take_waiting(&mut self, id: LaneId, limit: u32, draft: &mut Draft, ledger: &Ledger, failures: &Failures) {
        let lane = &mut self.lanes[id as usize];
        for taken in 0..limit {
            let Some(&slot) = lane.waiting.front().filter(|slot| failures.rejected(slot.offset).is_none()) else {
                return;
            };
            match draft.add(slot, &ledger.record(slot), id, failures) {
                Ok(()) => {}
                Err(Refusal::TooLarge(size)) if taken == 0 => return self.set_aside(id, size),
                Err(_) => return,
            }
            lane.waiting.pop_front();
            if lane.key.is_none() {
                self.by_offset.remove(&slot.offset);
            }
            self.waiting -= 1;
            lane.held += 1;
            lane.holder = Some(draft.holder);
        }
    }

    fn open(&mut self, lane: Lane) {
        let key = lane.key;
        let id = self.lanes.insert(lane) as LaneId;
        if let Some(key) = key {
            self.by_key.insert(key, id);
        }
    }

    fn open_empty(&mut self, key: Option<u64>) -> LaneId {
        let id = self.lanes.vacant_key() as LaneId;
        self.open(Lane { key, ..Lane::default() });
        id
    }

    fn enqueue(&mut self, id: LaneId, slot: Slot) {
        self.lanes[id as usize].waiting.push_back(slot);
        self.note_waiting(id, slot);
    }

    fn note_waiting(&mut self, id: LaneId, slot: Slot) {
        self.waiting += 1;
        if self.lanes[id as usize].key.is_none() && self.ordering != Ordering::Partition {
            self.by_offset.insert(slot.offset, id);
        }
    }

    /// Queues a record that is new to its lane. One that cannot be decoded is rejected where it stands, and no client sees
    /// it. One that the previous owner had parked or put off stays so.
    fn queue(&mut self, id: LaneId, slot: Slot, record: &Record<'_>, met: &mut Met, failures: &mut Failures) {
        self.enqueue(id, slot);
        match (record.undecodable(), failures.take_inherited_hold(slot.offset)) {
            (Some(cause), _) => {
                failures.reject(slot, id, cause.into());
                met.undecodable.push(slot.offset);
            }
            (None, Some(Hindrance::Parked)) => {
                failures.park_again(slot, id);
                met.parked.push(slot.offset);
            }
            (None, Some(Hindrance::Until(due, wait))) => {
                // A lane's wait is kept with its first record, which is another if a done one comes again.
                failures.note_wait(self.lanes[id as usize].waiting[0].offset);
                self.unlist(id);
                met.delayed.extend(self.delay(id, due, wait).then_some((due, id)));
            }
            (None, None) => {}
        }
    }

    fn set_aside(&mut self, id: LaneId, needed: WireSize) {
        self.lanes[id as usize].listed = true;
        for text in [false, true] {
            self.too_large[usize::from(text)].insert((needed.of(text), needed, id));
        }
    }

    /// Lists the lane if it has come free, and removes it if it is spent.
    #[inline]
    pub fn review(&mut self, id: LaneId, failures: &Failures) {
        let lane = &mut self.lanes[id as usize];
        if lane.held > 0 {
            return;
        }
        (lane.resting, lane.is_disordered) = (false, false);
        if let Some(key) = lane.key.filter(|_| !self.shelves.is_empty()) {
            self.review_shelf(key, failures);
        }
        let lane = &mut self.lanes[id as usize];
        if self.ordering == Ordering::Partition || lane.listed {
            return;
        }
        if lane.waiting.is_empty() {
            if let Some(key) = self.lanes.remove(id as usize).key {
                self.by_key.remove(&key);
            }
        } else if lane.is_open(failures) {
            lane.listed = true;
            self.ready.push_back(id);
        }
    }

    pub fn held(&self, id: LaneId) -> u32 {
        self.lanes[id as usize].held
    }

    /// Tells the lane from all others of its partition, unless it is a record by itself.
    pub fn identity(&self, id: LaneId) -> Option<u64> {
        if self.ordering == Ordering::Partition { Some(0) } else { self.lanes[id as usize].key }
    }

    /// A held record is done.
    #[inline]
    pub fn finish(&mut self, id: LaneId, failures: &Failures) {
        self.lanes[id as usize].held -= 1;
        self.review(id, failures);
    }

    /// The newest held record of the lane waits again. Call `review` once all such records are back.
    pub fn put_back(&mut self, id: LaneId, slot: Slot) {
        let lane = &mut self.lanes[id as usize];
        let place = lane.waiting.partition_point(|earlier| earlier.offset < slot.offset);
        assert!(place == 0 || lane.is_disordered, "a lane lost its order");
        if std::mem::take(&mut lane.listed) {
            // Only the lane of a partition can be set aside while it has records out, and this one goes first.
            self.too_large = Default::default();
        }
        lane.waiting.insert(place, slot);
        lane.resting = true;
        lane.held -= 1;
        self.note_waiting(id, slot);
    }

    /// Holds the lane back until `wake` is called with `until`, or with the later time of another `delay`.
    pub fn delay(&mut self, id: LaneId, until: Instant, wait: Wait) -> bool {
        let lane = &mut self.lanes[id as usize];
        let later = lane.not_before.is_none_or(|current| current < until);
        if later {
            (lane.not_before, lane.wait) = (Some(until), wait);
        }
        later
    }

    pub fn wake(&mut self, id: LaneId, due: Instant, failures: &Failures) {
        if self.lanes.get(id as usize).is_some_and(|lane| lane.not_before == Some(due)) {
            self.end_wait(id, failures);
        }
    }

    /// Returns when the wait would have ended.
    pub fn end_wait(&mut self, id: LaneId, failures: &Failures) -> Option<Instant> {
        let due = self.lanes[id as usize].not_before.take();
        self.review(id, failures);
        due
    }

    /// A record that waits in the lane is done without going out.
    pub fn remove_waiting(&mut self, id: LaneId, slot: Slot, failures: &Failures) {
        let waiting = &mut self.lanes[id as usize].waiting;
        let index = waiting.binary_search_by_key(&slot.offset, |slot| slot.offset).expect("it waits in its lane");
        waiting.remove(index);
        self.by_offset.remove(&slot.offset);
        self.waiting -= 1;
        self.review(id, failures);
    }

    /// The largest record that a client could not take, and its size on the wire.
    pub fn largest_set_aside(&self) -> Option<(Slot, WireSize)> {
        self.too_large[0].last().map(|&(_, needed, id)| (self.lanes[id as usize].waiting[0], needed))
    }

    pub fn bytes(&self) -> usize {
        // A lane, its entry in `by_key`, its smallest queue, its place in a lease, and room for each to grow.
        const PER_LANE: usize = 256;
        // A shelf takes less than a lane does.
        let lanes = self.lanes.len() - usize::from(self.ordering == Ordering::Partition) + self.shelves.iter().len();
        lanes * PER_LANE + self.waiting * 2 * size_of::<Slot>() + self.pacers.len() * 2 * size_of::<(u64, Pacer)>()
    }
}

/// Whether `Lanes::queue` has more to do for the record than to queue it.
#[inline(always)]
fn must_wait(record: &Record<'_>, failures: &Failures) -> bool {
    record.undecodable().is_some() || failures.inherited_hold(record.offset).is_some()
}
