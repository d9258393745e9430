//! Sidecars beside the real Scala consumer, on a broker in ZooKeeper mode.

use super::{RARE_COMMITS, group::Group, scala::old_broker};
use crate::support::*;

/// `owners` is how a Scala member `a` and a sidecar `b` must split five partitions.
fn each_takes_over_from_the_other(strategy: &str, owners: impl Fn(&Group) -> String) {
    let group = Group::on_old_broker(5);
    let of = |id: &str| -> Vec<i32> {
        (0..).zip(owners(&group).split(' ')).filter(|(_, owner)| *owner == id).map(|(number, _)| number).collect()
    };
    let setting = format!("partition.assignment.strategy={strategy}");
    let flags = [RARE_COMMITS, &["--zookeeper-assignment", strategy]].concat();
    group.fill(10);
    let mut scala = group.scala("a", &[&setting]);
    (0..5).for_each(|partition| scala.await_read(partition, &range(0..10)));

    // The sidecar joins, and takes its share.
    let mut sidecar = group.sidecar("b", &flags);
    let mut stream = sidecar.attach(group.subscribe());
    group.await_owners(&owners(&group));
    group.fill(10);
    let batches = stream.consume(20);
    of("b-0").into_iter().for_each(|partition| assert_eq!(offsets_of(partition, &batches), range(10..20)));
    of("a-0").into_iter().for_each(|partition| scala.await_read(partition, &range(0..20)));

    // The old consumer leaves, and the sidecar takes all.
    scala.stop();
    group.fill(10);
    let batches = stream.consume(50);
    (0..5).for_each(|partition| assert_eq!(offsets_of(partition, &batches), range(20..30)));
    // Scala reads an offset before it claims, so it can miss a commit that is made as it joins.
    stream.finish().unwrap();
    let mut stream = sidecar.attach(group.subscribe());

    // An old consumer joins, and takes its share.
    let scala = group.scala("a", &[&setting]);
    group.await_owners(&owners(&group));
    group.fill(10);
    assert_eq!(sorted_offsets(&stream.consume(20)), (30..40).flat_map(|offset| [offset; 2]).collect::<Vec<_>>());

    // The sidecar leaves, and the old consumer takes all.
    sidecar.stop();
    group.fill(10);
    of("a-0").into_iter().for_each(|partition| scala.await_read(partition, &range(30..50)));
    of("b-0").into_iter().for_each(|partition| scala.await_read(partition, &range(40..50)));
    group.await_stored(&[50; 5]);
}

#[test]
fn under_range_each_takes_over_from_the_other_at_the_right_offset() {
    each_takes_over_from_the_other("range", |_| "a-0 a-0 a-0 b-0 b-0".into());
}

#[test]
fn under_roundrobin_each_takes_over_from_the_other_at_the_right_offset() {
    each_takes_over_from_the_other("roundrobin", |group| {
        let hash =
            |label: String| label.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let hashes = [0, 1, 2, 3, 4].map(|partition| hash(format!("{}-{partition}", group.name)));
        hashes.map(|own| ["a-0", "b-0"][hashes.iter().filter(|&&other| other < own).count() % 2]).join(" ")
    });
}

/// If the two disagreed, a partition would stay without an owner, or Scala would never finish joining.
#[test]
fn patterns_and_several_threads_are_understood_by_both_sides() {
    let group = Group::on_old_broker(7);
    let other = format!("{}.more", group.name);
    old_broker().create_topic(&other, 5, &[]);
    let pattern = format!("{}.*", group.name);
    let sidecar = group.sidecar("b", &["--zookeeper-assignment", "roundrobin", "--zookeeper-slots", "2"]);
    let mut stream = sidecar.attach(subscribe_to_pattern(&group.group, &pattern));
    stream.await_owning(12);
    assert_eq!(group.registration_of("b")["pattern"], "white_list");

    let _scala = group.scala_with("a", ["white_list", &pattern, "2"], &["partition.assignment.strategy=roundrobin"]);

    eventually_eq("the partitions of each thread", [3; 4], || {
        let owners = format!("{} {}", group.owners(), group.owners_of(&other, 5));
        ["a-0", "a-1", "b-0", "b-1"].map(|thread| owners.matches(thread).count())
    });
    stream.await_owning(6);
}

#[test]
fn under_dual_commit_each_reads_what_the_other_wrote_to_kafka() {
    let group = Group::on_old_broker(1);
    group.fill(10);
    let mut sidecar = group.sidecar("b", &["--offset-storage", "dual"]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(10);
    stream.finish().unwrap();
    sidecar.stop();
    group.store(&[0]);
    group.fill(10);

    let mut scala = group.scala("a", &["offsets.storage=kafka", "dual.commit.enabled=true"]);
    scala.await_read(0, &range(10..20));
    scala.stop();
    group.store(&[0]);
    group.fill(10);

    let sidecar = group.sidecar("b", &["--offset-storage", "dual"]);
    assert_eq!(offsets(&sidecar.attach(group.subscribe()).consume(10)), range(20..30));
}
