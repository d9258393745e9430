//! Two sidecars in one group.

use std::collections::BTreeSet;

use crate::support::*;

/// A member learns of a rebalance from its next heartbeat.
const CLASSIC: &[&str] = &["--group-protocol", "classic", "-X", "heartbeat.interval.ms=200"];
const KIP_848: &[&str] = &["--group-protocol", "consumer"];

fn joining_and_leaving_under_load_loses_nothing(flags: &[&str]) {
    let topic = Topic::filled(4, 50);
    let writer = topic.writer(&[]);
    let mut acked = BTreeSet::new();
    let mut work = |stream: &mut Stream| {
        let batch = stream.batch_within(Duration::from_millis(20))?;
        for offset in offsets([&batch]) {
            assert!(offset == 0 || acked.contains(&(batch.partition(), offset - 1)), "a gap before {offset}");
            acked.insert((batch.partition(), offset));
        }
        stream.ack(&batch);
        Some(())
    };
    let write_more = || writer.write((0..40).map(|index| Entry::of("more").partition(index % 4)));

    let mut first = Sidecar::with(flags);
    let mut old = first.attach(topic.subscribe().batches_of(5));
    eventually("the first member to get records", || work(&mut old));
    let second = Sidecar::with(flags);
    let mut new = second.attach(topic.subscribe().batches_of(5));
    eventually("the second member to get records", || {
        write_more();
        while work(&mut old).is_some() {}
        work(&mut new)
    });
    assert_eq!(old.await_revoked(), new.await_assigned());

    write_more();
    old.finish().unwrap();
    first.stop();
    let ends = broker().end_offsets(&topic.name, 4);
    eventually_eq("the committed offsets", ends.clone(), || {
        while work(&mut new).is_some() {}
        topic.committed()
    });
    assert_eq!(acked.len() as i64, ends.iter().sum::<i64>());
}

#[test]
fn classic_rebalances_lose_nothing() {
    joining_and_leaving_under_load_loses_nothing(CLASSIC);
}

#[test]
fn kip_848_rebalances_lose_nothing() {
    joining_and_leaving_under_load_loses_nothing(KIP_848);
}

#[test]
fn revoke_commits_no_record_that_was_fetched_but_not_acked() {
    let topic = Topic::filled(2, 100);
    let subscribe = topic.subscribe().batches_of(10).with(|s| s.drain_timeout = millis(300));
    let (first, second) = (Sidecar::with(CLASSIC), Sidecar::with(CLASSIC));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(20);
    first.client().settle_and_commit([ack(&held[0]).only(0..3), ack(&held[1]).only(0..3)]).unwrap();

    let mut new = second.attach(subscribe);
    let moved = new.batch();
    assert_eq!(offsets([&moved]), range(3..13));

    let abandoned = held.iter().find(|batch| batch.partition == moved.partition).unwrap();
    old.await_withdrawn(abandoned);
    old.ack(abandoned);
    old.await_stale(&abandoned.id);
    throughout(QUIET, || assert_eq!(topic.committed(), [3, 3]));
}

#[test]
fn join_that_a_frozen_member_holds_up_is_announced() {
    let topic = Topic::new(2);
    let flags = ["-X", "session.timeout.ms=200000", "-X", "heartbeat.interval.ms=200"];
    let (mut first, second) = (Sidecar::with(&flags), Sidecar::with(&flags));
    let mut frozen = first.attach(topic.subscribe());
    frozen.await_assigned();
    first.process.signal(rustix::process::Signal::STOP);

    let mut joining = second.attach(topic.subscribe());

    let notice = joining.await_notice("JOINING");
    assert!(notice.message.contains(&topic.group), "{notice:?}");
    second.attach(topic.subscribe()).await_notice("JOINING");
    first.process.signal(rustix::process::Signal::CONT);
    assert_eq!(joining.await_assigned().len(), 1);
}

#[test]
fn member_with_no_partitions_says_so() {
    let topic = Topic::new(1);
    let (first, second) = (Sidecar::with(CLASSIC), Sidecar::with(CLASSIC));
    let mut owner = first.attach(topic.subscribe());
    assert_eq!(owner.await_assigned(), [0]);

    let notice = second.attach(topic.subscribe()).await_notice("NO_PARTITIONS");

    assert_ne!(notice.message, "");
}
