//! The runbook of `docs/guides/zookeeper.md`, from its first step to its last, under load.

use super::{
    group::Group,
    trial::{Member, Trial},
};
use crate::support::*;

/// The old consumers sort first, so none takes a partition from a sidecar. One that does reads the offset before it
/// claims, and may move the commit back.
#[test]
fn group_moves_from_old_consumers_to_the_brokers_and_loses_nothing() {
    let group = Group::on_old_broker(4);
    // Their timer's commit can overtake that of a rebalance, which would move an offset back too.
    let [old_1, old_2] = ["old1", "old2"].map(|id| group.scala(id, &["auto.commit.interval.ms=3600000"]));
    group.await_owners("old1-0 old1-0 old2-0 old2-0");
    let trial = Trial::start(&group);
    eventually("the old consumers to read", || {
        [&old_1, &old_2].iter().all(|old| old.consumed().len() > 20).then_some(())
    });
    let join = |id, storage| trial.join(group.sidecar(id, &["--offset-storage", storage]));

    // Pod by pod, sidecars take the place of the old consumers.
    let first = join("pod1", "zookeeper");
    group.await_owners("old1-0 old1-0 old2-0 pod1-0");
    trial.await_flow_of(3..4, &[&first]);
    trial.retire(old_2);
    trial.await_flow_of(2..4, &[&first]);
    let second = join("pod2", "zookeeper");
    trial.await_flow_of(2..4, &[&first, &second]);
    trial.retire(old_1);
    trial.await_flow(&[&first, &second]);
    assert_eq!(group.committed(), [-1; 4]);

    // Two rolling restarts move the offsets.
    let roll = |[first, second]: [Member; 2], storage| {
        first.stop();
        let first = join("pod1", storage);
        trial.await_flow(&[&first, &second]);
        second.stop();
        let second = join("pod2", storage);
        trial.await_flow(&[&first, &second]);
        [first, second]
    };
    let pods = roll([first, second], "dual");
    assert!(group.committed().iter().all(|&offset| offset > 0), "{:?}", group.committed());
    let pods = roll(pods, "kafka");
    let left_behind = group.stored();
    eventually("Kafka's offsets to pass ZooKeeper's", || {
        group.committed().iter().zip(&left_behind).all(|(kafka, zookeeper)| kafka > zookeeper).then_some(())
    });
    let _following = trial.follow_kafka();

    // The two kinds of member cannot see each other, so the whole group stops once.
    pods.into_iter().for_each(Member::stop);
    assert!(group.members().is_empty());
    let classic = ["--group-protocol", "classic", "-X", "heartbeat.interval.ms=200"];
    let [first, second] = [(); 2].map(|()| trial.join(Sidecar::on(group.brokers(), &classic)));
    trial.await_flow(&[&first, &second]);

    trial.judge();
    assert_eq!(group.stored(), left_behind);
}
