//! A partition that moves waits for the batches that are out, and its next owner goes on where the acks stopped.

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::{Protocol, batch_of};
use crate::support::{mock::Mock, *};

under_both_protocols!(
    partition_that_stays_flows_while_the_other_drains,
    acks_out_of_order_repeat_nothing,
    ack_just_before_a_revoke_is_committed_before_the_release,
    drain_timeout_withdraws_the_batch_and_commits_only_what_was_acked,
    record_that_waits_for_its_retry_goes_on_waiting_with_the_next_owner,
);

/// Leaves it to the revoke to commit.
const RARE_COMMITS: &[&str] = &["--commit-interval", "1h"];
const REBALANCE_IN_PROGRESS: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;

fn partition_that_stays_flows_while_the_other_drains(protocol: Protocol) {
    let topic = Topic::filled(2, 10);
    let subscribe = topic.subscribe().batches_of(10).endless_drain();
    let (first, second) = (protocol.sidecar(RARE_COMMITS), protocol.sidecar(&[]));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(20);

    let mut new = second.attach(subscribe);
    let [moving] = old.await_revoking()[..] else { panic!("both partitions are moving") };
    let staying = 1 - moving;
    old.ack(batch_of(staying, &held));
    old.settle([ack(batch_of(moving, &held)).only(0..9)]);
    topic.fill(30);

    assert_eq!(offsets_of(staying, &old.consume(30)), range(10..40));
    new.assert_no_batch();
    assert_eq!(old.draining(), [moving]);

    old.ack(batch_of(moving, &held));
    assert_eq!(old.await_revoked(), [moving]);
    assert_eq!(topic.committed()[moving as usize], 10);
    assert_eq!(offsets_of(moving, &new.consume(30)), range(10..40));
    assert!(old.batches.is_empty(), "a batch came for the partition that was moving");
}

fn acks_out_of_order_repeat_nothing(protocol: Protocol) {
    let topic = Topic::filled(2, 20);
    let subscribe = topic.subscribe().unordered().endless_drain();
    let (first, second) = (protocol.sidecar(RARE_COMMITS), protocol.sidecar(&[]));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(40);
    old.settle(each_where(&held, ack, |offset| offset % 2 == 1));

    let mut new = second.attach(subscribe);
    let moving = old.await_revoking()[0];
    let draining = || held.iter().filter(|batch| batch.partition() == moving);
    old.settle(each_where(draining(), ack, |offset| offset % 4 == 2));
    old.settle(each_where(draining(), release, |offset| offset % 4 == 0));

    assert_eq!(sorted_offsets(&new.consume(5)), [0, 4, 8, 12, 16]);
    eventually_eq("the commit", 20, || topic.committed()[moving as usize]);
    new.assert_no_batch();
}

fn ack_just_before_a_revoke_is_committed_before_the_release(protocol: Protocol) {
    let topic = Topic::filled(2, 10);
    let subscribe = topic.subscribe().batches_of(10).endless_drain();
    let (first, second) = (protocol.sidecar(RARE_COMMITS), protocol.sidecar(&[]));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(20);

    let mut new = second.attach(subscribe);
    old.settle([ack(&held[0]), ack(&held[1])]);

    let moved = old.await_revoked()[0];
    assert_eq!(topic.committed()[moved as usize], 10);
    topic.fill(5);
    assert_eq!(offsets_of(moved, &new.consume(5)), range(10..15));
}

fn drain_timeout_withdraws_the_batch_and_commits_only_what_was_acked(protocol: Protocol) {
    let topic = Topic::filled(2, 100);
    let subscribe = topic.subscribe().batches_of(10).drain_ms(300);
    let (first, second) = (protocol.sidecar(RARE_COMMITS), protocol.sidecar(&[]));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(20);
    first.client().settle_and_commit([ack(&held[0]).only(0..3), ack(&held[1]).only(0..3)]).unwrap();

    let mut new = second.attach(subscribe);
    let moved = new.batch();
    assert_eq!(offsets([&moved]), range(3..13));

    let abandoned = batch_of(moved.partition(), &held);
    let withdrawn = old.await_withdrawn(abandoned);
    assert!(withdrawn.batches.len() == 1 && withdrawn.reason.contains("drain timeout"), "{withdrawn:?}");
    old.ack(abandoned);
    old.await_stale(&abandoned.id);
    old.finish().unwrap();
    throughout(QUIET, || assert_eq!(topic.committed(), [3, 3]));
}

fn record_that_waits_for_its_retry_goes_on_waiting_with_the_next_owner(protocol: Protocol) {
    let topic = Topic::new(2);
    topic.write(
        (0..2).flat_map(|partition| ["a", "b", "c", "b"].map(|key| Entry::of("").key(key).partition(partition))),
    );
    let subscribe = topic.subscribe().by_key().endless_backoff().endless_drain();
    let (first, second) = (protocol.sidecar(RARE_COMMITS), protocol.sidecar(&[]));
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(6);
    old.settle(each_where(&held, retry, |offset| offset == 1));
    old.settle(each_where(&held, ack, |offset| offset != 1));

    let mut new = second.attach(subscribe.clone());

    new.await_owning(1);
    new.assert_no_batch();
    new.finish().unwrap();
    let mut new = second.attach(subscribe);
    new.await_owning(1);
    let both = ["--address", first.address(), "--address", second.address()];
    Process::run(outrigger(&["retry", "--all", "--group", &topic.group]).args(both), 0);
    let batches = new.consume(2);
    assert_eq!((offsets(&batches), batches[0].records[0].failed_attempts), (vec![1, 3], 1));
    let mut expected = [1, 1];
    expected[batches[0].partition() as usize] = 4;
    old.finish().unwrap();
    topic.await_committed(&expected);
}

/// Acks `batch`, and returns once the commit that follows has been refused and its partition has gone.
fn ack_into_rebalance_in_progress(mock: &Mock, sidecar: &Sidecar, stream: &mut Stream, batch: &Batch) {
    let failures = || sidecar.metric("outrigger_commits_total", &[("outcome", "failed")]).unwrap_or(0.0);
    let before = failures();
    mock.cluster.request_errors(RDKafkaApiKey::OffsetCommit, &[REBALANCE_IN_PROGRESS; 4]);
    stream.ack(batch);
    stream.await_revoked();
    assert!(failures() > before, "no commit met the error");
}

/// With one member, since the mock does not wait for a classic member that drains.
#[test]
fn classic_commit_that_meets_rebalance_in_progress_is_retried() {
    let mock = Mock::filled(20);
    // The mock's rebalance takes nearly as long as the session.
    let eager = ["-X", "partition.assignment.strategy=range", "-X", "session.timeout.ms=6000"];
    let sidecar = Sidecar::on(&mock.cluster.bootstrap_servers(), &[&Protocol::Classic.flags(), &eager[..]].concat());
    let mut stream = sidecar.attach(mock.topic.subscribe().batches_of(10).endless_drain());
    let held = stream.batch();
    mock.cluster.request_errors(RDKafkaApiKey::Heartbeat, &[REBALANCE_IN_PROGRESS]);
    stream.await_revoking();

    ack_into_rebalance_in_progress(&mock, &sidecar, &mut stream, &held);

    assert_eq!(offsets(&stream.consume(10)), range(10..20));
    mock.topic.await_committed(&[20]);
}

#[test]
fn kip_848_commit_that_meets_rebalance_in_progress_is_retried() {
    let mock = Mock::partitioned(2, 20);
    let (first, second) = (mock.sidecar(), mock.sidecar());
    let subscribe = mock.topic.subscribe().batches_of(10).endless_drain();
    let mut old = first.attach(subscribe.clone());
    let held = old.hold(20);
    let mut new = second.attach(subscribe);
    let moving = old.await_revoking()[0];

    ack_into_rebalance_in_progress(&mock, &first, &mut old, batch_of(moving, &held));

    assert_eq!(offsets_of(moving, &new.consume(10)), range(10..20));
    old.ack(batch_of(1 - moving, &held));
    assert_eq!(offsets_of(1 - moving, &old.consume(10)), range(10..20));
    mock.topic.await_committed(&[20, 20]);
}

/// librdkafka joins again on a change of metadata, without waiting for the open revoke.
#[test]
fn drain_that_a_new_partition_cuts_short_stalls_nothing_and_overwrites_no_commit() {
    for assignor in ["cooperative-sticky", "range"] {
        let mut topic = Topic::filled(2, 10);
        let strategy = format!("partition.assignment.strategy={assignor}");
        let flags = ["-X", &strategy, "-X", "topic.metadata.refresh.interval.ms=300"];
        let (first, second) = (Protocol::Classic.sidecar(&flags), Protocol::Classic.sidecar(&flags));
        let subscribe = topic.subscribe().batches_of(10).endless_drain();
        let mut old = first.attach(subscribe.clone());
        let held = old.hold(20);
        let mut new = second.attach(subscribe);
        let moving = old.await_revoking()[0];

        topic.grow_to(3);

        old.await_withdrawn(batch_of(moving, &held));
        held.iter().for_each(|batch| old.settle([release(batch)]));
        topic.fill(5);
        eventually_eq(assignor, vec![15, 15, 5], || {
            for stream in [&mut old, &mut new] {
                stream.batch_within(Duration::from_millis(20)).inspect(|batch| stream.ack(batch));
            }
            topic.committed()
        });
        throughout(Duration::from_secs(1), || assert_eq!(topic.committed(), [15, 15, 5]));
    }
}
