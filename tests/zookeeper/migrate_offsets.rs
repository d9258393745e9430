//! `outrigger migrate-offsets`.

use super::group::Group;
use crate::support::*;

const TO_KAFKA: &[&str] = &["--to", "kafka", "--apply"];
const TO_ZOOKEEPER: &[&str] = &["--to", "zookeeper", "--apply"];

fn forced(flags: &[&'static str]) -> Vec<&'static str> {
    [flags, &["--force"]].concat()
}

/// The partition and its two offsets, from each line about the group's topic.
fn rows(group: &Group, run: &Process) -> Vec<String> {
    let row = |line: &str| {
        let cells: Vec<_> = line.split_whitespace().collect();
        (cells.first() == Some(&&*group.name)).then(|| cells[1..4].join(" "))
    };
    run.stdout().lines().filter_map(row).collect()
}

#[track_caller]
fn assert_complains(run: &Process, naming: &str) {
    assert!(run.stderr().contains(naming), "expected {naming:?} on stderr");
}

#[test]
fn without_apply_it_prints_the_offsets_and_copies_nothing() {
    let group = Group::filled(2, 10);
    group.store(&[4, 7]);
    group.commit_to_kafka(&[1, 7]);

    let run = group.migrate(&["--to", "kafka"], 0);

    assert_eq!(rows(&group, &run), ["0 4 1", "1 7 7"]);
    assert_eq!(group.committed(), [1, 7]);
}

#[test]
fn group_goes_on_under_the_brokers_from_the_offsets_that_were_copied() {
    let group = Group::filled(2, 10);
    let other = group.relative("", ".other");
    other.fill(5);
    group.store(&[4, 7]);
    group.nodes.put(&group.node(&format!("offsets/{}/0", other.name)), "2");

    let runbook = Runbook::of("Runbook: off ZooKeeper").with("billing", &group.group);
    let mut runbook = runbook.with("zk1:2181/kafka", &group.hosts).with("kafka:9092", broker().address());
    runbook.run("migrate-offsets");
    assert_eq!(other.committed(), [-1]);
    runbook.run("migrate-offsets");
    // A second run finds nothing to do.
    group.migrate(TO_KAFKA, 0);

    assert_eq!((group.stored(), other.committed()), (vec![4, 7], vec![2]));
    let sidecar = Sidecar::start();
    let batches = sidecar.attach(group.subscribe()).consume(9);
    assert_eq!([offsets_of(0, &batches), offsets_of(1, &batches)], [range(4..10), range(7..10)]);
}

#[test]
fn offsets_go_back_to_a_zookeeper_that_has_never_seen_the_group() {
    let group = Group::filled(3, 10);
    group.commit_to_kafka(&[4, 7]);
    group.migrate(&["--to", "zookeeper"], 0);
    assert!(group.nodes.stat(&group.node("offsets")).is_none());

    group.migrate(TO_ZOOKEEPER, 0);

    assert_eq!(group.stored(), [4, 7, -1]);
}

#[test]
fn offset_is_moved_back_only_by_force_in_either_direction() {
    for (direction, result) in [(TO_KAFKA, [4, 7]), (TO_ZOOKEEPER, [6, 2])] {
        let group = Group::filled(2, 10);
        group.store(&[4, 7]);
        group.commit_to_kafka(&[6, 2]);

        assert_complains(&group.migrate(direction, 1), "--force");
        assert_eq!((group.stored(), group.committed()), (vec![4, 7], vec![6, 2]));

        group.migrate(&forced(direction), 0);
        assert_eq!((group.stored(), group.committed()), (result.into(), result.into()));
    }
}

#[test]
fn live_member_in_zookeeper_is_named_and_stops_the_copy_unless_forced() {
    let group = Group::filled(1, 10);
    group.store(&[4]);
    let _member = group.bystander("a");

    assert_complains(&group.migrate(TO_KAFKA, 1), &group.qualified("a"));
    assert_eq!(group.committed(), [-1]);

    group.migrate(&forced(TO_KAFKA), 0);
    assert_eq!(group.committed(), [4]);
}

fn live_member_in_kafka_stops_the_copy(protocol: &str) {
    let group = Group::filled(1, 5);
    let mut sidecar = Sidecar::with(&["--group-protocol", protocol]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume_to(&group, 5);

    assert_complains(&group.migrate(TO_ZOOKEEPER, 1), "member");
    assert_eq!(group.stored(), [-1]);

    sidecar.stop();
    group.migrate(TO_ZOOKEEPER, 0);
    assert_eq!(group.stored(), [5]);
}

#[test]
fn live_classic_member_stops_the_copy() {
    live_member_in_kafka_stops_the_copy("classic");
}

#[test]
fn live_kip_848_member_stops_the_copy() {
    live_member_in_kafka_stops_the_copy("consumer");
}

#[test]
fn nodes_that_cannot_be_copied_are_named_and_the_rest_is_copied() {
    let group = Group::filled(2, 10);
    // Jafka names a node after broker and partition, and keeps a position in bytes there.
    let jafka = group.node(&format!("offsets/{}/1-0", group.name));
    group.nodes.put(&jafka, "4096");
    group.nodes.put(&group.offset_node(0), "seven");
    group.nodes.put(&group.offset_node(1), "7");

    let run = group.migrate(TO_KAFKA, 1);

    assert_complains(&run, &jafka);
    assert_complains(&run, &group.offset_node(0));
    assert_eq!(group.committed(), [-1, 7]);
}

#[test]
fn missing_chroot_is_named() {
    let mut group = Group::filled(1, 0);
    group.hosts += "/no-such-chroot";

    assert_complains(&group.migrate(TO_KAFKA, 1), "/no-such-chroot");
}

#[test]
fn wrong_flags_are_named() {
    let group = Group::filled(1, 0);

    assert_complains(&group.migrate(&[], 2), "--to");
    assert_complains(&group.migrate(&["--to", "dual"], 2), "--to");
}
