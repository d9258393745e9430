//! A partition goes from owner to owner by its checkpoint alone. Each has its own ordering and shelves at random, and the
//! log is compacted in between.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::rig::*;
use crate::{checkpoint::*, delivery::*, model::*};

struct Log {
    /// By offset, each record's key.
    records: BTreeMap<i64, Option<[u8; 1]>>,
    end: i64,
    done: BTreeSet<i64>,
}

impl Log {
    fn read(&self, from: i64, rng: &mut Rng) -> (Option<Chunk>, Position) {
        let (to, mut chunk) = (self.end.min(from + rng.i64(1..12)), ChunkBuilder::new(0, 0, 0));
        for (&offset, key) in self.records.range(from..to) {
            chunk.push((offset, 0), key.as_ref().map(|key| &key[..]), Some(b"value"), []);
        }
        (chunk.finish(), Position { offset: to, leader_epoch: 0 })
    }

    fn compact(&mut self, rng: &mut Rng) {
        let last: BTreeMap<_, _> = self.records.iter().map(|(&offset, &key)| (key, offset)).collect();
        let below = rng.i64(0..self.end);
        self.records.retain(|&offset, key| offset >= below || key.is_none() || last[key] == offset || rng.bool());
    }
}

struct Owner {
    rig: Rig,
    ordering: Ordering,
    held: Vec<Got>,
    /// It is selected, and still being decoded.
    selected: Option<(Option<Chunk>, i64)>,
    /// Records of this key are not settled, or fail.
    stuck: Option<u8>,
}

impl Owner {
    fn new(start: Start, is_last: bool, rng: &mut Rng) -> Self {
        let orderings = [KEYED, KEYED, Ordering::Key { max_per_key: 3 }, Ordering::Partition, Ordering::None];
        let ordering = rng.choice(orderings).unwrap();
        let mut rig = Rig::new(policy(ordering), 0);
        rig.partitions = vec![rig.assign(start)];
        rig.core.switch_breaker_off(Some(rig.now + secs(1e6)));
        rig.attach(Window { max_records: Some(8), max_batch_records: Some(8), ..Window::default() });
        Self { rig, ordering, held: Vec::new(), selected: None, stuck: (!is_last).then(|| rng.u8(..3)) }
    }

    fn step(&mut self, log: &mut Log, rng: &mut Rng) {
        let (core, id, now) = (&mut self.rig.core, self.rig.partitions[0], self.rig.now);
        match rng.u8(..8) {
            0 if core.could_leap(id) > 0 && rng.bool() => drop(core.leap(id)),
            0 => {
                let (chunk, position) = log.read(core.report(id, now).fetched_to, rng);
                core.fetched(id, chunk, position);
            }
            1 | 2 => match self.selected.take() {
                Some((chunk, end)) => core.caught_up(id, chunk, end),
                None => {
                    if let Some(from) = core.place_second_reader(id, rng.i64(0..5)) {
                        let (chunk, Position { offset: end, .. }) = log.read(from, rng);
                        self.selected = Some((core.select(id, chunk, end), end));
                    }
                }
            },
            3 => {
                core.make_room(id, rng.choice([Shortage::NewRecords, Shortage::CatchingUp]), now);
                self.rig.wait(0.4);
            }
            4 => self.take(log),
            5 if rng.u8(..8) == 0 => {
                let offset = core.reached(id) + rng.i64(0..30);
                if core.record(id, offset, now).is_ok_and(|it| !matches!(it.state, RecordState::Held { .. })) {
                    core.skip(id, offset, now);
                    log.done.insert(offset);
                }
            }
            _ => self.settle(log, rng),
        }
    }

    fn take(&mut self, log: &Log) {
        for got in self.rig.take() {
            for &offset in &got.offsets {
                assert!(!log.done.contains(&offset), "{offset} has come again");
                let key = log.records[&offset];
                let is_passed = |&(earlier, other): &(&i64, &Option<[u8; 1]>)| {
                    *other == key && key.is_some() && !log.done.contains(earlier) && !got.offsets.contains(earlier)
                };
                let passed = log.records.range(..offset).find(is_passed).filter(|_| self.ordering != Ordering::None);
                assert_eq!(passed, None, "{offset} has passed an earlier record of its key");
            }
            self.held.push(got);
        }
    }

    fn settle(&mut self, log: &mut Log, rng: &mut Rng) {
        let Some(index) = rng.choice(0..self.held.len()) else { return };
        let got = &mut self.held[index];
        let offset = got.offsets.swap_remove(rng.usize(..got.offsets.len()));
        let fails = self.stuck.is_some() && log.records[&offset] == self.stuck.map(|key| [key]);
        if self.rig.settle(got, &[offset], if fails { retry() } else { Outcome::Ack }).is_empty() && !fails {
            log.done.insert(offset);
        }
        self.held.retain(|got| !got.offsets.is_empty());
    }
}

#[test]
fn no_record_is_lost_repeated_or_reordered_from_owner_to_owner() {
    let (mut with_lanes, mut anchors) = (0, BTreeSet::new());
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let key = |rng: &mut Rng| (rng.u8(..10) > 0).then(|| [rng.u8(..6).min(rng.u8(..6))]);
        let mut records: BTreeMap<_, _> = (0..250).map(|offset| (offset, key(rng))).collect();
        records.retain(|_, _| rng.u8(..8) > 0);
        let mut log = Log { records, end: 250, done: BTreeSet::new() };
        let mut start = Start::new(super::rig::log(0), Position::at(0), Origin::Checkpoint);
        for _ in 0..6 {
            let mut owner = Owner::new(start.clone(), false, rng);
            (0..rng.usize(..300)).for_each(|_| owner.step(&mut log, rng));
            let next = owner.rig.hand_over();
            assert!(next.position.offset >= start.position.offset, "seed {seed}: the commit went back");
            start = next;
            with_lanes += usize::from(!start.checkpoint.done.lanes.is_empty());
            anchors.extend(start.checkpoint.done.lanes.iter().map(|lane| lane.anchor));
            if rng.u8(..3) == 0 {
                log.compact(rng);
            }
        }
        let mut owner = Owner::new(start, true, rng);
        let id = owner.rig.partitions[0];
        for steps in 0.. {
            if owner.rig.core.reached(id) == log.end {
                break;
            }
            assert!(steps < 100_000, "seed {seed}: it stands at {:?}", owner.rig.core.report(id, owner.rig.now));
            owner.step(&mut log, rng);
        }
        assert_eq!(log.records.keys().find(|offset| !log.done.contains(offset)), None, "seed {seed}: one is lost");
        owner.rig.core.assert_empty();
    }
    assert!(
        with_lanes > 1000 && anchors == [Anchor::Gone, Anchor::First, Anchor::Previous].into(),
        "{with_lanes} {anchors:?}"
    );
}
