//! The feed, before a fetcher that never runs dry.

use std::time::Instant;

use futures_util::FutureExt;

use super::*;
use crate::{
    budget::Account,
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

#[test]
fn partitions_that_are_all_passed_over_take_turns_and_ask_for_the_next() {
    let (shared, now) = (Shared::new(settings(64 << 20, secs(1.0)), Counters::new()), Instant::now());
    let (spec, wake) = (spec(rig::policy(KEYED)), Arc::new(Notify::new()));
    let commits =
        CommitSettings { interval: secs(1.0), refresh: secs(10.0), keeps_checkpoints: true, max_output_bytes: 1 << 20 };
    let mut delivery = Delivery::new(spec.policy.clone(), commits, History::default(), 1, rig::clock(now));
    let account = Account::new(shared.budget.clone());
    let mut feed = Feed::new(
        [(); 2].map(|()| Box::new(Endless::default()) as _),
        shared.decoder.clone(),
        &spec,
        account,
        wake.clone(),
    );
    let ids = [AssignmentId(1), AssignmentId(2)];
    for id in ids {
        let (log, position) = (rig::log(id.0 as i32), Position::at(0));
        feed.start(id, &log, position, now);
        delivery.assign(id, Start::new(log, position, Origin::Checkpoint), now);
    }

    for _ in 0..3 {
        let before = ids.map(|id| delivery.reached(id));
        feed.run(&mut delivery, &mut Notices::default(), now);

        assert!(ids.into_iter().zip(before).all(|(id, before)| delivery.reached(id) > before));
        assert!(wake.notified().now_or_never().is_some(), "nothing would make the task read on");
    }
}
