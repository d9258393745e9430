//! Blocked keys: what leaves memory, and what lasts from one owner to the next.

use super::rig::*;
use crate::{checkpoint::*, delivery::*, model::*};

impl Rig {
    /// The next owner, after `seconds`. It has fetched the first `keys` of the log.
    fn successor(&mut self, policy: Policy, seconds: f64, keys: &str) -> Rig {
        let (start, mut next) = (self.hand_over(), Rig::new(policy, 1));
        let unix_time = self.core.clock(self.now).unix_time.as_secs_f64() + seconds;
        next.core.set_clock(WallClock { at: next.now, unix_time: secs(unix_time) });
        next.core.remove(next.partitions[0], "", next.now);
        let from = start.position.offset;
        next.partitions = vec![next.assign(start)];
        next.client();
        let records = (0..).zip(keys.as_bytes().chunks(1).map(Some)).skip(from as usize);
        next.core.fetched(next.partitions[0], [chunk(records, b"value")], Position::at(keys.len() as i64));
        next
    }

    fn report(&self) -> PartitionReport {
        self.core.report(self.partitions[0], self.now)
    }

    /// Acks all that comes, but rejects the records that are `bad`.
    fn work(&mut self, bad: impl Fn(i64) -> bool) {
        while let batches @ [_, ..] = &self.take()[..] {
            for (batch, &offset) in batches.iter().flat_map(|batch| batch.offsets.iter().map(move |it| (batch, it))) {
                self.settle(batch, &[offset], if bad(offset) { reject() } else { Outcome::Ack });
            }
        }
    }

    fn shelve(&mut self) {
        self.core.make_room(self.partitions[0], Some(Shortage::NewRecords), self.now);
    }
}

fn started(policy: Policy, keys: &str) -> Rig {
    let mut rig = Rig::new(policy, 1);
    rig.client();
    rig.fetch(keys);
    rig
}

#[test]
fn a_parked_key_keeps_one_record_in_memory_and_one_lane_in_the_checkpoint() {
    let mut rig = started(policy(KEYED), &"ab".repeat(200));
    rig.work(|offset| offset == 0);
    rig.shelve();
    rig.fetch(&"ab".repeat(200));
    rig.work(|_| false);
    rig.shelve();

    let report = rig.report();
    assert_eq!((report.shelved, report.blocked_lanes, report.oldest_blocked[0].waiting_behind), (399, 1, 399));
    assert!(rig.core.bytes(rig.partitions[0]) < 2000);
    let Start { position, checkpoint, metadata, .. } = rig.hand_over();
    let lane = Lane { offset: 0, anchor: Anchor::First, hash: Some(key_hash(b"a")), records: Some(400) };
    assert_eq!((position.offset, checkpoint.done.horizon, checkpoint.done.lanes), (0, 800, vec![lane]));
    assert_eq!(checkpoint.counts, Counts { done: 400, blocked: 400, blocks_all: false });
    assert!(metadata.len() < 60);
}

#[test]
fn a_slow_key_is_shelved_only_once_memory_has_been_short_for_a_while() {
    let mut rig = started(policy(KEYED), &"a".repeat(101));
    rig.take_one();
    rig.shelve();
    assert_eq!(rig.report().shelved, 0);
    rig.wait(1.0);
    rig.shelve();
    assert_eq!(rig.report().shelved, 50);
}

#[test]
fn the_next_owner_leaps_over_a_blocked_keys_backlog_and_knows_its_length() {
    let mut rig = started(policy(KEYED), &"ab".repeat(200));
    rig.work(|offset| offset == 0);
    let mut next = rig.successor(policy(KEYED), 0.0, "abab");
    assert!(next.take().is_empty());

    assert_eq!(next.core.leap(next.partitions[0]), Some(Position { offset: 400, leader_epoch: 0 }));

    let report = next.report();
    assert_eq!((report.parked, report.waiting, report.oldest_blocked[0].waiting_behind), (1, 199, 199));
    assert_eq!(next.core.catch_up_demand(next.partitions[0]), None);
}

#[test]
fn a_record_keeps_its_attempts_and_its_time_whatever_the_ordering_and_the_clock() {
    for ordering in [KEYED, Ordering::Partition, Ordering::None] {
        // The second clock is a day behind.
        for (later, left) in [(600.0, 3000.0), (-86_400.0, 3600.0)] {
            let mut policy = policy(ordering);
            policy.retry.schedule = Schedule::Listed([0.0, 1.0, 3600.0].map(secs).into());
            let mut rig = started(policy.clone(), "a");
            for _ in 0..3 {
                rig.wait(1.0);
                let batch = rig.take_one();
                rig.settle(&batch, &[], retry());
            }

            let mut next = rig.successor(policy, later, "a");

            next.wait(left - 1.0);
            assert!(next.take().is_empty());
            next.wait(2.0);
            assert_eq!(next.take_one().tries, [Tries { redeliveries: 3, failed: 3 }]);
        }
    }
}

#[test]
fn poison_reaches_its_limit_though_each_attempt_has_another_owner() {
    let mut policy = policy(KEYED);
    (policy.retry.max_attempts, policy.retry.dead_letter_topic) = (3, Some("dead".into()));
    let mut rig = started(policy.clone(), "a");
    for attempt in 1..=3 {
        let batch = rig.take_one();
        rig.settle(&batch, &[], retry());
        if attempt < 3 {
            rig = rig.successor(policy.clone(), 60.0, "a");
        }
    }
    rig.wait(1.0);
    assert_eq!(rig.core.poll_dead_letter().unwrap().attempts, 3);
}

#[test]
fn a_record_that_kills_its_client_is_a_suspect_for_the_next_owner_too() {
    let mut rig = started(policy(KEYED), "ab");
    for _ in 0..2 {
        let client = rig.take_one().client;
        rig.core.detach(client, Departure::Broken, rig.now);
        rig.wait(2.0);
        rig = rig.successor(policy(KEYED), 0.0, "ab");
    }
    assert_eq!(rig.take_one().offsets, [0]);
}

#[test]
fn a_failure_is_committed_at_once_and_a_flood_of_them_once_a_second() {
    let mut rig = started(policy(KEYED), "abc");
    let batch = rig.take_one();
    let mut commits_after = |offset| {
        rig.wait(0.1);
        rig.settle(&batch, &[offset], retry());
        let commit = rig.core.poll_commit(rig.now);
        rig.core.commit_finished(Ok(()), rig.now);
        commit.is_some()
    };
    assert_eq!([0, 1, 2].map(&mut commits_after), [true, false, false]);
}

#[test]
fn a_pause_goes_with_the_partition_unless_a_later_resume_was_heard() {
    let mut rig = started(policy(KEYED), "a");
    rig.core.set_paused(Scope::default(), true, rig.now);
    let start = rig.hand_over();
    for (resumed_after, is_paused) in [(None, true), (Some(-5.0), true), (Some(5.0), false)] {
        let mut next = Rig::new(policy(KEYED), 0);
        if let Some(seconds) = resumed_after {
            let unix_time = secs(rig.core.clock(rig.now).unix_time.as_secs_f64() + seconds);
            next.core.set_clock(WallClock { at: next.now, unix_time });
            next.core.set_paused(Scope::default(), false, next.now);
        }
        let id = next.assign(start.clone());
        assert_eq!(next.core.is_paused(id), is_paused, "{resumed_after:?}");
    }
}

#[test]
fn what_cannot_be_stored_is_said() {
    let mut rig = Rig::with_store(policy(KEYED), 1, false);
    rig.core.set_paused(Scope::default(), true, rig.now);
    assert_eq!(rig.notices().iter().map(|notice| notice.code).collect::<Vec<_>>(), [Code::NoCheckpoint]);

    let mut rig = Rig::new(policy(KEYED), 1);
    rig.client();
    rig.fetch_into(0, std::iter::repeat_n(None, 8000), b"");
    rig.work(|offset| offset % 2 == 0);
    rig.hand_over();
    let full = rig.core.conditions().into_iter().find(|notice| notice.code == Code::CheckpointFull).unwrap();
    assert!(full.message.contains("the acks from offset") && full.message.contains("parking of"), "{full:?}");
}

#[test]
fn a_lane_whose_first_record_is_gone_and_has_no_hash_brings_back_all_after_it() {
    let lanes = vec![Lane { offset: 1, anchor: Anchor::First, hash: None, records: None }];
    let checkpoint = Checkpoint { done: Done { horizon: 4, lanes, ..done(Vec::new()) }, ..Checkpoint::default() };
    let mut rig = Rig::new(policy(KEYED), 0);
    let id = rig.assign(Start { checkpoint, ..Start::new(log(0), Position::at(0), Origin::Checkpoint) });
    rig.client();
    rig.core.fetched(id, [chunk([0, 2, 3].map(|offset| (offset, None)), b"")], Position::at(4));

    assert_eq!(rig.take_one().offsets, [2, 3]);
    assert_eq!(rig.notices()[0].code, Code::CheckpointFull);
}

#[test]
fn a_full_budget_is_put_down_to_blocked_records_only_if_it_is_they_that_fill_it() {
    for (parked, codes) in [(1, vec![]), (3, vec![Code::BudgetFull])] {
        let mut rig = started(policy(KEYED), "abcd");
        let batch = rig.take_one();
        rig.settle(&batch, &batch.offsets[..parked], retry());
        rig.core.set_starved(rig.partitions[0], true, rig.now);
        assert_eq!(rig.notices().iter().map(|notice| notice.code).collect::<Vec<_>>(), codes);
    }
}

#[test]
fn records_that_failed_together_with_the_first_of_their_key_are_shelved_too() {
    for outcome in [retry(), reject()] {
        let mut rig = started(policy(Ordering::Key { max_per_key: 50 }), &"a".repeat(60));
        let batch = rig.take_one();
        rig.settle(&batch, &[], outcome);
        rig.shelve();
        assert_eq!((rig.report().shelved, rig.report().oldest_blocked[0].attempts), (59, 1));
    }
}

#[test]
fn an_operator_frees_all_that_is_parked_in_a_lane_and_a_large_failed_batch_overflows_nothing() {
    let mut rig = Rig::new(policy(Ordering::Partition), 1);
    rig.attach(Window { max_batch_records: Some(3000), ..Window::default() });
    rig.fetch(&"ab".repeat(1500));
    let batch = rig.take_one();
    rig.settle(&batch, &[], reject());
    rig.hand_over();

    let found = [None, Some(&b"b"[..])].map(|key| rig.core.blocking_records(rig.partitions[0], key, rig.now).len());

    assert_eq!(found, [3000, 1500]);
    assert!(rig.core.conditions().iter().all(|notice| notice.code != Code::CheckpointFull));
}

#[test]
fn a_paused_partition_knows_all_of_its_blocked_keys() {
    let mut rig = started(policy(KEYED), "abcabc");
    rig.work(|offset| offset < 2);
    rig.core.set_paused(Scope::default(), true, rig.now);

    let report = rig.successor(policy(KEYED), 0.0, "abcabc").report();

    assert_eq!((report.parked, report.counts.blocked), (2, 4));
}

#[test]
fn a_pause_that_was_ended_elsewhere_does_not_come_back_with_its_partition() {
    let mut rig = started(policy(KEYED), "a");
    rig.core.set_paused(Scope::default(), true, rig.now);
    let mut start = rig.hand_over();
    rig.core.remove(rig.partitions[0], "", rig.now);

    start.checkpoint.paused_at_ms = None;
    let id = rig.assign(start);

    assert!(!rig.core.is_paused(id));
}

#[test]
fn a_run_that_ends_on_a_marker_has_the_markers_epoch() {
    let mut rig = started(policy(KEYED), "ab");
    rig.work(|offset| offset == 0);
    rig.core.fetched(rig.partitions[0], None, Position { offset: 5, leader_epoch: 3 });
    let done = rig.hand_over().checkpoint.done;
    assert_eq!((done.end(), done.leader_epoch), (5, 3));
}

#[test]
fn without_checkpoints_the_commit_passes_a_shelved_keys_last_done_record() {
    let mut rig = Rig::with_store(policy(KEYED), 1, false);
    rig.client();
    rig.fetch("abaaaa");
    rig.work(|offset| offset == 0);
    rig.shelve();
    rig.core.skip(rig.partitions[0], 0, rig.now);
    rig.wait(1.0);
    assert_eq!(rig.core.poll_commit(rig.now).unwrap()[0].1.position.offset, 2);
}

#[test]
fn a_thousand_lanes_that_lose_their_anchors_repeat_few_records_and_lose_none() {
    let keys: Vec<_> = (0..60_000u32).map(|n| (n % 20_000).to_be_bytes()).collect();
    let is_bad = |offset: i64| offset % 20 == 0;
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.client();
    keys.chunks(500).for_each(|keys| rig.fetch_into(0, keys.iter().map(|key| Some(&key[..])), b""));
    rig.work(is_bad);

    let mut next = Rig::new(policy(KEYED), 0);
    let id = next.assign(rig.hand_over());
    next.attach(Window { max_records: Some(20_000), ..Window::default() });
    let compacted = chunk((40_000..).zip(keys[40_000..].iter().map(|key| Some(&key[..]))), b"");
    next.core.fetched(id, [compacted], Position::at(60_000));

    let (bad, repeated): (Vec<_>, Vec<_>) = offsets(&next.take()).into_iter().partition(|&offset| is_bad(offset));
    assert!(bad.len() == 1000 && repeated.len() < 19_000 / 20, "{} and {}", bad.len(), repeated.len());
}

#[test]
fn a_shelf_is_read_again_once_its_lane_is_spent_though_that_was_backing_off() {
    let mut policy = policy(Ordering::Key { max_per_key: 4 });
    policy.retry.dead_letter_topic = Some("dead".into());
    let mut rig = started(policy, "aaaaaa");
    let batch = rig.take_one();
    rig.settle(&batch, &[1], retry());
    rig.settle(&batch, &[0], reject());
    rig.shelve();
    rig.core.poll_dead_letter().unwrap();

    rig.core.dead_letter_written(rig.partitions[0], 0, Ok(()), rig.now);

    assert_eq!(rig.core.place_second_reader(rig.partitions[0], 0), Some(1));
}

#[test]
fn many_parked_keys_do_not_keep_the_one_record_behind_them_in_memory() {
    let mut rig = started(policy(KEYED), "abcda");
    rig.work(|_| true);
    rig.shelve();
    assert_eq!(rig.report().shelved, 1);
}

#[test]
fn a_gap_at_the_end_of_the_log_counts_as_done_beside_a_parked_key() {
    let mut rig = started(policy(KEYED), "ab");
    rig.work(|offset| offset == 0);
    rig.core.fetched(rig.partitions[0], None, Position::at(3));
    assert_eq!(rig.report().counts, Counts { done: 2, blocked: 1, blocks_all: false });
}
