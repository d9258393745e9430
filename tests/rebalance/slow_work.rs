//! Work that outlasts every usual timeout, while partitions move.

use super::{Protocol, assert_says, batch_of};
use crate::support::*;

under_both_protocols!(
    partition_waits_for_running_work_by_default,
    drain_ends_in_time_for_the_group_and_names_what_it_abandons,
);

/// Longer than a commit is waited for.
const LONG: Duration = Duration::from_secs(14);

fn partition_waits_for_running_work_by_default(protocol: Protocol) {
    let topic = Topic::filled(2, 1);
    let (first, second) = (protocol.sidecar(&[]), protocol.sidecar(&[]));
    let mut old = first.attach(topic.subscribe());
    let held = old.hold(2);

    let mut new = second.attach(topic.subscribe());
    let moving = old.await_revoking()[0];
    assert_says(&old.await_notice("SLOW_REBALANCE"), "still running");
    assert_eq!(new.batch_within(Duration::from_secs(3)), None);

    topic.fill(1);
    old.ack(batch_of(moving, &held));
    assert_eq!(offsets_of(moving, &[new.batch()]), [1]);
    assert_eq!(first.metric("outrigger_records_abandoned_total", &[]), Some(0.0));
}

fn drain_ends_in_time_for_the_group_and_names_what_it_abandons(protocol: Protocol) {
    let topic = Topic::filled(2, 3);
    let sidecar = || protocol.short_lived_sidecar(&topic, &["-X", "max.poll.interval.ms=8000", "--commit-interval=1h"]);
    let (first, second, subscribe) = (sidecar(), sidecar(), topic.subscribe().batches_of(3));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(6);
    old.settle(each_where(&held, ack, |offset| offset == 0));
    let Event::Subscribed(subscribed) = &old.events[0] else { unreachable!() };
    assert_eq!(subscribed.subscription.as_ref().unwrap().drain_timeout, millis(6000));

    let mut new = second.attach(subscribe);

    let moved = new.batch();
    assert_eq!(offsets([&moved]), [1, 2]);
    assert_says(&old.await_notice_about("WORK_ABANDONED", &topic.name, moved.partition()), "offsets are 1, 2");
    first.await_metric("outrigger_records_abandoned_total", &[], 2.0);
    assert_eq!(old.await_revoked(), [moved.partition()], "the member was put out of its group");
}

/// A classic group of three, in which one member drains for as long as the case likes, and `waiting` sits in the join.
struct HeldUp {
    topic: Topic,
    _others: [Sidecar; 2],
    slow: Stream,
    slow_batches: Vec<Batch>,
    _newcomer: Stream,
    sidecar: Sidecar,
    waiting: Stream,
}

impl HeldUp {
    fn start(flags: &[&str]) -> Self {
        let topic = Topic::new(6);
        let (first, sidecar) = (Protocol::Classic.sidecar(&[]), Protocol::Classic.sidecar(flags));
        let (mut slow, mut waiting) = (first.attach(topic.subscribe()), sidecar.attach(topic.subscribe()));
        slow.await_owning(3);
        waiting.await_owning(3);
        topic.fill(1);
        let slow_batches = slow.hold(3);
        waiting.consume(3);

        let third = Protocol::Classic.sidecar(&[]);
        let newcomer = third.attach(topic.subscribe());
        waiting.await_owning(2);
        assert_says(&waiting.await_notice("SLOW_REBALANCE"), "another member");
        Self { topic, _others: [first, third], slow, slow_batches, _newcomer: newcomer, sidecar, waiting }
    }

    fn end(&self) {
        self.slow_batches.iter().for_each(|batch| self.slow.ack(batch));
    }
}

#[test]
fn commit_waits_out_another_members_drain_while_records_flow() {
    let mut group = HeldUp::start(&[]);
    group.topic.fill(1);
    let batches = group.waiting.hold(2);

    let client = group.sidecar.client();
    let confirmation =
        std::thread::spawn(move || client.settle_and_commit(batches.iter().map(ack).collect::<Vec<_>>()));
    throughout(LONG, || assert!(!confirmation.is_finished()));
    group.topic.fill(1);
    group.waiting.consume(2);
    group.end();

    confirmation.join().unwrap().unwrap();
    assert!(!group.waiting.has_notice("COMMIT_FAILED"));
}

#[test]
fn shutdown_that_another_members_drain_outlasts_reports_the_repeats() {
    let mut group = HeldUp::start(&["--shutdown-timeout=1s"]);
    group.topic.fill(4);
    group.waiting.consume(8);

    group.sidecar.stop();

    assert_eq!(group.sidecar.process.stderr().matches("the 4 records that were done since").count(), 2);
}

#[test]
fn member_that_learns_of_new_partitions_during_a_join_keeps_its_own() {
    let mut group = HeldUp::start(&["-X", "topic.metadata.refresh.interval.ms=500", "--log-level=debug"]);
    group.topic.fill(1);
    group.waiting.consume(2);

    group.topic.grow_to(9);
    group.sidecar.process.await_stderr("partition count changed");
    group.end();

    group.waiting.await_owning(3);
    let log = group.sidecar.process.stderr();
    let (_, since_join) = log.split_once("the group waits for another member").unwrap();
    assert!(!since_join.contains("lost without a commit") && !since_join.contains("in join-state wait-join: manual"));
}

#[test]
fn member_that_learns_of_new_partitions_during_its_own_drain_takes_part_in_later_rebalances() {
    let mut topic = Topic::filled(2, 1);
    let first = Protocol::Classic.sidecar(&["-X", "topic.metadata.refresh.interval.ms=500"]);
    let (second, third) = (Protocol::Classic.sidecar(&[]), Protocol::Classic.sidecar(&[]));
    let mut old = first.attach(topic.subscribe());
    let held = old.hold(2);
    let mut new = second.attach(topic.subscribe());
    let moving = old.await_revoking()[0];

    topic.grow_to(6);
    old.await_withdrawn(batch_of(moving, &held));
    old.ack(batch_of(1 - moving, &held));

    eventually_eq("the commit of the partition that stayed", 1, || topic.committed()[1 - moving as usize]);
    let mut last = third.attach(topic.subscribe());
    last.await_owning(2);
    new.await_owning(2);
    old.await_owning(2);
}

/// On waking, librdkafka's revoke for the lost session is overtaken by the news of the partitions.
#[test]
fn member_that_was_frozen_while_partitions_were_added_comes_back() {
    let mut topic = Topic::new(2);
    let mut frozen = Protocol::Classic.short_lived_sidecar(&topic, &["-X", "topic.metadata.refresh.interval.ms=500"]);
    let other = Protocol::Classic.sidecar(&["-X", "topic.metadata.refresh.interval.ms=500"]);
    let (mut returning, mut staying) = (frozen.attach(topic.subscribe()), other.attach(topic.subscribe()));
    staying.await_owning(1);
    returning.await_owning(1);

    frozen.freeze();
    topic.grow_to(4);
    staying.await_owning(4);
    frozen.thaw();

    returning.await_owning(2);
}
