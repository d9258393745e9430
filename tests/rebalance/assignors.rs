//! A sidecar joins a running group of stock consumers, if they have an assignor in common.

use super::{Protocol, assert_says};
use crate::support::{stock::StockConsumer, *};

fn each_offset(partitions: impl IntoIterator<Item = i32>, offsets: std::ops::Range<i64>) -> Vec<(i32, i64)> {
    partitions.into_iter().flat_map(|partition| offsets.clone().map(move |offset| (partition, offset))).collect()
}

/// `shares` are the two halves into which the assignor cuts four partitions.
fn eager_assignor_shares_a_topic_with_a_stock_consumer(assignor: &str, shares: [[i32; 2]; 2]) {
    let topic = Topic::filled(4, 10);
    let stock = StockConsumer::join(&topic, assignor);
    assert_eq!(stock.take(40), each_offset(0..4, 0..10));
    topic.await_committed(&[10; 4]);

    let sidecar = Protocol::Classic.sidecar(&["-X", &format!("partition.assignment.strategy={assignor}")]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10).endless_drain());
    let ours = stream.await_owning(2);
    assert!(shares.iter().any(|share| ours == share), "{assignor} gave {ours:?}");
    topic.fill(10);
    let held = stream.hold(20);
    assert!(ours.iter().all(|&partition| offsets_of(partition, &held) == range(10..20)), "{held:?}");
    assert_eq!(stock.take(20), each_offset((0..4).filter(|partition| !ours.contains(partition)), 10..20));

    drop(stock);
    assert_eq!(stream.await_revoking(), ours);
    assert_eq!(topic.committed()[ours[0] as usize], 10);
    held.iter().for_each(|batch| stream.ack(batch));
    stream.await_owning(4);
    topic.fill(10);
    let batches = stream.consume(40);
    assert!((0..4).all(|partition| offsets_of(partition, &batches) == range(20..30)), "{batches:?}");
    topic.await_committed(&[30; 4]);
}

#[test]
fn range_shares_a_topic_with_a_stock_consumer() {
    eager_assignor_shares_a_topic_with_a_stock_consumer("range", [[0, 1], [2, 3]]);
}

#[test]
fn roundrobin_shares_a_topic_with_a_stock_consumer() {
    eager_assignor_shares_a_topic_with_a_stock_consumer("roundrobin", [[0, 2], [1, 3]]);
}

#[test]
fn no_assignor_in_common_names_the_setting_and_the_member_keeps_trying() {
    let topic = Topic::filled(1, 5);
    let stock = StockConsumer::join(&topic, "range");
    stock.take(5);
    let sidecar = Protocol::Classic.sidecar(&[]);

    let mut stream = sidecar.attach(topic.subscribe());

    let notice = stream.await_notice("ASSIGNOR_MISMATCH");
    assert_says(&notice, "partition.assignment.strategy");
    assert_says(&notice, "cooperative-sticky");
    topic.fill(5);
    assert_eq!(stock.take(5), each_offset([0], 5..10));

    drop(stock);
    topic.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(10..15));
    let mut later = sidecar.attach(topic.subscribe());
    later.assert_no_batch();
    assert!(!later.has_notice("ASSIGNOR_MISMATCH"), "{later:?}");
}

#[test]
fn assignor_that_the_broker_lacks_names_the_setting() {
    let topic = Topic::filled(1, 5);
    let sidecar = Protocol::Kip848.sidecar(&["-X", "group.remote.assignor=unheard-of"]);

    let mut stream = sidecar.attach(topic.subscribe());

    assert_says(&stream.await_notice("ASSIGNOR_MISMATCH"), "group.remote.assignor");
    stream.assert_no_batch();
}
