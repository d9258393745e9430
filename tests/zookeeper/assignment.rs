//! Who gets which partition, read from the owner nodes.

use std::sync::Once;

use rdkafka::{ClientConfig, mocking::MockCluster};
use serde_json::json;

use super::{
    RARE_COMMITS, await_notice_naming,
    group::{Group, registration},
    scala::old_broker,
};
use crate::support::*;

/// A group for `orders` and `audit`. They are not on the shared broker, where a case may expect those names to be free.
fn orders_and_audit() -> (Group, Subscribe) {
    static CREATE: Once = Once::new();
    CREATE.call_once(|| {
        [("orders", 3), ("audit", 2)].iter().for_each(|(name, count)| old_broker().create_topic(name, *count, &[]))
    });
    let group = Group::of(Topic::planned(old_broker(), 0));
    let both = subscribe(&group.group, &["orders", "audit"]);
    (group, both)
}

#[test]
fn range_gives_the_first_threads_one_more() {
    let group = Group::filled(12, 0);
    let (a, b) = (group.sidecar("a", &["--zookeeper-slots", "3"]), group.sidecar("b", &["--zookeeper-slots", "2"]));

    let (mut first, mut second) = (a.attach(group.subscribe()), b.attach(group.subscribe()));

    group.await_owners("a-0 a-0 a-0 a-1 a-1 a-1 a-2 a-2 b-0 b-0 b-1 b-1");
    first.await_that("its share", |stream| stream.owned() == [0, 1, 2, 3, 4, 5, 6, 7]);
    second.await_that("its share", |stream| stream.owned() == [8, 9, 10, 11]);
}

#[test]
fn range_sorts_threads_as_text_and_partitions_as_numbers() {
    let group = Group::filled(11, 0);
    let sidecar = group.sidecar("m", &["--zookeeper-slots", "12"]);

    let _stream = sidecar.attach(group.subscribe());

    group.await_owners("m-0 m-1 m-10 m-11 m-2 m-3 m-4 m-5 m-6 m-7 m-8");
}

#[test]
fn surplus_member_gets_nothing_until_another_leaves() {
    let group = Group::filled(1, 3);
    let bystander = group.bystander("a");
    let sidecar = group.sidecar("b", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.await_notice("NO_PARTITIONS");
    assert_eq!(group.owners(), "-");

    drop(bystander);

    assert_eq!(offsets(&stream.consume(3)), range(0..3));
}

fn two_members_split(strategy: &str, orders: &str, audit: &str) {
    let (group, both) = orders_and_audit();
    let sidecars = ["a", "b"].map(|id| group.sidecar(id, &["--zookeeper-assignment", strategy]));

    let _streams = sidecars.each_ref().map(|sidecar| sidecar.attach(both.clone()));

    group.await_owners_of("orders", orders);
    group.await_owners_of("audit", audit);
}

#[test]
fn range_splits_each_topic_by_itself() {
    two_members_split("range", "a-0 a-0 b-0", "a-0 b-0");
}

#[test]
fn roundrobin_hashes_the_label_of_kafka_1() {
    two_members_split("roundrobin", "a-0 b-0 a-0", "a-0 b-0");
}

#[test]
fn roundrobin_can_hash_the_older_label() {
    two_members_split("roundrobin-pre-1.0", "a-0 b-0 a-0", "b-0 a-0");
}

#[test]
fn roundrobin_passes_over_a_thread_that_does_not_subscribe() {
    let (group, both) = orders_and_audit();
    let _bystander = group.register("a", registration("static", "orders", 1));
    let sidecar = group.sidecar("b", &["--zookeeper-assignment", "roundrobin"]);

    let _stream = sidecar.attach(both);

    group.await_owners_of("audit", "b-0 b-0");
    group.await_owners_of("orders", "- b-0 -");
}

#[test]
fn slots_are_set_by_topic_with_a_default() {
    let (group, both) = orders_and_audit();
    let sidecar = group.sidecar("a", &["--zookeeper-slots", "2,orders=3"]);

    let _stream = sidecar.attach(both);

    assert_eq!(group.registration_of("a")["subscription"], json!({"orders": 3, "audit": 2}));
    group.await_owners_of("orders", "a-0 a-1 a-2");
    group.await_owners_of("audit", "a-0 a-1");
}

#[test]
fn owner_node_names_the_new_thread_when_a_partition_moves_within_a_member() {
    let group = Group::filled(4, 0);
    let sidecar = group.sidecar("a", &["--zookeeper-slots", "2"]);
    let _stream = sidecar.attach(group.subscribe());
    group.await_owners("a-0 a-0 a-1 a-1");

    let _bystander = group.register("b", registration("static", &group.name, 2));

    group.await_owners("a-0 a-1 - -");
}

#[test]
fn partitions_that_are_added_are_claimed_and_read_from_their_first_record() {
    let mut group = Group::filled(1, 5);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe().starting_latest());
    group.await_stored(&[5]);

    group.topic.grow_to(3);
    group.write((0..8).map(|index| Entry::of("new").partition(1 + index % 2)));

    let batches = stream.consume(8);
    assert_eq!([offsets_of(1, &batches), offsets_of(2, &batches)], [range(0..4), range(0..4)]);
    group.await_stored(&[5, 4, 4]);
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

#[test]
fn missing_topic_is_named_and_claimed_once_it_appears() {
    let group = Group::filled(1, 5);
    let late = group.companion();
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(subscribe(&group.group, &[&group.name, &late.name]));
    await_notice_naming(&mut stream, "TOPIC_NOT_FOUND", &late.name);
    stream.consume(5);

    let late = late.create(broker(), &[]);
    late.fill(3);

    assert_eq!(offsets(&stream.consume(3)), range(0..3));
    assert_eq!(group.owners_of(&late.name, 1), "a-0");
}

#[test]
fn topic_that_is_deleted_and_created_again_is_read_from_its_first_record() {
    let group = Group::filled(1, 5);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);
    group.await_stored(&[5]);

    group.delete();
    stream.await_notice("TOPIC_NOT_FOUND");
    broker().create_topic(&group.name, 1, &[]);
    group.fill(8);

    assert_eq!(offsets(&stream.consume(8)), range(0..8));
    group.await_stored(&[8]);
}

#[test]
fn topic_that_is_replaced_between_two_looks_is_read_from_its_first_record() {
    let group = Group::filled(1, 5);
    let mut sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);
    group.await_stored(&[5]);

    sidecar.freeze();
    group.delete();
    broker().create_topic(&group.name, 1, &[]);
    group.fill(8);
    sidecar.thaw();

    assert_eq!(stream.await_notice("OFFSET_RESET").offset, Some(0));
    // Until it has seen the topic's new id, it may have sent records from the old position on.
    stream.batches.retain(|batch| offsets([batch])[0] == 0);
    assert_eq!(offsets(&stream.consume(8)), range(0..8));
    group.await_stored(&[8]);
}

/// ZooKeeper takes 1 MB in one request.
#[test]
fn commit_of_a_thousand_partitions_with_the_longest_names_lands() {
    let cluster = MockCluster::new(1).unwrap();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());
    let names = Topic::planned_at(config, 1000);
    let (name, group) = (format!("{:x<249}", names.name), format!("{:x<249}", names.group));
    let group = Group::of(Topic { name, group, ..names });
    cluster.create_topic(&group.name, group.partitions, 1).unwrap();
    group.fill(1);
    let mut sidecar = group.sidecar("a", RARE_COMMITS);
    let mut stream = sidecar.attach(group.subscribe());

    stream.consume(1000);
    sidecar.stop();

    assert_eq!(group.stored(), [1; 1000]);
}
