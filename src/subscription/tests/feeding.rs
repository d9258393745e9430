//! The feed, before a fetcher that never runs dry.

use std::time::Instant;

use futures_util::FutureExt;

use super::*;
use crate::{
    budget::Account,
    checkpoint::{Checkpoint, Suspicion, Trouble},
    delivery::{
        CommitSettings, Delivery, Origin, Start,
        tests::rig::{self, KEYED},
    },
    fetch::Read,
    model::{AssignmentId, ChunkBuilder, Header, Position, TopicId, TopicPartition},
    subscription::{
        feed::{Feed, Fetch},
        notices::Notices,
    },
};

/// Each read has one record, which fails the filter. It holds each partition's position.
#[derive(Default)]
struct Endless(BTreeMap<AssignmentId, i64>);

impl Fetch for Endless {
    fn add(&mut self, id: AssignmentId, _: TopicPartition, _: TopicId, position: Position, _: Instant) {
        self.0.insert(id, position.offset);
    }

    fn read(&mut self, id: AssignmentId, _: usize, _: Instant) -> Option<Read> {
        let offset = self.0.get_mut(&id)?;
        assert!(*offset < 1000, "one partition keeps the task from its other work");
        let mut chunk = ChunkBuilder::new(0, 0, 0);
        chunk.push((*offset, 0), None, None, [Header { name: UNWANTED.as_bytes(), value: None }]);
        *offset += 1;
        Some(Read { chunk: chunk.finish(), ..Read::at(Position::at(*offset)) })
    }

    /// A queue that never becomes empty is never announced.
    fn take_arrivals(&mut self, _: Instant) -> Vec<AssignmentId> {
        Vec::new()
    }

    fn remove(&mut self, _: AssignmentId) {}
    fn set_aside(&mut self, _: AssignmentId, _: Instant) {}
    fn sync(&mut self, _: Instant) {}

    fn has_records(&self, _: AssignmentId) -> bool {
        false
    }

    fn bytes_per_offset(&self, _: AssignmentId) -> usize {
        100
    }

    fn throttling(&self, _: Instant) -> Option<i32> {
        None
    }
}

/// Starts this many partitions at offset 0, under the default budget.
fn started(partitions: u64, checkpoint: &Checkpoint, wake: &Arc<Notify>) -> (Feed, Delivery, Vec<AssignmentId>) {
    let (shared, now) = (Shared::new(settings(64 << 20, secs(1.0)), Counters::new()), Instant::now());
    let spec = spec(rig::policy(KEYED));
    let commits =
        CommitSettings { interval: secs(1.0), refresh: secs(10.0), keeps_checkpoints: true, max_output_bytes: 1 << 20 };
    let mut delivery = Delivery::new(spec.policy.clone(), commits, History::default(), 1, rig::clock(now));
    let account = Account::new(shared.budget.clone());
    let fetchers = [(); 2].map(|()| Box::new(Endless::default()) as _);
    let mut feed = Feed::new(fetchers, shared.decoder.clone(), &spec, account, wake.clone());
    let ids = Vec::from_iter((1..=partitions).map(AssignmentId));
    for &id in &ids {
        let (log, position) = (rig::log(id.0 as i32), Position::at(0));
        feed.start(id, &log, position, now);
        let start = Start { checkpoint: checkpoint.clone(), ..Start::new(log, position, Origin::Checkpoint) };
        delivery.assign(id, start, now);
    }
    (feed, delivery, ids)
}

#[track_caller]
fn assert_each_reads(feed: &mut Feed, delivery: &mut Delivery, ids: &[AssignmentId]) {
    let before = Vec::from_iter(ids.iter().map(|&id| delivery.reached(id)));
    feed.run(delivery, &mut Notices::default(), Instant::now());
    assert!(ids.iter().zip(before).all(|(&id, before)| delivery.reached(id) > before));
}

#[test]
fn partitions_that_are_all_passed_over_take_turns_and_ask_for_the_next() {
    let wake = Arc::new(Notify::new());
    let (mut feed, mut delivery, ids) = started(2, &Checkpoint::default(), &wake);

    for _ in 0..3 {
        assert_each_reads(&mut feed, &mut delivery, &ids);
        assert!(wake.notified().now_or_never().is_some(), "nothing would make the task read on");
    }
}

/// So it is when one sidecar takes over a large group after an outage.
#[test]
fn partitions_read_though_the_attempts_in_their_checkpoints_would_fill_the_budget() {
    let failed = |offset| Trouble { offset, attempts: 1, suspicion: Suspicion::None, hold: None };
    let checkpoint = Checkpoint { troubles: (0..500).map(failed).collect(), ..Checkpoint::default() };

    let (mut feed, mut delivery, ids) = started(500, &checkpoint, &Arc::default());

    assert_each_reads(&mut feed, &mut delivery, &ids);
}
