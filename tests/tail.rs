//! `Tail`: reading without a group.

use crate::support::{tail_request::Position, *};

const EPOCH_SECONDS: i64 = 1_700_000_000;

fn time(seconds: i64) -> Option<Position> {
    Some(Position::Time(prost_types::Timestamp { seconds: EPOCH_SECONDS + seconds, nanos: 0 }))
}

#[test]
fn each_position_selects_its_records() {
    let topic = Topic::new(1);
    topic.write((0..30).map(|index| Entry::of("v").at((EPOCH_SECONDS + index * 10) * 1000)));
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    for (position, expected) in [
        (None, 20..30),
        (Some(Position::Last(3)), 27..30),
        (Some(Position::Last(1000)), 0..30),
        (Some(Position::Beginning(true)), 0..30),
        (Some(Position::Offset(0)), 0..30),
        (Some(Position::Offset(25)), 25..30),
        (Some(Position::Offset(1000)), 30..30),
        (time(100), 10..30),
        (time(101), 11..30),
        (time(1000), 30..30),
    ] {
        let batches = client.tail(TailRequest { position, ..topic.tail() }).unwrap().batches;
        assert_eq!(offsets(&batches), range(expected), "{position:?}");
        assert!(batches.iter().all(|batch| batch.id.is_empty()));
    }
}

#[test]
fn partitions_and_max_records_narrow_it() {
    let topic = Topic::filled(3, 4);
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    let some = client.tail(TailRequest { partitions: vec![2, 0], ..topic.tail() }).unwrap().batches;
    let few = client.tail(TailRequest { max_records: 5, follow: true, ..topic.tail() }).unwrap().batches;

    assert_eq!([0, 1, 2].map(|partition| offsets_of(partition, &some)), [range(0..4), vec![], range(0..4)]);
    assert_eq!(records(&few).len(), 5);
}

#[test]
fn empty_topic_ends_with_nothing() {
    let topic = Topic::new(2);
    let sidecar = Sidecar::start();

    assert_eq!(sidecar.client().tail(topic.tail()).unwrap().batches, []);
}

#[test]
fn follow_waits_for_new_records() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();
    let mut tail = client.start_tail(TailRequest { follow: true, ..topic.tail() }).unwrap();
    let mut next = || eventually("a batch", || client.wait(tail.message()).unwrap().unwrap().batches.pop());

    assert_eq!(values([&next()]), ["0"]);
    topic.write([Entry::of("new")]);
    assert_eq!(values([&next()]), ["new"]);
}

#[test]
fn missing_topic_or_partition_is_not_found() {
    let (topic, missing) = (Topic::new(1), Topic::planned(broker(), 1));
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    assert_refused(client.tail(missing.tail()), Code::NotFound, &missing.name);
    assert_refused(client.tail(TailRequest { partitions: vec![77], ..topic.tail() }), Code::NotFound, "77");
}

#[test]
fn follow_on_a_missing_topic_gives_a_notice_and_waits_for_it() {
    let missing = Topic::planned(broker(), 1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();
    let mut tail = client.start_tail(TailRequest { follow: true, ..missing.tail() }).unwrap();
    let mut next = || client.wait(tail.message()).unwrap().unwrap();

    eventually("a notice", || notice(&next().events, "TOPIC_NOT_FOUND").cloned());
    missing.create(broker(), &[]).fill(1);

    assert_eq!(offsets([&eventually("a batch", || next().batches.pop())]), [0]);
}

#[test]
fn record_that_is_too_large_is_passed_over_with_a_notice() {
    let topic = Topic::new(1);
    topic.write([Entry::of("before"), Entry::of(vec![b'x'; 20_000]), Entry::of("after")]);
    let sidecar = Sidecar::start();

    let tailed = sidecar.client().tail(TailRequest { max_message_bytes: 16 << 10, ..topic.tail() }).unwrap();

    assert_eq!(values(&tailed.batches), ["before", "after"]);
    assert_eq!(notice(&tailed.events, "RECORD_TOO_LARGE").unwrap().offset, Some(1));
}

#[test]
fn follow_reads_a_partition_that_is_added() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();
    let mut tail = client.start_tail(TailRequest { follow: true, ..topic.tail() }).unwrap();
    let mut next = || eventually("a batch", || client.wait(tail.message()).unwrap().unwrap().batches.pop());
    next();

    let (more, options) = (rdkafka::admin::NewPartitions::new(&topic.name, 2), rdkafka::admin::AdminOptions::new());
    kafka::block_on(broker().admin().create_partitions([&more], &options)).unwrap().remove(0).unwrap();
    assert_eq!(broker().end_offsets(&topic.name, 2), [1, 0]);
    topic.write([Entry::of("new").partition(1)]);
    assert_eq!(values([&next()]), ["new"]);
}
