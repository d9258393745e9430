//! `--instance-id`.

use super::{Protocol, assert_says, rebalances};
use crate::support::*;

under_both_protocols!(restart_causes_no_rebalance, successor_takes_over_after_a_crash);

const POD_0: &[&str] = &["--instance-id", "pod-0"];
const POD_1: &[&str] = &["--instance-id", "pod-1"];

fn restart_causes_no_rebalance(protocol: Protocol) {
    let topic = Topic::new(2);
    let start = |flags| {
        let sidecar = protocol.sidecar(flags);
        let mut stream = sidecar.attach(topic.subscribe());
        stream.await_assigned();
        (sidecar, stream)
    };
    let mut members = [POD_0, POD_1].map(start);
    let shares = members.each_mut().map(|(_, stream)| stream.await_owning(1));
    let mut end = 0;
    let mut work = |members: &mut [(Sidecar, Stream); 2]| {
        topic.fill(5);
        for ((_, stream), share) in members.iter_mut().zip(&shares) {
            assert_eq!(offsets_of(share[0], &stream.consume(5)), range(end..end + 5));
        }
        end += 5;
        topic.await_committed(&[end; 2]);
    };
    work(&mut members);

    // Under the classic protocol the first is the leader, whose return the broker treats differently.
    for (restarting, flags) in [POD_0, POD_1].into_iter().enumerate() {
        let bystander = 1 - restarting;
        let before = (rebalances(&members[bystander].0), members[bystander].1.events.len());

        members[restarting].0.stop();
        members[bystander].1.assert_no_batch();
        members[restarting] = start(flags);
        work(&mut members);

        let (sidecar, stream) = &mut members[bystander];
        stream.assert_no_batch();
        assert_eq!((rebalances(sidecar), stream.events.len()), before, "{stream:?}");
    }
}

fn successor_takes_over_after_a_crash(protocol: Protocol) {
    let topic = Topic::filled(1, 10);
    let (mut crashing, successor) = (protocol.short_lived_sidecar(&topic, POD_0), protocol.sidecar(POD_0));
    let mut old = crashing.attach(topic.subscribe().batches_of(10));
    crashing.client().settle_and_commit([ack(&old.batch()).only(0..4)]).unwrap();

    crashing.sigkill();
    let mut new = successor.attach(topic.subscribe());

    assert_eq!(offsets(&new.consume(6)), range(4..10));
    topic.await_committed(&[10]);
    // A classic broker hands the id over at once. Under KIP-848 it refuses until the old session has timed out.
    assert_eq!(new.has_notice("INSTANCE_ID_IN_USE"), protocol == Protocol::Kip848, "{new:?}");
    assert!(!new.has_notice("FENCED"), "{new:?}");
}

#[test]
fn classic_member_that_a_twin_fences_says_so_and_stops_for_good() {
    let topic = Topic::filled(1, 20);
    let [mut first, twin] = [POD_0; 2].map(|flags| Protocol::Classic.sidecar(&[flags, &["--linger", "0s"]].concat()));
    let mut old = first.attach(topic.subscribe().batches_of(10));
    let held = old.batch();

    let mut new = twin.attach(topic.subscribe());

    assert_says(&old.await_notice("FENCED"), "--instance-id pod-0");
    old.await_withdrawn(&held);
    assert_eq!(old.await_revoked(), [0]);
    old.ack(&held);
    old.await_stale(&held.id);
    assert_eq!(topic.committed(), [0]);
    assert_eq!(offsets(&new.consume(20)), range(0..20));

    // Longer than a refused member waits before it tries again, which here would fence the twin in turn.
    assert!(old.batch_within(Duration::from_secs(3)).is_none(), "the fenced member delivered");
    drop(old);
    first.await_metric("outrigger_streams", &[], 0.0);
    throughout(Duration::from_secs(1), || assert_eq!(first.metric("outrigger_subscriptions", &[]), Some(1.0)));
    first.attach(topic.subscribe()).await_notice("FENCED");
    first.stop();
    topic.fill(5);
    assert_eq!(offsets(&new.consume(5)), range(20..25));
    topic.await_committed(&[25]);
    assert!(!new.has_given_up_any(), "{new:?}");
}

#[test]
fn kip_848_twin_is_refused_until_the_first_has_stopped() {
    let topic = Topic::filled(1, 5);
    let [mut first, twin] = [POD_0; 2].map(|flags| Protocol::Kip848.sidecar(flags));
    let mut old = first.attach(topic.subscribe());
    old.consume(5);

    let mut new = twin.attach(topic.subscribe());

    assert_says(&new.await_notice("INSTANCE_ID_IN_USE"), "--instance-id pod-0");
    topic.fill(5);
    assert_eq!(offsets(&old.consume(5)), range(5..10));
    new.assert_no_batch();
    assert!(!old.has_given_up_any(), "{old:?}");

    old.finish().unwrap();
    first.stop();
    topic.fill(5);
    assert_eq!(offsets(&new.consume(5)), range(10..15));
}

#[test]
fn second_subscription_in_one_group_is_refused_until_the_first_has_left() {
    let topic = Topic::filled(1, 5);
    let other = topic.companion().create(broker(), &[]);
    other.fill(5);
    let sidecar = Protocol::Classic.sidecar(&[POD_0, &["--linger", "0s"]].concat());
    let mut stream = sidecar.attach(topic.subscribe());
    stream.consume(5);

    assert_refused(sidecar.client().attach(other.subscribe()), Code::FailedPrecondition, "--instance-id");
    assert_refused(sidecar.client().pull(other.pull()), Code::FailedPrecondition, "--instance-id");

    sidecar.attach(topic.subscribe()).finish().unwrap();
    sidecar.attach(subscribe(&format!("{}-other", topic.group), &[&other.name])).consume(5);
    stream.finish().unwrap();
    assert!(!stream.has_given_up_any(), "{stream:?}");
    let mut next = eventually("the other topic to be accepted", || sidecar.client().attach(other.subscribe()).ok());
    assert_eq!(offsets(&next.consume(5)), range(0..5));
    other.await_committed(&[5]);
}
