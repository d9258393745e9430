//! `--offset-storage`: where commits go, where a start comes from, and what becomes of the checkpoint.

use super::group::Group;
use crate::support::*;

/// ZooKeeper has 2 and 6, and Kafka 6 and 2. Returns where the partitions start, and then what each store has.
fn consume_under(storage: &str) -> ([i64; 2], Vec<i64>, Vec<i64>) {
    let group = Group::filled(2, 10);
    group.store(&[2, 6]);
    group.commit_to_kafka(&[6, 2]);
    let sidecar = group.sidecar("a", &["--offset-storage", storage]);
    let mut stream = sidecar.attach(group.subscribe().batches_of(10));
    let mut batches = Vec::new();
    while offsets(&batches).iter().filter(|&&offset| offset == 9).count() < 2 {
        batches.push(stream.batch());
        stream.ack(batches.last().unwrap());
    }
    stream.finish().unwrap();
    ([0, 1].map(|partition| offsets_of(partition, &batches)[0]), group.stored(), group.committed())
}

#[test]
fn zookeeper_storage_leaves_kafka_alone() {
    assert_eq!(consume_under("zookeeper"), ([2, 6], vec![10, 10], vec![6, 2]));
}

#[test]
fn kafka_storage_leaves_zookeeper_alone() {
    assert_eq!(consume_under("kafka"), ([6, 2], vec![2, 6], vec![10, 10]));
}

#[test]
fn dual_storage_starts_from_the_larger_and_writes_both() {
    assert_eq!(consume_under("dual"), ([6, 6], vec![10, 10], vec![10, 10]));
}

#[test]
fn dual_storage_copies_a_start_that_only_one_store_has() {
    let group = Group::filled(2, 10);
    group.nodes.put(&group.offset_node(1), "4");
    group.commit_to_kafka(&[3]);
    let sidecar = group.sidecar("a", &["--offset-storage", "dual"]);

    let _idle = sidecar.attach(group.subscribe().starting_latest().holding(0));

    group.await_stored(&[3, 4]);
    group.await_committed(&[3, 4]);
}

/// One sidecar acks all of 0 to 9 but 3 and 7, and stops. Returns what the next one delivers.
fn remainder_under(storage: &str, meanwhile: fn(&Group)) -> Vec<i64> {
    let group = Group::filled(1, 10);
    let mut first = group.sidecar("a", &["--offset-storage", storage]);
    let mut stream = first.attach(group.subscribe().unordered());
    let held = stream.hold(10);
    stream.settle(each_where(&held, ack, |offset| offset % 4 != 3));
    if storage == "zookeeper" {
        assert_refused(stream.finish(), Code::Aborted, "offset 3 of");
    } else {
        stream.finish().unwrap();
    }
    first.stop();
    meanwhile(&group);
    group.fill(1);

    let second = group.sidecar("b", &["--offset-storage", storage]);
    let (mut stream, mut batches) = (second.attach(group.subscribe().unordered()), Vec::new());
    while !offsets(&batches).contains(&10) {
        batches.push(stream.batch());
    }
    sorted_offsets(&batches)
}

#[test]
fn kafka_storage_keeps_the_checkpoint() {
    assert_eq!(remainder_under("kafka", |_| ()), [3, 7, 10]);
}

#[test]
fn dual_storage_keeps_the_checkpoint() {
    assert_eq!(remainder_under("dual", |group| assert_eq!(group.stored(), [3])), [3, 7, 10]);
}

#[test]
fn dual_storage_drops_a_checkpoint_that_zookeeper_has_passed() {
    assert_eq!(remainder_under("dual", |group| group.store(&[8])), [8, 9, 10]);
}

#[test]
fn zookeeper_storage_repeats_the_acks_above_the_offset() {
    assert_eq!(remainder_under("zookeeper", |_| ()), range(3..11));
}

#[test]
fn commit_to_kafka_beside_a_broker_coordinated_member_is_reported() {
    let group = Group::filled(1, 5);
    let elsewhere = group.relative("", ".elsewhere");
    let sidecar = group.sidecar("a", &["--offset-storage", "kafka"]);
    let mut stream = sidecar.attach(group.subscribe().batches_of(5));
    let held = stream.batch();
    let mut coordinated = Sidecar::start();
    let mut member = coordinated.attach(elsewhere.subscribe());
    member.await_assigned();

    stream.ack(&held);

    stream.await_notice("COMMIT_FAILED");
    assert_eq!(group.committed(), [0]);
    coordinated.stop();
    group.await_committed(&[5]);
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

#[test]
fn pause_that_zookeeper_cannot_store_holds_and_says_so() {
    let group = Group::filled(1, 1);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(1);

    let pause = Process::run(&mut outrigger(&["pause", "--group", &group.group, "--address", sidecar.address()]), 0);

    assert!(pause.stderr().contains("cannot be stored"), "{}", pause.stderr());
    assert!(stream.await_notice("NO_CHECKPOINT").message.contains("ends its pause"));
    group.fill(1);
    stream.assert_no_batch();
}
