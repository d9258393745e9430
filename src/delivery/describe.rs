//! Describes a partition's state as a checkpoint, for a commit or for a new start.
//!
//! What is done can be told in two ways. Ranges of offsets need no keys, but a key whose records wait breaks them up at
//! each one. Lanes take one entry for such a key, and are the only way to tell of shelves. A commit takes the better.

use std::{cmp::Reverse, collections::BTreeMap, time::Instant};

use foldhash::HashMap;

use super::{
    Delivery, Origin, Start, exceptions::Exceptions, failures::Hindrance, lanes::Wait, partition::Partition,
    progress::Stored,
};
use crate::{
    checkpoint::{self, Anchor, Checkpoint, Done, Fitted, Hold, Lane, Terms, Trouble, key_hash},
    model::{AssignmentId, Committed, Position, WallClock},
};

/// So few ranges are not worth a look at every waiting record's key.
const FEW_RANGES: usize = 16;

/// How long a checkpoint may be, in characters.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub max_len: usize,
    /// It may stay as long as the one that is stored, unless the broker refuses that length.
    pub refused_len: usize,
}

impl Partition {
    /// None while records that are not done may lie between those in memory. It lists the lowest `limit` ranges.
    fn done_by_ranges(&self, limit: usize) -> Option<Done> {
        if !self.lanes.shelves.is_empty() || self.inherited.has_lanes() {
            return None;
        }
        let ranges = self.ledger.done_ranges(limit)?;
        let mut done = Done { ranges, leader_epoch: self.inherited.leader_epoch(), ..Done::default() };
        if done.ranges.len() < limit {
            done.add(self.inherited.ranges());
        }
        Some(done)
    }

    fn done_by_lanes(&mut self, base: i64) -> Done {
        let horizon = self.ledger.done_below().max(self.inherited.horizon());
        let (mut by_key, mut lanes) = (HashMap::<u64, Lane>::default(), Vec::new());
        let mut note = |key: u64, lane: Lane| {
            let known = by_key.entry(key).or_insert(Lane { records: Some(0), ..lane });
            let records = known.records.zip(lane.records).map(|(some, more)| some.saturating_add(more));
            *known = Lane { records, hash: known.hash.or(lane.hash), ..lane.min(*known) };
        };
        for record in self.ledger.not_done().filter(|record| record.offset < horizon) {
            let lane = Lane { offset: record.offset, anchor: Anchor::First, hash: None, records: Some(1) };
            match record.key {
                Some(key) => note(self.lanes.hash(key), lane),
                None => lanes.push(lane),
            }
        }
        let after = |previous: Position, hash, records| Lane {
            offset: previous.offset,
            anchor: Anchor::Previous,
            hash: Some(hash),
            records: Some(records),
        };
        for (key, shelf) in self.lanes.shelves.iter() {
            note(key, after(shelf.previous, shelf.hash, shelf.records()));
        }
        for (key, lane) in self.inherited.open_lanes() {
            note(key, after(lane.previous, lane.hash, lane.unread));
        }
        // An ack in the journal may be undone, and its key then has a lane again.
        let undoable = self.journal.lowest_offset();
        let lane_of = |key| by_key.get(&key).map(|lane: &Lane| lane.offset).into_iter().chain(undoable).min();
        self.exceptions.prune(base.min(undoable.unwrap_or(base)), lane_of);

        lanes.extend(by_key.values());
        for lane in lanes.iter_mut().filter(|lane| lane.hash.is_none()) {
            let record = self.ledger.record(self.ledger.find(lane.offset).expect("it was just met"));
            lane.hash = Some(key_hash(record.key.unwrap_or_default()));
        }
        lanes.extend(self.inherited.unknown_lanes());
        lanes.sort_unstable();
        let horizon = if horizon > base { horizon } else { 0 };
        let (pooled_hashes, leader_epoch) = (self.inherited.pooled_hashes().into(), self.inherited.leader_epoch());
        let mut done = Done { ranges: Vec::new(), horizon, lanes, pooled_hashes, leader_epoch };
        // Only one that a lane reaches is worth its room.
        let is_reached =
            |slot| self.ledger.record(slot).key.is_some_and(|key| by_key.contains_key(&self.lanes.hash(key)));
        let supposed = self.supposed.iter().filter(|&&(slot, is_exception)| is_exception && is_reached(slot));
        let ranges = supposed.map(|(slot, _)| slot.offset..slot.offset + 1).chain(self.exceptions.ranges());
        done.add(ranges.chain(self.inherited.ranges()).map(|range| range.start.max(base)..range.end));
        done
    }

    /// The ways to tell what is done that are worth a try. There is at least one.
    fn descriptions(&mut self, base: i64, limit: usize) -> Vec<Done> {
        let by_ranges = self.done_by_ranges(limit);
        if !self.lanes.are_keys() && base.min(self.journal.lowest_offset().unwrap_or(base)) >= self.inherited_horizon {
            self.exceptions = Exceptions::new(false);
        }
        let is_short = by_ranges.as_ref().is_some_and(|done| done.ranges.len() < FEW_RANGES.min(limit));
        // What is stored as lanes may be too long as ranges, however few those are.
        let has_stored_lanes = self.commit_to_keep(usize::MAX).is_some_and(|stored| !stored.done.lanes.is_empty());
        let needs_lanes = self.exceptions.are_kept() && (!is_short || has_stored_lanes || !self.exceptions.is_empty());
        by_ranges.into_iter().chain(needs_lanes.then(|| self.done_by_lanes(base))).collect()
    }

    fn troubles(&self, clock: WallClock) -> Vec<Trouble> {
        let mut troubles: BTreeMap<_, _> = self.failures.summaries().map(|it| (it.offset, it)).collect();
        let parked = self.failures.all_rejected().filter(|rejected| {
            // One that cannot be decoded is parked again if that is still so.
            rejected.topic.is_none() && self.ledger.record(rejected.slot).undecodable().is_none()
        });
        let parked = parked.map(|rejected| (rejected.slot.offset, Hindrance::Parked));
        let waits = self.lanes.waits().take_while(|_| !self.failures.is_empty());
        for (offset, hindrance) in self.failures.inherited_holds().chain(waits).chain(parked) {
            // Rounded up from the start of this second, so that it never comes early.
            let seconds = |due: Instant| {
                let since_second = clock.at(due).unix_time.as_secs_f64() - clock.unix_time.as_secs() as f64;
                (due > clock.at).then_some(since_second.ceil() as u32)
            };
            let hold = match hindrance {
                Hindrance::Parked => Some(Hold::Parked),
                Hindrance::Until(due, Wait::Backoff) => seconds(due).map(|seconds| Hold::Backoff { seconds }),
                Hindrance::Until(due, Wait::NotNow) => seconds(due).map(|seconds| Hold::NotNow { seconds }),
                Hindrance::Until(_, Wait::Limit) => None,
            };
            if hold.is_some() {
                troubles.entry(offset).or_insert_with(|| self.failures.summary(offset)).hold = hold;
            }
        }
        if !troubles.is_empty() {
            for (slot, _) in &self.supposed {
                troubles.remove(&slot.offset);
            }
        }
        troubles.into_values().collect()
    }
}

impl Delivery {
    /// The commit point, and a checkpoint for each way to tell what is done above it. The troubles of the records that
    /// block their lanes come first in each, and the number says how many those are.
    fn describe(&mut self, id: AssignmentId, limit: usize, now: Instant) -> (Position, Vec<Checkpoint>, usize) {
        let (partition, clock) = (&self.partitions[&id], self.clock.at(now));
        let blocked = self.blocked_lanes(partition);
        let leads = |trouble: &Trouble| {
            let is_unread = trouble.offset >= partition.ledger.position().offset;
            is_unread && trouble.hold.is_some()
                || blocked.binary_search_by_key(&trouble.offset, |it| it.head.offset).is_ok()
        };
        let (leading, behind): (Vec<_>, Vec<_>) = partition.troubles(clock).into_iter().partition(leads);
        let lanes_with_troubles = leading.len();
        let rest = Checkpoint {
            done: Done::default(),
            troubles: [leading, behind].concat(),
            written_at_s: clock.unix_time.as_secs(),
            paused_at_ms: partition.paused_at_ms,
            first_partitions: partition.first_partitions,
            counts: self.counts(partition, &blocked),
        };
        let partition = self.partitions.get_mut(&id).expect("it was there above");
        let position = partition.commit_point();
        let descriptions = partition.descriptions(position.offset, limit);
        (
            position,
            descriptions.into_iter().map(|done| Checkpoint { done, ..rest.clone() }).collect(),
            lanes_with_troubles,
        )
    }

    /// Where the partition would begin, if it were fetched anew with nothing repeated that is done.
    pub fn restart_point(&mut self, id: AssignmentId, now: Instant) -> Start {
        let (position, mut checkpoints, _) = self.describe(id, usize::MAX, now);
        let checkpoint = checkpoints.swap_remove(0);
        Start { checkpoint, ..Start::new(self.partitions[&id].log.clone(), position, Origin::Unstored) }
    }

    /// What a commit would store now, if the record at `also_done` were done too. The offset and its checkpoint come from
    /// one and the same state.
    pub(super) fn next_commit(&mut self, id: AssignmentId, also_done: Option<i64>, now: Instant) -> Stored {
        let (room, keeps_checkpoints) = (self.commits.checkpoint_room(), self.commits.keeps_checkpoints());
        let promise = self.partitions[&id].commit_to_keep(room.refused_len);
        let promised_len = promise.map_or(0, |promise| promise.committed.metadata.len()).max(room.max_len);
        let (position, checkpoints, lanes_with_troubles) =
            self.describe(id, checkpoint::max_entries(promised_len) + 1, now);
        let (partition, offset) = (&self.partitions[&id], position.offset);
        let bare = |position: Position, end: i64| Stored {
            version: partition.ledger.version(),
            completed: partition.ledger.completed(),
            committed: Committed { position, metadata: Vec::new() },
            done: Done::default(),
            complete_to: if end > position.offset || also_done.is_some() { position.offset } else { i64::MAX },
            paused_at_ms: None,
            troubles_left_out: lanes_with_troubles,
        };
        if !keeps_checkpoints {
            return bare(partition.first_not_done(), partition.ledger.done_below());
        }
        let bare = bare(position, checkpoints[0].done.end());

        let promise = partition.commit_to_keep(room.refused_len).filter(|it| it.done.end() > offset);
        let (nothing, max_len) = (Done::default(), if promise.is_some() { promised_len } else { room.max_len });
        let stored = promise.map_or(&nothing, |promise| &promise.done);
        let terms = Terms { max_len, stored, lanes_with_troubles, may_be_compacted: partition.may_be_compacted };
        let fit = |mut whole: Checkpoint| {
            whole.done.add(also_done.map(|offset| offset..offset + 1));
            checkpoint::fit(offset, &whole, terms)
        };
        let rank = |Fitted { checkpoint, complete_to }: &Fitted| {
            let is_safe = !(partition.may_be_compacted && checkpoint.done.lacks_hashes());
            let troubles = checkpoint.troubles.len().min(lanes_with_troubles);
            (*complete_to, is_safe, troubles, Reverse(checkpoint::encoded_len(offset, checkpoint)))
        };
        match (checkpoints.into_iter().filter_map(fit).max_by_key(rank), promise) {
            (Some(Fitted { checkpoint, complete_to }), _) => Stored {
                committed: Committed { position, metadata: partition.log.write(offset, &checkpoint).into_bytes() },
                complete_to,
                paused_at_ms: checkpoint.paused_at_ms,
                troubles_left_out: lanes_with_troubles.saturating_sub(checkpoint.troubles.len()),
                done: checkpoint.done,
                ..bare
            },
            // Only the commit that is stored keeps what clients were promised. It stands until a newer one can.
            (None, Some(promise)) => Stored {
                committed: promise.committed.clone(),
                done: promise.done.clone(),
                complete_to: promise.committed.position.offset,
                paused_at_ms: promise.paused_at_ms,
                ..bare
            },
            (None, None) => bare,
        }
    }
}
